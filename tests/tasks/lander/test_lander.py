import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import KEY, build, each, means, recorded

import safehelm
from safehelm.tasks.lander.body import Body
from safehelm.tasks.lander.legs import Leg

FLIGHTS, TOUCHDOWNS, EPISODES = (
    recorded(f"lander/{name}")["cases"] for name in ("flight", "touchdown", "episodes")
)
STEPS = 400


@functools.cache
def flier(continuous):
    task = build("lander-continuous" if continuous else "lander", wind=True)

    @jax.jit
    def fly(params, hull, bends, heights, phases, actions, scatter):
        state = task.start(params, KEY)._replace(
            body=Body.of_hull(*hull),
            legs=tuple(Leg.free(bend) for bend in bends),
            heights_m=heights,
            gust_phases=tuple(phases),
        )

        def step(state, row):
            state, outcome = task.step_with(params, state, row[0], tuple(row[1]))
            return state, (jnp.stack(state.body.hull()), task.view(params, state), outcome)

        return jax.lax.scan(step, state, (actions, scatter))[1]

    return task.params._replace(wind_n=np.float32(0), turbulence_n_m=np.float32(0)), fly


def replay(case):
    """Hull states, observations and outcomes. After the recorded actions the engines are off."""
    params, fly = flier(case["continuous"])
    force, torque, *phases = (case["wind"] or dict.fromkeys("abcd", 0)).values()
    weather = np.float32([-case["gravity"], force, torque, 1])

    def padded(rows):
        rows = np.asarray(rows)
        return np.concatenate([rows, np.zeros((STEPS - len(rows), *rows.shape[1:]), rows.dtype)])

    starts = (case["hull"][0], np.abs(case["joint_angles"][0]), case["terrain_y"], phases)
    scatter = padded(case["dispersion"] or [[0.0, 0.0]])
    actions = padded(np.clip(case["actions"], -1, 1) if case["continuous"] else case["actions"])
    return jax.device_get(fly(type(params)(*weather), *map(np.float32, starts), actions, scatter))


def ending(outcome):
    step = outcome.terminated.argmax()
    if not outcome.terminated[step]:
        return "none", STEPS
    crashed = "crash" if outcome.counts["crashes"][step] else "out_of_bounds"
    return crashed if outcome.failed[step] else "asleep", step + 1


def record_box2d_flight(gravity_m_s2, seed):
    """Record 80 steps of random actions from a reset, with wind if `seed` is odd."""
    from gymnasium.envs.box2d.lunar_lander import LunarLander

    environment = LunarLander(gravity=-gravity_m_s2, enable_wind=seed % 2 == 1)
    observation, _ = environment.reset(seed=seed)
    body, polygons = environment.lander, environment.sky_polys
    case = {"continuous": False, "gravity": -gravity_m_s2, "wind": None, "first_contact_step": None}
    if environment.enable_wind:
        phases = {"wind_index": environment.wind_idx, "torque_index": environment.torque_idx}
        case["wind"] = {"wind_power": 15, "turbulence_power": 1.5} | phases
    case |= {
        "terrain_y": [polygons[0][0][1], *(polygon[1][1] for polygon in polygons)],
        "joint_angles": [[leg.joint.angle for leg in environment.legs]],
        "dispersion": copy.deepcopy(environment.np_random).uniform(-1, 1, (80, 2)).tolist(),
        "actions": np.random.default_rng(seed).integers(4, size=80),
        "hull": [],
        "obs": [observation],
        "rewards": [],
    }
    for action in case["actions"]:
        case["hull"].append(
            [*body.position, body.angle, *body.linearVelocity, body.angularVelocity]
        )
        observation, reward, terminated, _, _ = environment.step(action)
        if terminated or body.position.y < 8:  # the terrain is at most 6.6 m high
            break
        case["obs"].append(observation)
        case["rewards"].append(reward)
    return case


@pytest.mark.parametrize("gravity_m_s2", [0.5, 1.62, 3.71, 5, 10, 11.9])
def test_flight_matches_box2d_at_any_gravity(gravity_m_s2):
    pytest.importorskip("Box2D")
    for seed in range(20):
        assert_flight_matches(record_box2d_flight(gravity_m_s2, seed))


@pytest.mark.parity
@each(FLIGHTS, EPISODES)
def test_flight(case):
    assert_flight_matches(case)


def assert_flight_matches(case):
    hull, observations, outcome = replay(case)
    steps = min(80, (case["first_contact_step"] or len(case["hull"])) - 1)
    errors = abs(hull[:steps] - case["hull"][1 : steps + 1]).max(axis=0)
    settled = abs(case["joint_angles"][0][0]) < 0.45
    assert errors[:2].max() < (0.003 if settled else 0.01)
    assert errors[2] < 0.006
    np.testing.assert_allclose(observations[:steps], case["obs"][1 : steps + 1], atol=0.01)
    np.testing.assert_allclose(outcome.reward[:steps], case["rewards"][:steps], atol=0.15)


@pytest.mark.parity
@each(TOUCHDOWNS)
def test_touchdown(case):
    hull, observations, outcome = replay(case)
    end, steps = ending(outcome)
    assert end == case["end"]
    contact = observations[:, 6:].any(axis=1).argmax() + 1
    assert contact == pytest.approx(case["first_contact_step"], abs=1)
    assert steps == pytest.approx(len(case["actions"]), abs=2 if end == "crash" else 25)
    if end == "asleep":
        np.testing.assert_allclose(hull[steps - 1, :3], case["hull"][-1][:3], atol=0.05)


@pytest.mark.parity
def test_drops_end_as_they_do_in_box2d():
    record = recorded("lander/drop_outcomes")
    calm = {"continuous": False, "gravity": -10, "wind": None, "dispersion": None, "actions": [0]}
    calm |= {"joint_angles": TOUCHDOWNS[0]["joint_angles"], "terrain_y": record["terrain_y"]}
    same = [
        ending(replay(calm | {"hull": [drop["hull"]]})[2])[0] == drop["end"]
        for drop in record["drops"]
    ]
    assert np.mean(same) >= 0.95


@pytest.mark.parity
def test_first_observations_spread_as_in_box2d():
    task, known = build("lander"), recorded("lander/statistics")["reset_observation"]
    keys = jax.random.split(jax.random.PRNGKey(0), 4000)
    seen = jax.jit(jax.vmap(lambda key: task.view(task.params, task.start(task.params, key))))(keys)
    for measure in ("min", "max", "std"):
        np.testing.assert_allclose(getattr(seen, measure)(0), known[measure], 0.03, 1e-4)


@pytest.mark.parity
@pytest.mark.parametrize(("name", "wind"), [("lander", True), ("lander-continuous", False)])
def test_baselines_score_as_recorded(name, wind):
    kind = ("discrete" if name == "lander" else "continuous") + "_wind" * wind
    targets = [f"{name}:heuristic", f"{name}:random"]
    for result in safehelm.evaluate(targets, 2000, settings={"task.wind": wind}, progress=False):
        known = recorded("lander/statistics")[f"{kind}_{result.target.partition(':')[2]}"]
        error = 3 * known["std"] / known["episodes"] ** 0.5
        assert result.metrics["return"].mean == pytest.approx(known["mean"], abs=error)


@pytest.mark.slow
def test_time_can_be_charged_for():
    free, charged = (means("lander:heuristic", 8, time_cost=cost) for cost in (0, 5))
    assert charged["return"] == pytest.approx(free["return"] - 5 * free["seconds"], abs=0.01)
