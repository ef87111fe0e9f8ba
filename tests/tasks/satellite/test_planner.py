import numpy as np
import pytest
from references import BRIEF_SATELLITE

import safehelm
from safehelm.core.episodes import Schedule, Stream, reset_key
from safehelm.tasks.satellite.planning.bound import upper_bound
from safehelm.tasks.satellite.planning.chances import Chances
from safehelm.tasks.satellite.planning.outlook import Outlook


def chances(*windows, room=2.0):
    """Each is a target, its priority and when it opens. A pass at 1000 s takes one image."""
    target, priority, opens_s = np.array(windows).T
    contacts = np.array([[1000, 1008.5]])
    return Chances(target, priority, opens_s, opens_s + 100, contacts, (0, 3000), True, room, 0.1)


def test_the_bound_by_hand():
    early = [(0, 0.9, 100), (1, 0.5, 300), (2, 0.4, 500)]
    assert upper_bound(chances(*early), stored=0) == pytest.approx(1.4)
    assert upper_bound(chances(*early), stored=1) == pytest.approx(0.9)
    # A target pays once; its second window frees the place that it would have taken early.
    assert upper_bound(chances(*early, (0, 0.9, 2000)), stored=0) == pytest.approx(1.8)
    assert upper_bound(chances(*early, (0, 0.9, 2000), room=9), stored=0) == pytest.approx(1.8)


def test_the_outlook_saves_the_last_place_for_the_best_target():
    outlook = Outlook(chances((0, 0.2, 100), (1, 0.8, 400)))
    assert outlook(np.array([0, 0, 0, 600]), np.array([0, 1, 2, 0])) == pytest.approx(
        [1, 0.8, 0, 0]
    )


@pytest.mark.slow
def test_the_planner_comes_near_its_bound_and_never_passes_it():
    settings = {"task": BRIEF_SATELLITE | {"orbits": 0.6}}
    planner = safehelm.load("satellite:planner", settings=settings)
    flown = safehelm.evaluate(planner, 6, progress=False).per_episode
    assert not flown["failure_rate"].any()
    assert (flown["return"] <= flown["upper_bound"] + 1e-4).all()
    assert flown["return"].sum() > 0.85 * flown["upper_bound"].sum() > 10
    with pytest.raises(safehelm.InputError, match="hidden state"):
        planner.act(np.zeros(300))


@pytest.mark.slow
def test_the_search_ends_when_every_last_step_is_pruned():
    """In episode 39 of seed 70914, the pruning used to leave no future that reached the end."""
    policy = safehelm.load("satellite:planner", shield="rule")
    planner, _ = policy.planning(policy.task)
    episode_key = Schedule(Stream.TESTING.key(70914), 50, 1).episode_key(39)
    planner.reset(np.asarray(reset_key(episode_key)))
    outcomes = [planner.step(planner.advice)[1]]
    while not (outcomes[-1].terminated or outcomes[-1].truncated):
        outcomes.append(planner.step(planner.advice)[1])
    assert outcomes[-1].truncated
    total_reward = sum(outcome.reward for outcome in outcomes)
    assert 0.5 < total_reward / outcomes[0].counts["upper_bound"] <= 1  # the mean is 0.72
