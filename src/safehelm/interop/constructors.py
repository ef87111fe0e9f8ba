"""The callable that builds a user's task or environment, as a source of physical parameters."""

import annotationlib
import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium

from safehelm.core import user_code
from safehelm.core.errors import InputError


def _get_defaults(function: Callable[..., Any]) -> dict[str, Any]:
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    return {
        name: parameter.default
        for name, parameter in signature.parameters.items()
        if parameter.default is not parameter.empty
    }


@dataclass(frozen=True)
class Constructor:
    """Implements `disturbances.parameters.Constructor`."""

    name: str
    make: functools.partial[Any]  # with the `task.KEY` settings as keywords

    def get_arguments(self) -> dict[str, Any]:
        if self.make.func is not gymnasium.make:
            return _get_defaults(self.make) | self.make.keywords
        with contextlib.closing(self.make().unwrapped) as environment:
            return _get_defaults(type(environment)) | environment.spec.kwargs

    def build(self, arguments: Mapping[str, Any]) -> Any:
        with user_code.running(self.name, InputError):
            return self.make(**arguments)
