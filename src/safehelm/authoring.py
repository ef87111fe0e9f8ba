"""What a task or an algorithm of your own is written with. Importing it imports JAX."""

from safehelm.agents.learning import GradientLearner, Learning, averaged
from safehelm.agents.on_policy import Stochastic, critic_samples
from safehelm.agents.settings import A2cSettings, GradientSettings
from safehelm.core import noise
from safehelm.core.channel import Channel
from safehelm.core.forecast import Forecast
from safehelm.core.model import Model
from safehelm.core.safety import Axis, Grid, Hazard, Safety
from safehelm.core.spaces import Continuous, Discrete
from safehelm.core.task import FixedStepTask, Metric, Outcome, Task

__all__ = [
    "A2cSettings",
    "Axis",
    "Channel",
    "Continuous",
    "Discrete",
    "FixedStepTask",
    "Forecast",
    "GradientLearner",
    "GradientSettings",
    "Grid",
    "Hazard",
    "Learning",
    "Metric",
    "Model",
    "Outcome",
    "Safety",
    "Stochastic",
    "Task",
    "averaged",
    "critic_samples",
    "noise",
]
