"""`safehelm export`: one file that acts as the policy does."""

import json
from pathlib import Path
from typing import Any

import onnx

from safehelm.agents.policy import Policy
from safehelm.core.errors import InputError
from safehelm.core.files import replacing
from safehelm.core.host_task import spaces_of
from safehelm.core.plain_data import Data
from safehelm.core.spaces import Continuous
from safehelm.interop.onnx_files.agreement import check_agreement
from safehelm.interop.onnx_files.operators import UnsupportedError
from safehelm.interop.onnx_files.translate import OPSET, model_of


def _model(policy: Policy) -> onnx.ModelProto:
    inputs, outputs = {"observation": len(policy.task.observation_names)}, ["action"]
    if policy.state_size:
        inputs, outputs = inputs | {"state": policy.state_size}, [*outputs, "next_state"]

    def step(seen: Any, state: Any = None) -> Any:
        return policy.traceable_step(seen, state)

    try:
        return model_of(step, inputs, outputs)
    except UnsupportedError as error:
        shield = f" or its shield, {policy.shield.kind}," * (policy.shield.kind != "none")
        raise InputError(f"{policy.name}{shield} cannot be exported: it uses {error}") from None


def export(policy: Policy, out: Path) -> Data:
    policy.check_acts()
    if policy.random:
        raise InputError(f"{policy.name} draws its actions, so it cannot be exported")
    model, task = _model(policy), policy.task
    normalised = getattr(getattr(policy.network, "body", None), "normaliser", None) is not None
    parts = {
        "observation normalisation": normalised,
        "the network" if policy.trained else "the rule": True,
        "action bounds": isinstance(task.actions, Continuous),
        f"the {policy.estimator.kind} estimator": policy.estimator.kind != "none",
        f"the {policy.shield.kind} shield, in {policy.shield.mode} mode": policy.shield.kind
        != "none",
    }
    facts: Data = {
        "task": policy.task_name,
        "inside": [name for name, held in parts.items() if held],
    }
    facts |= {"shield": policy.shield.kind, "state_size": policy.state_size, **spaces_of(task)}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    model.doc_string = f"A policy for {policy.task_name}, with {', '.join(facts['inside'])}."
    onnx.checker.check_model(model)
    check_agreement(policy, data := model.SerializeToString())
    with replacing(out, "wb") as file:
        file.write(data)
    return {"file": str(out), "bytes": len(data), "opset": OPSET} | facts
