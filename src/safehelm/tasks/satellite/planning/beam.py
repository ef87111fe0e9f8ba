"""A beam search through the simulator itself, so that a schedule flies exactly as planned.

Steps differ in length, so futures compete with those that reach about the same moment. A step's
end and score are guessed first, and only the most promising steps are flown.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from safehelm.tasks.satellite import constants as c
from safehelm.tasks.satellite import foresight
from safehelm.tasks.satellite.observation import ANGLE_UNIT_RAD, WINDOW_UNIT_S, named
from safehelm.tasks.satellite.params import Params
from safehelm.tasks.satellite.planning.branching import LANES, STAY, Brancher, Reached
from safehelm.tasks.satellite.planning.chances import Chances
from safehelm.tasks.satellite.planning.outlook import Outlook
from safehelm.tasks.satellite.scene import Scene

_MOMENT_S, _WIDTH, _IMAGES_TRIED, _HOPELESS = 15.0, 32, 6, 3.0
_LIKENESS_SLOTS = 12  # futures with the same targets in these, and the same aim, are alike
_SLEW_SLACK = 0.85  # a slew may take this share of its guessed time
# Points taken off a future's score. They keep the beam from filling with doomed futures.
_LOW_RESERVE, _RESERVE_COST, _FAILURE_COST = 0.06, 60.0, 1e6
_CALM_MOMENTUM, _MOMENTUM_COST = 0.3, 2.0
_MODE_S = np.array(c.MODE_TICKS[: c.IMAGE]) * c.TICK_S


@dataclass(slots=True)
class _Node:
    parent: _Node | None
    action: int
    reward: float  # so far


class _Step(NamedTuple):
    regret: float  # minus its guessed score
    likeness: Any
    node: _Node
    future: np.ndarray
    action: int


class Beam:
    """Searches one scene's stretch of an episode."""

    def __init__(
        self, params: Params, brancher: Brancher, scene: Scene, future: np.ndarray
    ) -> None:
        self._brancher, self._scene, self._start = brancher, scene, future
        self.chances = Chances.of(params, scene, brancher.state(future))
        self._outlook, self._end_s = Outlook(self.chances), params.time_limit_ticks * c.TICK_S
        self._waiting: dict[int, list[_Step]] = defaultdict(list)
        self._flown: dict[int, dict[Any, float]] = defaultdict(dict)  # scores, by likeness
        self._passed_over: list[_Step] = []
        self._ended: list[tuple[float, _Node]] = []

    def search(self) -> list[int]:
        """The best actions up to the episode's end, or until the scene must be built anew."""
        self._fly([_Step(0, None, _Node(None, STAY, 0), self._start, STAY)], 0)
        while self._waiting or (self._passed_over and self._best()[0] < -_FAILURE_COST / 2):
            if self._waiting:
                moment = min(self._waiting)
                steps = self._promising()
            else:  # every future failed, so go back to those that were passed over
                steps, moment = self._passed_over[-LANES:], 0
                del self._passed_over[-LANES:]
            if steps:
                self._fly(steps, moment)
        node, actions = self._best()[1], list[int]()
        while node.parent:
            node, actions = node.parent, [*actions, node.action]
        return actions[::-1][1:]

    def _best(self) -> tuple[float, _Node]:
        return max(self._ended, key=lambda end: end[0])

    def _promising(self) -> list[_Step]:
        """The best unlike steps that end in the earliest moments.

        A step is pruned by the guessed scores of those flown before it, which may not have reached
        the episode's end. So the last steps are kept, until some future has ended.
        """
        chosen: list[_Step] = []
        steps: list[_Step] = []
        while self._waiting and len(chosen) < LANES:
            moment = min(self._waiting)
            steps, flown = (
                sorted(self._waiting.pop(moment), key=lambda x: x.regret),
                self._flown[moment],
            )
            best = heapq.nlargest(_WIDTH, flown.values())
            least = max(
                best[-1] if len(best) == _WIDTH else -np.inf,
                max([*best, -steps[0].regret]) - _HOPELESS,
            )
            for index, step in enumerate(steps):
                if -step.regret <= least or index >= 4 * _WIDTH:
                    self._passed_over += steps[index : index + 2]
                    break
                if len(chosen) == LANES:
                    self._waiting[moment] = steps[index:]
                    break
                if -step.regret > flown.get(step.likeness, -np.inf) + 0.02:
                    flown[step.likeness] = -step.regret
                    chosen.append(step)
        del self._passed_over[: -64 * LANES]
        return chosen if chosen or self._ended else steps[:LANES]

    def _fly(self, steps: list[_Step], moment: int) -> None:
        actions = [step.action for step in steps]
        futures, reached = self._brancher.step(self._scene, [x.future for x in steps], actions)
        outcome, stepped = reached.outcome, np.array(actions) != STAY
        rewards = np.array([step.node.reward for step in steps]) + outcome.reward * stepped
        nodes = [_Node(x.node, x.action, r) for x, r in zip(steps, rewards.tolist(), strict=True)]
        over = stepped & (outcome.failed | outcome.truncated | reached.stale)
        if over.any():
            scores = rewards + self._outlook(reached.seconds, reached.stored) * ~outcome.truncated
            scores -= _worry(reached) * ~outcome.truncated + _FAILURE_COST * outcome.failed
            self._ended += [(scores[row], nodes[row]) for row in np.flatnonzero(over)]
            self._ended = [self._best()]

        ends_s, scores = self._guesses(reached)
        scores = np.where(over[:, None], -np.inf, scores + (rewards - _worry(reached))[:, None])
        moments = np.maximum(ends_s // _MOMENT_S, moment).astype(int)
        aims = np.column_stack([np.tile(-1 - np.arange(c.IMAGE), (len(steps), 1)), reached.targets])
        ahead = [row.tobytes() for row in reached.targets[:, :_LIKENESS_SLOTS]]
        rows, columns = np.nonzero(scores > -np.inf)
        stored, calm = (
            reached.stored.astype(int).tolist(),
            (reached.momentum * 10).astype(int).tolist(),
        )
        picked = (x[rows, columns].tolist() for x in (scores, moments, aims))
        for row, action, score, when, aim in zip(
            rows.tolist(), columns.tolist(), *picked, strict=True
        ):
            likeness = (aim, stored[row], calm[row], ahead[row])
            self._waiting[when].append(_Step(-score, likeness, nodes[row], futures[row], action))

    def _guesses(self, reached: Reached) -> tuple[np.ndarray, np.ndarray]:
        """For each future and action: when the step ends, and its reward with the outlook then."""
        chances, now_s, stored = self.chances, reached.seconds.astype(float), reached.stored
        slot = named(reached.observation)[1]
        slew_s = foresight.SLEW_S_PER_ROOT_RAD * np.sqrt(slot["angle"] * ANGLE_UNIT_RAD) + 1
        opens_s, closes_s = (slot[edge] * WINDOW_UNIT_S for edge in ("opens", "closes"))
        possible = np.maximum(_SLEW_SLACK * slew_s, opens_s) < np.minimum(
            closes_s, c.LONGEST_STEP_S
        )
        possible &= (stored + 1 <= chances.room)[:, None] & (slot["priority"] > 0)
        taking_s = np.minimum(np.maximum(slew_s, opens_s + 1), closes_s)
        ends_s = now_s[:, None] + np.column_stack([np.tile(_MODE_S, (len(now_s), 1)), taking_s])
        ends_s = np.minimum(ends_s, self._end_s)

        sent = np.minimum(
            chances.heard_s(now_s, ends_s[:, c.DOWNLINK]) * chances.images_per_s, stored
        )
        levels = stored[:, None] + (np.arange(c.ACTIONS) >= c.IMAGE)
        levels[:, c.DOWNLINK] -= sent
        scores = self._outlook(ends_s, levels)
        scores[:, c.IMAGE :] += slot["priority"]

        # The images that gain the most over waiting as long, for the time that they take.
        gain = scores[:, c.IMAGE :] - self._outlook(ends_s[:, c.IMAGE :], stored[:, None])
        possible &= reached.allowed[:, c.IMAGE :] & (gain > -0.1)
        merit = np.where(possible, (gain + 0.1) / (taking_s + 20), -1)
        possible &= merit >= np.sort(merit, axis=1)[:, -_IMAGES_TRIED, None]
        sheds = reached.momentum > _CALM_MOMENTUM / 2  # otherwise it is the same as charging
        tried = np.column_stack([~sheds, sent >= 1, sheds, possible]) & reached.allowed
        resting = tried[:, c.CHARGE] | tried[:, c.DESAT]
        tried[:, : c.IMAGE : 2] |= reached.allowed[:, : c.IMAGE : 2] & ~resting[:, None]
        tried |= reached.allowed & ~tried.any(axis=1, keepdims=True)
        return ends_s, np.where(tried, scores, -np.inf)


def _worry(reached: Reached) -> np.ndarray:
    low = np.maximum(_LOW_RESERVE - reached.reserve, 0)
    return _RESERVE_COST * low + _MOMENTUM_COST * np.maximum(reached.momentum - _CALM_MOMENTUM, 0)
