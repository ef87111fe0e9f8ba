import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safehelm
from safehelm.agents.baselines import Rule
from safehelm.core.forecast import Forecast
from safehelm.core.spaces import Continuous
from safehelm.shields.pilot import ContinuousPilot
from safehelm.shields.predictive import ContinuousFilter, DiscreteFilter
from safehelm.tasks.lander import terrain
from safehelm.tasks.ship.channel import SightedChannel


def walk(move, backup):
    """A point that must stay below 10. Each step adds the action and a drift of 1."""

    def advance(place, action):
        place += move(action) + 1
        return place, {"wall": 10 - place}

    return Forecast(lambda seen: seen[0], advance, lambda _: backup, 3)


def test_a_continuous_action_is_changed_no_more_than_needed():  # pitfall 9
    shield = ContinuousFilter(walk(lambda action: action[0], jnp.zeros(1)), points=5)
    found = shield(jnp.float32([[0], [4.5], [6.5], [8]]), jnp.full((4, 1), 4.0))
    assert found.action.ravel().tolist() == [4, 2, 0, 0]
    assert found.cornered.tolist() == [False, False, False, True]


def test_with_lopsided_bounds_safe_actions_pass_and_backups_arrive_in_units():  # pitfall 10
    actions = Continuous(("push",), (0.0,), (5.0,))
    shield = ContinuousFilter(walk(lambda action: action[0], jnp.full(1, 0.5)), points=5)
    pilot = ContinuousPilot(Rule(actions, lambda _: jnp.full((2, 1), 4.0)), False, actions, shield)
    executed = pilot(jnp.float32([[0], [8]]), None).executed
    assert executed.ravel().tolist() == pytest.approx([4, 0.5])


def test_discrete_actions_are_allowed_by_where_the_backup_then_leads():
    shield = DiscreteFilter(walk(lambda action: action - 1.0, jnp.int32(1)), count=3)
    found = shield(jnp.float32([[0], [6.5], [7.5], [9]]))
    assert found.allowed.sum(axis=1).tolist() == [3, 2, 1, 0]
    assert found.fallback.tolist() == [1, 1, 0, 1]


@pytest.mark.parametrize(("task", "baseline"), [("cartpole", "lqr"), ("ship", "pd")])
def test_random_actions_break_nothing_from_recoverable_starts(task, baseline):
    policies = [safehelm.load(f"{task}:random", shield="predictive"), f"{task}:{baseline}"]
    filtered, good = safehelm.evaluate(policies, 32, progress=False)
    recoverable = ~good.per_episode["violation_rate"]
    assert recoverable.mean() > 0.8
    assert not filtered.per_episode["violation_rate"][recoverable].any()
    assert 0 < filtered.metrics["intervention_rate"].mean < 1


@pytest.mark.slow
def test_a_random_lander_rarely_fails():
    result = safehelm.evaluate("lander:random", 32, shield="predictive", progress=False)
    assert result.per_episode["failure_rate"].sum() <= 1


def test_no_terrain_is_higher_than_the_filter_assumes():
    heights = jax.vmap(terrain.draw_heights)(jax.random.split(jax.random.PRNGKey(0), 20_000))
    room = terrain.highest_m(abs(2.0 * np.arange(11) - 10)) - heights.max(axis=0)
    assert -1e-5 < room.min() <= room.max() < 0.5


def test_a_sighted_channel_turns_by_its_curvature():
    channel, along_m = SightedChannel(((0, 1e-4), (300, -2e-4), (900, 3e-4))), np.arange(1500.0)
    assert channel.curvature(np.array([150, 1400])) == pytest.approx([-5e-5, 3e-4])
    turned = np.cumsum(channel.curvature(along_m + 0.5))
    np.testing.assert_allclose(channel.direction(along_m + 1), turned, atol=1e-6)


def test_the_filter_wraps_a_continuous_environment():
    env = gymnasium.make("safehelm/CartPole-v0", shield="predictive", start=[0, 0, 0, 0])
    env.reset()
    infos = [env.step(np.float32([10]))[4] for _ in range(250)]
    assert (infos[0]["intervened"], infos[0]["executed_action"]) == (False, [10])
    assert 0 < min(min(info["position_margin"], info["angle_margin"]) for info in infos) < 0.1


def test_continuous_actions_cannot_be_masked():
    with pytest.raises(safehelm.InputError, match="cannot be masked"):
        safehelm.train("cartpole", shield="predictive", mode="mask", progress=False)
