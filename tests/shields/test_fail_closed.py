"""No shield passes an invalid action, or trusts a non-finite observation. Pitfall 28."""

import jax.numpy as jnp
import numpy as np
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st

import safehelm
from safehelm.agents.baselines import Rule
from safehelm.core.acting import Verdict
from safehelm.core.forecast import Forecast
from safehelm.core.settings import ShieldSettings
from safehelm.core.spaces import Continuous, Discrete
from safehelm.shields import own_rule
from safehelm.shields.pilot import ContinuousPilot, ShieldedPilot
from safehelm.shields.predictive import ContinuousFilter
from safehelm.tasks.satellite.constants import CHARGE, DESAT, IMAGE

NON_FINITE = [np.nan, np.inf, -np.inf]
THREE_ACTIONS = Discrete(("a", "b", "c"))
THRUST = Continuous(("thrust",), (1.0,), (5.0,))


def decide_discrete(shield, action, observations, mode="replace"):
    actor = Rule(THREE_ACTIONS, lambda rows: jnp.full(len(rows), action))
    pilot = ShieldedPilot.of(actor, shield, ShieldSettings(mode=mode), samples=False)
    return pilot(jnp.float32(observations), None)


def decide_continuous(shield, action, observations):
    actor = Rule(THRUST, lambda rows: jnp.full((len(rows), 1), action))
    return ContinuousPilot(actor, False, THRUST, shield)(jnp.float32(observations), None)


def build_filter(backup):
    """Every action is safe. The model reads only the observation's first component."""
    forecast = Forecast(lambda row: row[0], lambda x, _: (x, {"wall": jnp.float32(1)}), backup, 1)
    return ContinuousFilter(forecast, points=3)


@pytest.mark.parametrize("mode", ["replace", "mask"])
def test_a_non_finite_observation_selects_the_discrete_fallback(mode):
    observations = [[0, 0], *([0, value] for value in NON_FINITE)]
    decision = decide_discrete(toys.Allowing(np.ones(3, bool)), 2, observations, mode)
    assert decision.executed.tolist() == [2, 1, 1, 1]
    assert decision.cornered.tolist() == [False, True, True, True]


def test_a_shield_can_name_another_fallback_for_non_finite_observations():
    def shield(rows):
        return Verdict(jnp.zeros((2, 3), bool), jnp.array([1, 1]), None, jnp.array([2, 2]))

    assert decide_discrete(shield, 0, [[0], [np.nan]]).executed.tolist() == [1, 2]


@pytest.mark.parametrize("mode", ["replace", "mask"])
@pytest.mark.parametrize("action", [-1, 3])
def test_an_out_of_range_action_selects_the_fallback(action, mode):
    shield = toys.Allowing(np.ones(3, bool))
    assert decide_discrete(shield, action, [[0]], mode).executed.tolist() == [1]


@given(st.lists(st.integers(-2, 4), min_size=3, max_size=3), st.integers(0, 2))
def test_a_rule_never_yields_an_out_of_range_action(results, action):
    shield = own_rule.Replacing(lambda _: jnp.array([results]))
    (executed,) = decide_discrete(shield, action, [[0]]).executed.tolist()
    valid_results = [result for result in results if result in range(3)]
    assert executed in (valid_results or [0])
    if results[action] == action:
        assert executed == action


def test_a_non_finite_observation_or_action_selects_the_backup():
    shield = build_filter(lambda x: jnp.full(1, x + 2))
    decision = decide_continuous(shield, 4.0, [[0, 0], [0, np.nan], [1, np.inf]])
    assert decision.executed.ravel().tolist() == [4, 2, 3]
    assert decision.cornered.tolist() == [False, True, True]
    assert decide_continuous(shield, np.nan, [[0, 0]]).executed.tolist() == [[2]]


