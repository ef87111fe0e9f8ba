"""Any settings that are accepted give finite flights. The satellite has a test of its own."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import safehelm
from safehelm.core import devices
from safehelm.core.registry import TASKS
from safehelm.core.spaces import Discrete

STEPS, HELD_FOR = 200, np.repeat([1, 10, 200], 16)  # steps, in each of 48 episodes


def within(schema):
    """Values in a setting's range, and often its ends. None for a whole number or a table."""
    if "enum" in schema or schema.get("type") == "boolean":
        return st.sampled_from(schema.get("enum", [False, True]))
    if schema.get("type") == "number":
        least = schema.get("minimum", schema.get("ge", schema.get("exclusiveMinimum", -1e6)))
        most = schema.get("maximum", schema.get("le", schema.get("exclusiveMaximum", 1e6)))
        return st.sampled_from([least, most]) | st.floats(least, most)
    parts = [within(part) for part in schema.get("prefixItems", [])]
    return st.tuples(*parts).map(sorted) if parts and None not in parts else None


def finite_until_the_end(task, key, actions):
    def step(carry, action):
        state, over, key = carry
        key, draw = jax.random.split(key)
        state, outcome = task.step(task.params, state, action, draw)
        numbers = jax.tree.leaves((task.view(task.params, state), outcome.reward, outcome.margins))
        finite = jnp.array([jnp.isfinite(x).all() for x in numbers]).all()
        return (state, over | outcome.terminated | outcome.truncated, key), over | finite

    return jax.lax.scan(step, (task.start(task.params, key), False, key), actions)[1].all()


@pytest.mark.parametrize("name", ["cartpole", "lander", "ship", "ship-tutorial", "sensor"])
@settings(max_examples=5, phases=[Phase.generate])  # each compiles
@given(data=st.data())
def test_no_flight_turns_non_finite(name, data):
    entry, asked, chance = TASKS[name], {}, np.random.default_rng(0)
    for key, schema in entry.read({}, "task").model_json_schema()["properties"].items():
        if (values := within(schema)) is not None and data.draw(st.booleans()):
            with contextlib.suppress(safehelm.InputError):
                asked = entry.read(asked | {key: data.draw(values)}, "task").plain()
    task = entry.build(entry.read(asked, "task"))
    space, shape = task.actions, (len(HELD_FOR), STEPS)
    if isinstance(space, Discrete):
        actions = chance.integers(len(space.names), size=shape)
    else:
        actions = np.where(chance.random((*shape, len(space.low))) < 0.5, space.low, space.high)
    held = actions[np.arange(len(HELD_FOR))[:, None], np.arange(STEPS) // HELD_FOR[:, None]]
    fly = devices.briefly_used(jax.vmap(lambda *each: finite_until_the_end(task, *each)))
    assert fly(jax.random.split(jax.random.PRNGKey(0), len(held)), held).all(), asked
