"""The classes in the annotations of `api`. Each is imported on first access, since it needs JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from safehelm.agents.policy import Policy as Policy
    from safehelm.evaluation.evaluate import Result as Result
    from safehelm.evaluation.falsify import Finding as Finding
    from safehelm.evaluation.stress import Stress as Stress
    from safehelm.runs.train import Run as Run
    from safehelm.studies.running import Studied as Studied

_MODULES = {
    "Policy": "safehelm.agents.policy",
    "Result": "safehelm.evaluation.evaluate",
    "Finding": "safehelm.evaluation.falsify",
    "Stress": "safehelm.evaluation.stress",
    "Run": "safehelm.runs.train",
    "Studied": "safehelm.studies.running",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
