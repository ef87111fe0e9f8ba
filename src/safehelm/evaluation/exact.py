"""Scoring a policy without sampling error, for a task that can be solved."""

import jax
import numpy as np

from safehelm.core.acting import Pilot, check_faults
from safehelm.core.errors import InputError
from safehelm.core.reference import ExactScorer
from safehelm.core.task import AnyTask
from safehelm.evaluation.statistics import Estimate
from safehelm.shields.pilot import ShieldedPilot


def exact_metrics(
    scorer: ExactScorer, task: AnyTask, pilot: Pilot, blind: bool
) -> dict[str, Estimate]:
    if not isinstance(pilot, ShieldedPilot):
        raise InputError("a policy with an estimator cannot be scored exactly; leave out --on")
    compiled = jax.jit(lambda batch: (pilot.chances(batch), pilot(batch, None).faults))

    def chances(observations: np.ndarray) -> np.ndarray:
        probabilities, faults = compiled(observations)
        check_faults(faults)
        return np.asarray(probabilities)

    means = scorer(task, chances, blind and pilot.shield is None)
    if pilot.shield is None:
        means["intervention_rate"] = 0.0
    return {name: Estimate(mean, mean, mean) for name, mean in means.items()}
