"""Train a controller for a vehicle, keep it safe with a shield, and show the evidence."""

from safehelm import agents, tasks  # noqa: F401  (importing them fills the registry)
from safehelm.api import (
    allow,
    catalogue,
    check,
    evaluate,
    export,
    falsify,
    load,
    plan,
    report,
    shield,
    stress,
    study,
    train,
    watch,
)
from safehelm.core.errors import InputError, SafehelmError
from safehelm.interop import gym_ids, own_names

gym_ids.register()
own_names.register()

__all__ = [
    "InputError",
    "SafehelmError",
    "allow",
    "catalogue",
    "check",
    "evaluate",
    "export",
    "falsify",
    "load",
    "plan",
    "report",
    "shield",
    "stress",
    "study",
    "train",
    "watch",
]
