import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import safehelm
from safehelm.shields import projection

ONTO_ALL = jax.jit(projection.onto_all)


def projected(method, action, offsets, slopes):
    point, cornered = method(*(np.float32(x)[..., None] for x in (action, offsets, slopes)))
    return np.array(point)[:, 0], bool(cornered[0])


@pytest.mark.parametrize("entries", [1, 2, 3])
@given(seed=st.integers(0, 10**6))
def test_the_projection_matches_scipy(entries, seed):  # pitfall 9
    random = np.random.default_rng(seed)
    action, slopes = random.uniform(-1, 1, entries), random.normal(size=(3, entries))
    offsets, bounds = random.normal(0.2, 0.6, 3), [(-1, 1)] * entries
    ours, cornered = projected(ONTO_ALL, action, offsets, slopes)
    costs, rows = [0] * entries + [1] * 3, np.hstack([-slopes, -np.eye(3)])
    least = optimize.linprog(costs, rows, offsets, bounds=bounds + [(0, None)] * 3)
    assert cornered == (least.fun > 1e-6)
    assert np.maximum(-offsets - slopes @ ours, 0).sum() == pytest.approx(least.fun, abs=1e-3)
    if not cornered:
        theirs = optimize.minimize(
            lambda x: ((x - action) ** 2).sum(),
            least.x[:entries],
            method="SLSQP",
            bounds=bounds,
            constraints=optimize.LinearConstraint(slopes, -offsets),
            tol=1e-12,
        )
        assert ours == pytest.approx(theirs.x, abs=1e-3)


def test_the_original_form_meets_one_of_two_constraints_and_says_so():  # pitfall 9
    problem = ([0, 0], [-0.5, -0.2], np.eye(2))
    assert projected(ONTO_ALL, *problem) == (pytest.approx([0.5, 0.2]), False)
    assert projected(projection.onto_largest, *problem) == (pytest.approx([0.5, 0]), True)


def test_flat_or_repeated_constraints_do_no_harm():
    found = projected(ONTO_ALL, [0, 0.3], [1, -0.5, -0.5], [[0, 0], [1, 0], [1, 0]])
    assert found == (pytest.approx([0.5, 0.3]), False)


def test_the_learned_layer_holds_a_random_policy_and_passes_safe_actions():  # pitfall 10
    options = {"shield": "safety-layer", "settings": {"task.start_spread": [0.2] * 4}}
    result = safehelm.evaluate("cartpole:random", 160, progress=False, **options)
    assert result.metrics["violation_rate"].mean == 0
    env = gymnasium.make("safehelm/CartPole-v0", shield="safety-layer", start=[0, 0, 0, 0])
    env.reset()
    infos = [env.step(np.float32([3.3]))[4] for _ in range(250)]
    assert (infos[0]["intervened"], infos[0]["executed_action"]) == (False, np.float32([3.3]))
    assert min(min(info["position_margin"], info["angle_margin"]) for info in infos) > 0


def test_a_cornered_cart_does_not_creep_over_its_limit():
    """Without the backup, this seed's layer lets about 30 of these episodes do so."""
    options = {"episodes": 2000, "seed": 3, "progress": False}
    lost = safehelm.evaluate("cartpole:lqr", **options).per_episode["violation_rate"]
    layered = safehelm.load("cartpole:random", shield="safety-layer", settings={"shield.seed": 4})
    assert not safehelm.evaluate(layered, **options).per_episode["violation_rate"][~lost].any()
