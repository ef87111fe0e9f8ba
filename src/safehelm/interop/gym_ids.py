"""Registering the tasks with Gymnasium, whose import would double the command's start."""

import sys
from typing import Any

from safehelm.core.registry import TASKS


def _register(gymnasium: Any) -> None:
    for name, entry in TASKS.items():
        if entry.gymnasium_name:
            gymnasium.register(
                f"safehelm/{entry.gymnasium_name}-v0",
                entry_point="safehelm.interop.gym_env:make",
                vector_entry_point="safehelm.interop.gym_env:make_vector",
                kwargs={"task": name},
            )


class _OnImport:
    """A finder that leaves the finding to the others, and registers once the module has run."""

    def find_spec(self, name: str, *where: Any) -> Any:
        others = (finder for finder in sys.meta_path if finder is not self and name == "gymnasium")
        spec = next(filter(None, (finder.find_spec(name, *where) for finder in others)), None)
        if spec is None:
            return None
        loader: Any = spec.loader
        run = loader.exec_module

        def run_and_register(module: Any) -> None:
            run(module)
            _register(module)

        loader.exec_module = run_and_register
        return spec


def register() -> None:
    if "gymnasium" in sys.modules:
        _register(sys.modules["gymnasium"])
    else:
        sys.meta_path.insert(0, _OnImport())