def test_without_a_finite_backup_the_action_is_zero_clipped_to_the_bounds():
    shield = build_filter(lambda x: jnp.full(1, x + 2))
    decision = decide_continuous(shield, 4.0, [[value, 0] for value in NON_FINITE])
    assert decision.executed.ravel().tolist() == [1, 1, 1]
    decision = decide_continuous(own_rule.Correcting(lambda _, a: a * np.nan), 4.0, [[0]])
    assert (decision.executed.tolist(), decision.cornered.tolist()) == ([[1]], [True])


def test_a_continuous_rule_corrects_the_neutral_action_in_place_of_the_proposal():
    shield = own_rule.Correcting(lambda _, action: jnp.maximum(action, 2))
    assert decide_continuous(shield, 4.0, [[0], [np.nan]]).executed.tolist() == [[4], [2]]
    assert decide_continuous(shield, np.nan, [[0]]).executed.tolist() == [[2]]


def test_the_satellite_takes_no_image_when_any_component_is_nan():
    policy = safehelm.load(lambda row: IMAGE + 0 * (row[0] > 0), task="satellite", shield="rule")
    names = policy.task.observation_names
    nominal = np.where(np.array(names) == "battery", 0.9, 0).astype(np.float32)
    observations = np.where(np.eye(len(names), dtype=bool), np.nan, nominal)
    assert policy.act(nominal) == IMAGE
    assert set(policy.traceable_step(observations, None)[0].tolist()) <= {CHARGE, DESAT}


@pytest.mark.parametrize("shield", ["none", "fixed"])
@pytest.mark.parametrize("result", [9, -1, 0.5, np.nan])
def test_an_invalid_discrete_action_of_a_compiled_policy_is_an_error(result, shield):
    policy = safehelm.load(lambda x: jnp.where(x[0] > 9, result, 1), task="counter", shield=shield)
    assert policy.act([0, 0]) == 1
    with pytest.raises(safehelm.InputError, match="policy returned an invalid action"):
        policy.act([[0, 0], [10, 0]])


@pytest.mark.parametrize("result", [np.nan, np.inf])
def test_a_non_finite_action_of_a_compiled_policy_or_rule_is_an_error(result):
    def select_action(observation, action=2.0):
        return jnp.where(observation[0] > 9, result, action)

    with pytest.raises(safehelm.InputError, match="policy returned an invalid action"):
        safehelm.load(select_action, task="dial", shield=lambda _, action: action).act([10, 0])
    with pytest.raises(safehelm.InputError, match="shield returned an invalid action"):
        safehelm.load("dial:random", shield=lambda x, a: select_action(x, a)).act([10, 0])


@pytest.mark.parametrize("mode", ["replace", "mask"])
def test_an_out_of_range_action_of_a_compiled_rule_is_an_error(mode):
    def rule(observation, action):
        return jnp.where(observation[0] > 9, 7, action)

    policy = safehelm.load("counter:random", shield=rule, settings={"shield.mode": mode})
    with pytest.raises(safehelm.InputError, match="shield returned an invalid action"):
        policy.act([10, 0])


def test_a_nan_flag_of_a_compiled_mask_forbids_the_action():
    def get_mask(observation):
        return jnp.array([0, 1, jnp.where(observation[0] > 9, jnp.nan, 1)])

    policy = safehelm.load(lambda x: 2 + 0 * x[0], task="counter", shield=get_mask)
    assert policy.act([[0, 0], [10, 0]]).tolist() == [2, 1]


def test_an_evaluation_raises_only_for_invalid_actions_that_it_executes():
    def select_action(observation):
        return jnp.where(observation[0] >= 4, 9, 1)

    result = safehelm.evaluate(select_action, 2, task="counter", progress=False)
    assert result.metrics["return"].mean == 4  # the count is 4 only in the final observation
    with pytest.raises(safehelm.InputError, match="policy returned an invalid action"):
        safehelm.evaluate(
            select_action, 2, task="counter", settings={"task.length": 5}, progress=False
        )
