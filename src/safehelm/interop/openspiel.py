"""The telescope game for OpenSpiel. Importing this module registers `safehelm_sensor`."""

from typing import Any

import numpy as np

from safehelm.core.errors import InputError
from safehelm.core.extras import require
from safehelm.tasks.sensor.settings import CONJUNCTION, LEVELS, RISE, SensorSettings
from safehelm.tasks.sensor.task import Sensor, State

require("pyspiel", "openspiel", "the OpenSpiel game")
import pyspiel  # noqa: E402

_PARAMETERS = (
    "satellites",
    "steps",
    "observation",
    "reset",
    "step_reward",
    "catch_reward",
    "miss_cost",
)
_TYPE = pyspiel.GameType(
    short_name="safehelm_sensor",
    long_name="Telescope allocation",
    dynamics=pyspiel.GameType.Dynamics.SEQUENTIAL,
    chance_mode=pyspiel.GameType.ChanceMode.EXPLICIT_STOCHASTIC,
    information=pyspiel.GameType.Information.PERFECT_INFORMATION,
    utility=pyspiel.GameType.Utility.GENERAL_SUM,
    reward_model=pyspiel.GameType.RewardModel.REWARDS,
    max_num_players=1,
    min_num_players=1,
    provides_information_state_string=True,
    provides_information_state_tensor=False,
    provides_observation_string=True,
    provides_observation_tensor=True,
    parameter_specification={name: getattr(SensorSettings(), name) for name in _PARAMETERS},
)
_CHOOSING, _CONJUNCTION = -2, -1  # from 0 on, that satellite's chance to rise


class SensorGame(pyspiel.Game):
    def __init__(self, params: dict[str, Any] | None = None) -> None:
        settings = SensorSettings.read(params or {})
        if settings.observation == "hidden":
            raise InputError(
                "the OpenSpiel game has perfect information: its levels cannot be hidden"
            )
        most_missed = (settings.satellites - 1) * max(CONJUNCTION)
        rewards = [
            settings.step_reward + caught * settings.catch_reward - missed * settings.miss_cost
            for caught in (0, 1)
            for missed in (0, most_missed)
        ]
        info = pyspiel.GameInfo(
            num_distinct_actions=settings.satellites,
            max_chance_outcomes=2,
            num_players=1,
            min_utility=settings.steps * min(rewards),
            max_utility=settings.steps * max(rewards),
            max_game_length=settings.steps,
        )
        super().__init__(_TYPE, info, params or {})
        self.task = Sensor(settings)

    def new_initial_state(self) -> SensorState:
        return SensorState(self)

    def max_chance_nodes_in_history(self) -> int:
        return self.task.settings.steps * (1 + self.task.settings.satellites)

    def make_py_observer(self, iig_obs_type: Any = None, params: Any = None) -> _Observer:
        return _Observer(self.task, bool(iig_obs_type and iig_obs_type.perfect_recall))


class SensorState(pyspiel.State):
    """After each move, chance says yes (1) or no (0) to a conjunction, then to each rise."""

    def __init__(self, game: SensorGame) -> None:
        super().__init__(game)
        count = game.task.settings.satellites
        self.levels, self.ages, self.steps = [0] * count, [0] * count, 0
        self._stage, self._observed, self._reward, self._return = _CHOOSING, 0, 0.0, 0.0
        self._earned = 0.0  # in the step under way

    @property
    def _settings(self) -> SensorSettings:
        return self.get_game().task.settings

    def current_player(self) -> int:
        if self.is_terminal():
            return pyspiel.PlayerId.TERMINAL
        return 0 if self._stage == _CHOOSING else pyspiel.PlayerId.CHANCE

    def is_terminal(self) -> bool:
        return self.steps == self._settings.steps

    def _legal_actions(self, player: int) -> list[int]:
        return list(range(len(self.levels)))

    def chance_outcomes(self) -> list[tuple[int, float]]:
        if self._stage == _CONJUNCTION:
            chance = CONJUNCTION[self.levels[self._observed]]
        else:
            chance = RISE[self.levels[self._stage]]
        return [(answer, p) for answer, p in enumerate((1 - chance, chance)) if p > 0]

    def _apply_action(self, action: int) -> None:
        settings = self._settings
        if self._stage == _CHOOSING:
            self._observed, self._reward = action, 0.0
        elif self._stage == _CONJUNCTION:
            others = (level for i, level in enumerate(self.levels) if i != self._observed)
            cost = settings.miss_cost * sum(CONJUNCTION[level] for level in others)
            self._earned = settings.step_reward + settings.catch_reward * action - cost
            if action or settings.reset == "always":
                self.levels[self._observed] = 0
        else:
            self.levels[self._stage] += action
        self._stage += 1
        if self._stage == len(self.levels):
            self.ages = [0 if i == self._observed else age + 1 for i, age in enumerate(self.ages)]
            self._stage, self.steps = _CHOOSING, self.steps + 1
            self._reward, self._return = self._earned, self._return + self._earned

    def _action_to_string(self, player: int, action: int) -> str:
        return ("no", "yes")[action] if player == pyspiel.PlayerId.CHANCE else f"observe_{action}"

    def rewards(self) -> list[float]:
        return [self._reward]

    def returns(self) -> list[float]:
        return [self._return]

    def __str__(self) -> str:
        waiting = (
            ""
            if self._stage == _CHOOSING
            else f", observing {self._observed}, draw {self._stage + 1}"
        )
        return f"step {self.steps}, levels {self.levels} of {LEVELS - 1}, ages {self.ages}{waiting}"


class _Observer:
    """Its tensor is the task's own observation, so our policies can play the game."""

    def __init__(self, task: Sensor, recalls: bool) -> None:
        self._task, self._recalls = task, recalls
        self.tensor = np.zeros(len(task.observation_names), np.float32)
        self.dict = {"observation": self.tensor}

    def set_from(self, state: SensorState, player: int) -> None:
        seen = State(*map(np.array, (state.levels, state.ages, state.steps)))
        self.tensor[:] = np.concatenate(self._task.features(seen))

    def string_from(self, state: SensorState, player: int) -> str:
        return state.history_str() if self._recalls else str(state)


pyspiel.register_game(_TYPE, SensorGame)
