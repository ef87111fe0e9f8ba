"""Flying a campaign a step at a time, and going back from a failure."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from safehelm.core.errors import SafehelmError
from safehelm.tasks.satellite.constants import CHARGE, DESAT, IMAGE
from safehelm.tasks.satellite.planning.beam import Beam
from safehelm.tasks.satellite.planning.branching import STAY, Reached
from safehelm.tasks.satellite.scene import Scene
from safehelm.tasks.satellite.scheduling import survey
from safehelm.tasks.satellite.scheduling.campaign import Campaign

# From an observation, its state and any advice, to the actions executed and proposed, and a state.
Decide = Callable[[np.ndarray, Any, int | None], tuple[int, int, Any]]

_MOST_STEPS_BACK, _MOST_REPAIRS = 256, 2000
_REMEDIES = {"battery": CHARGE, "wheels": DESAT}


class Step(NamedTuple):
    """A step, and all that is needed to go on from its end."""

    action: int
    proposed: int
    repaired: bool
    target: int  # aimed at, by its row in the user's file; -1 for none
    reached: Reached
    scene: Scene
    future: np.ndarray
    roster: np.ndarray
    memory: Any = None
    advice: tuple[int, ...] = ()

    @property
    def seconds(self) -> float:
        return float(self.reached.seconds)

    @property
    def imaged(self) -> bool:
        return self.target >= 0 and bool(self.reached.outcome.counts["images"])


class Failure(SafehelmError):
    def __init__(self, step: Step) -> None:
        margins = step.reached.outcome.margins
        self.seconds, self.constraint = step.seconds, min(margins, key=margins.__getitem__)


class Flight:
    def __init__(
        self,
        campaign: Campaign,
        views: survey.Views,
        wanted: np.ndarray,
        decide: Decide,
        searches: bool,
    ) -> None:
        self._campaign, self._views, self._wanted = campaign, views, wanted
        self._brancher, self._decide, self._searches = campaign.brancher, decide, searches
        self._steps: list[Step] = []

    def _stepped(self, scene: Scene, future: np.ndarray, action: int) -> tuple[np.ndarray, Reached]:
        futures, reached = self._brancher.step(scene, [future], [action])
        return futures[0], jax.tree.map(lambda column: column[0], reached)

    def _offered_anew(self, scene: Scene, state: Any, flight: Any, now_s: float) -> dict[str, Any]:
        campaign, wanted = self._campaign, self._wanted.copy()
        wanted[[step.target for step in self._steps if step.imaged]] = False
        roster = survey.roster(campaign, self._views, wanted, now_s)
        aimed = np.flatnonzero(roster == (self._steps[-1].target if self._steps else -1))
        state = state._replace(target=np.int32(aimed[0] if len(aimed) else -1))
        offered = campaign.offering(scene, state, campaign.rows[roster])
        scene, future = self._brancher.refreshed(*offered, flight)
        future, reached = self._stepped(scene, future, STAY)
        return {
            "scene": scene,
            "future": future,
            "roster": roster,
            "reached": reached,
            "advice": (),
        }

    def _next(self, last: Step, forced: int | None) -> Step:
        if last.reached.stale:
            world = self._brancher.world(last.future)
            last = last._replace(**self._offered_anew(last.scene, *world, last.seconds))
        advice = last.advice
        if self._searches and not advice and forced is None:
            params = self._campaign.params
            advice = tuple(Beam(params, self._brancher, last.scene, last.future).search())
        hint = (advice or (CHARGE,))[0] if self._searches else None
        action, proposed, memory = self._decide(last.reached.observation, last.memory, hint)
        repaired, action = forced not in (None, action), action if forced is None else forced
        future, reached = self._stepped(last.scene, last.future, action)
        slot = last.reached.targets[action - IMAGE] if action >= IMAGE else -1
        target, advice = int(last.roster[slot]) if slot >= 0 else -1, advice[1:] * (action == hint)
        kept = (last.scene, future, last.roster, memory, advice)
        return Step(action, proposed, repaired, target, reached, *kept)

    def fly(self) -> list[Step]:
        """The start, and every step. After a failure it rests, from ever further back."""
        steps, request = self._steps, self._campaign.request
        scene, state, flight = self._campaign.world
        steps.append(Step(STAY, STAY, False, -1, **self._offered_anew(scene, state, flight, 0.0)))
        failure, back, repairs = None, 0, 0
        while len(steps) == 1 or not steps[-1].reached.outcome.truncated:
            resting = failure and steps[-1].seconds < failure.seconds
            step = self._next(
                steps[-1], _REMEDIES[failure.constraint] if resting and failure else None
            )
            if not step.reached.outcome.failed:
                steps.append(step)
                continue
            failure, hopeless = (
                Failure(step),
                bool(resting) and (back > min(len(steps), _MOST_STEPS_BACK)),
            )
            back, repairs = 2 * back + 1 if resting else 0, repairs + 1
            if (
                hopeless
                or repairs > _MOST_REPAIRS
                or not (request.repair and failure.constraint in _REMEDIES)
            ):
                raise failure
            del steps[max(len(steps) - back, 1) :]
        return steps
