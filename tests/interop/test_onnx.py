"""Exported policies, on onnxruntime. Pitfall 14."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import own_code
import pytest
import toys  # noqa: F401
from jax import lax

import safehelm

pytest.importorskip("onnxruntime")

from safehelm.interop.onnx_files import agreement, operators, translate
from safehelm.interop.onnx_files.reading import session_of
from safehelm.interop.onnx_files.translate import model_of
from safehelm.tasks.satellite.constants import CHARGE, IMAGE

QUIET = {"progress": False}


def observations(size, count=400):
    """Ordinary ones, and ones up to a million times as large."""
    random = np.random.default_rng(0)
    scales = np.where(np.arange(count) % 2, 0.3, 10 ** random.uniform(0, 6, count))
    return np.float32(random.standard_normal((count, size)) * scales[:, None])


def exported(policy):
    made = safehelm.export(policy, "policy.onnx")
    return made, session_of("policy.onnx")


def place(x):
    return (abs(x[0, 0]) * 9).astype(jnp.int32) % 9


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(2, 3).T[::-1, None] * jnp.arange(4.0)[:, None] + jnp.pad(x, 1)[1, 2],
        lambda x: jnp.einsum("bij,bkj->bki", x.reshape(2, 1, 3), jnp.tile(x, 2).reshape(2, 2, 3)),
        lambda x: x[0].at[place(x) + jnp.arange(2)].get(mode="fill", fill_value=7),
        lambda x: jnp.take_along_axis(x.reshape(2, 3), x.reshape(2, 3).argmax(1)[:, None], 1),
        lambda x: x.reshape(3, 2).at[place(x)].set(-1.0, mode="drop"),
        lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (0, place(x)), (1, 2)), (0, 1)),
        lambda x: lax.while_loop(lambda y: abs(y).max() > 0.1, lambda y: y / 2, x),
        lambda x: lax.scan(lambda y, z: (y * 0.5 + z, None), 1.0, x[0])[0],
        lambda x: lax.cond((x > 0).any() & ~(x > 0).all(), jnp.tanh, jnp.negative, x),
        lambda x: jnp.where(x > 0, x < 1, jnp.isnan(x)) + jnp.nan_to_num(jnp.sqrt(x)).round(),
    ],
)
def test_translation_agrees_with_jax(function):
    def flat(x):
        return jnp.ravel(function(x))[None]

    rows = observations(6, 60).clip(-50, 50)
    model = model_of(flat, {"x": 6}, ["y"]).SerializeToString()
    wanted = jax.jit(jax.vmap(lambda row: flat(row[None])[0]))(rows)
    np.testing.assert_allclose(session_of(model).run(None, {"x": rows})[0], wanted, 1e-4, 1e-3)


def to_integer(x, dtype=jnp.int32):
    return x.astype(dtype)


SMALLEST_NORMAL = np.finfo(np.float32).tiny
EXTREME_VALUES = [0, 1e-40, -1e-10, 0.5, -1, 3, -300, 7e4, 2**31, -(2**31), 5e9, -3e38]
EXTREME_VALUES += [np.inf, -np.inf, np.nan]
EXTREME_CASES = {
    "casts": lambda x: [to_integer(x, t) for t in (jnp.int32, jnp.uint32, jnp.int8, bool, "f2")],
    "integer arithmetic": lambda x: [
        function(to_integer(x), to_integer(x[::-1]))
        for function in (lax.add, lax.sub, lax.mul, lax.div, lax.rem, jnp.dot)
    ],
    "integer reductions": lambda x: [
        function(to_integer(x) - jnp.array([1, 0]))
        for function in (jnp.sum, jnp.prod, jnp.argmax, jnp.abs, jnp.negative, jnp.uint8)
    ],
    "float reductions": lambda x: [f(x) for f in (jnp.max, jnp.min, jnp.argmax, jnp.argmin)],
    "unary": lambda x: [f(x) for f in (jnp.log1p, jnp.log, jnp.sign, jnp.ceil, jnp.tanh)],
    "binary": lambda x: [f(x, x[::-1]) for f in (lax.max, lax.min, lax.gt, lax.eq, lax.pow)],
    "masks": lambda x: [x * (x[::-1] > 0), (1.0 * (x > 0)) * x[1], x * (x[0] > 0)],
    "indexing": lambda x: [jnp.arange(5.0)[to_integer(x)], jnp.take(x, to_integer(x))],
}


@pytest.mark.parametrize("case", EXTREME_CASES)
def test_translation_agrees_with_jax_on_extreme_values(case):
    def compute_results(x):
        return [jnp.ravel(result)[None] for result in EXTREME_CASES[case](x[0])]

    rows = np.float32(list(itertools.product(EXTREME_VALUES, repeat=2)))
    expected = jax.jit(jax.vmap(lambda row: compute_results(row[None])))(rows)
    model = model_of(compute_results, {"x": 2}, [f"y{index}" for index in range(len(expected))])
    actual = session_of(model.SerializeToString()).run(None, {"x": rows})
    for actual_result, expected_result in zip(actual, expected, strict=True):
        tolerance = 1e-5 if actual_result.dtype.kind == "f" else 0
        expected_result = np.asarray(expected_result)[:, 0]
        np.testing.assert_allclose(actual_result, expected_result, tolerance, SMALLEST_NORMAL)


def test_an_export_that_differs_on_one_probe_is_refused(monkeypatch):
    threshold = np.sort(np.nan_to_num(agreement.create_probes(1, 2)[0, :, 0], posinf=0))[-2]

    def select_action(observation):
        return 1 * ((-observation[0] <= -1.001 * threshold) & jnp.isfinite(observation[0]))

    safehelm.export(select_action, "correct.onnx", task="counter")
    monkeypatch.setitem(translate._RULES, "le", lambda graph, *_: graph.constant(False))
    with pytest.raises(safehelm.SafehelmError, match="acts differently"):
        safehelm.export(select_action, "policy.onnx", task="counter")
    assert not Path("policy.onnx").exists()


def test_a_tie_within_rounding_does_not_prevent_an_export(monkeypatch):
    probe = agreement.create_probes(1, 2)[0, :1]
    policy = safehelm.load(lambda x: 1 * (x[0] <= probe[0, 0]), task="counter")
    monkeypatch.setitem(translate._RULES, "le", operators.RULES["lt"])
    assert exported(policy)[1].run(["action"], {"observation": probe})[0] == [0]
    assert policy.act(probe) == [1]


@pytest.mark.slow
def test_a_state_that_is_translated_wrongly_is_refused():
    policy = safehelm.load("cartpole:lqr", settings={"estimator.kind": "kalman"})

    def forget_state(observation, state):
        return policy.traceable_step(observation, state)[0], 0 * state

    inputs = {"observation": 4, "state": policy.state_size}
    model = model_of(forget_state, inputs, ["action", "next_state"])
    with pytest.raises(safehelm.SafehelmError, match="acts differently"):
        agreement.check_agreement(policy, model.SerializeToString())


def test_an_exported_shield_replaces_invalid_actions():
    policy = safehelm.load(
        lambda x: jnp.sqrt(9 - x[0]), task="dial", shield=lambda _, turn: jnp.maximum(turn, 1)
    )
    rows = np.float32([[0, 0], [10, 0], [0, np.nan], [0, -np.inf]])
    actions = exported(policy)[1].run(["action"], {"observation": rows})[0]
    assert actions.ravel().tolist() == pytest.approx([3, 1, 1, 1])
    file_policy = safehelm.load("policy.onnx", task="dial")
    assert file_policy.traceable_step(rows, None)[0].ravel() == pytest.approx([3, 1, 1, 1])


def test_the_only_input_may_be_named_state():
    model = model_of(lambda x: x[:, 1:] + 1, {"state": 2}, ["y"])
    Path("policy.onnx").write_bytes(model.SerializeToString())
    assert safehelm.load("policy.onnx", task="dial").act([0, 2]) == pytest.approx([3])


def test_a_run_is_exported_with_its_normalisation_bounds_and_shield():
    settings = {"learner.normalise": True, "evaluate_every": 0}
    run = safehelm.train(
        "dial",
        shield=lambda seen, turn: jnp.minimum(turn, 3.5 - seen[1]),
        settings=settings,
        **QUIET,
    )
    (made, session), seen = exported(run), observations(2)
    actions = session.run(["action"], {"observation": seen})[0]
    assert actions == pytest.approx(safehelm.load(run).act(seen), abs=4e-4)
    assert abs(actions - safehelm.load(run, shield="none").act(seen)).max() > 1
    assert made["inside"][:3] == ["observation normalisation", "the network", "action bounds"]
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["shield"])
        == made["shield"]
        != "none"
    )
    with pytest.raises(safehelm.InputError, match="exists already"):
        exported(run)


@pytest.mark.slow
def test_a_file_with_state_is_evaluated_as_its_policy_is():
    policy = safehelm.load("cartpole:lqr", settings={"estimator.kind": "kalman"})
    exported(policy)
    noisy = {"disturbance": {"kind": "white", "channel": "observation", "level": 0.05}}
    ours, theirs = safehelm.evaluate(
        [policy, "policy.onnx"], 16, task="cartpole", settings=noisy, **QUIET
    )
    assert theirs.per_episode["return"] == pytest.approx(ours.per_episode["return"], rel=1e-3)


def test_a_derived_shield_is_inside():
    policy = safehelm.load(lambda seen: 2 + 0 * seen[0], task="cliff", shield="q-optimal")
    seen = np.linspace(-1, 7, 200, dtype="f4")[:, None]
    actions = exported(policy)[1].run(["action"], {"observation": seen})[0]
    assert list(actions) == list(policy.act(seen)) and len(set(actions)) > 1


def test_a_satellite_is_exported_with_its_rule():
    policy = safehelm.load("satellite:greedy", shield="rule")
    recorded = np.load(Path(__file__).parents[1] / "reference/satellite/disturbed_mix.npz")["obs"]
    seen = np.concatenate([recorded.astype("f4"), observations(300)])
    session = exported(policy)[1]
    actions = session.run(["action"], {"observation": seen})[0]
    assert list(actions) == list(policy.act(seen))
    imaging = seen[actions >= IMAGE][:8]
    imaging[:, policy.task.observation_names.index("battery")] = np.nan
    assert session.run(["action"], {"observation": imaging})[0].tolist() == [CHARGE] * 8


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("sensor:random", {}, "draws its actions"),
        ("satellite:planner", {}, "hidden state"),
        (
            own_code.traceable,
            {"task": own_code.Counting, "shield": lambda x: [True, bool(x[0] > 1), True]},
            "or its shield.*cannot trace",
        ),
    ],
)
def test_what_cannot_be_exported_is_refused(target, options, cause):
    with pytest.raises(safehelm.InputError, match=cause):
        safehelm.export(target, "policy.onnx", **options)
    assert not list(Path().iterdir())


def test_the_example_lands_on_onnxruntime_alone():
    safehelm.export("lander:heuristic", "lander.onnx", shield="predictive")
    example = str(Path(__file__).parents[2] / "examples" / "exported_policy.py")
    barred = "import sys, runpy; sys.modules.update(jax=None, safehelm=None)"
    barred += f"; runpy.run_path({example!r})"
    output = subprocess.check_output([sys.executable, "-c", barred, "lander.onnx"], text=True)
    assert "predictive shield" in output and float(output.split()[-1]) > 200
