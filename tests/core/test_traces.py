"""A kept trace spares the tracing, and is never that of another program."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from safehelm.core import fusion, traces, user_code

ONES = np.ones(3, np.float32)
traced = []


def note():
    traced.append(1)


def scaled(factor):
    def function(x):
        note()
        return {"y": x * factor + fusion.wanted()}

    return function


def answer(function, x=ONES):
    return jax.jit(traces.replayed(function, x))(x)["y"].tolist()


def kept():
    return {path.name for path in Path("safehelm/traces").glob("*")}


@pytest.fixture(autouse=True)
def _as_a_command(monkeypatch, tmp_path):
    monkeypatch.setattr(user_code, "process_is_ours", True)
    monkeypatch.setattr(user_code, "_allowed", {})
    monkeypatch.setattr(traces, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(traces, "_code", lambda: b"this version")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    traced.clear()


def test_only_an_equal_program_is_reused(monkeypatch):
    assert answer(scaled(2)) == answer(scaled(2)) == [3, 3, 3]
    assert len(traced) == 1
    assert answer(scaled(3)) == [4, 4, 4]
    assert answer(scaled(np.arange(3.0))) == [1, 2, 3]
    assert answer(scaled(np.arange(3.0) + 1)) == [2, 3, 4]
    assert answer(scaled(2), ONES[:2]) == [3, 3]
    with fusion.plainly():
        assert answer(scaled(2)) == [2, 2, 2]
    monkeypatch.setattr(traces, "_code", lambda: b"another version")
    answer(scaled(2))
    assert len(traced) == len(kept()) == 7


@pytest.mark.parametrize("damage", [lambda x: x[:-9], lambda x: x[:99] + b"\0\1" + x[101:]])
def test_a_damaged_trace_is_made_anew(damage):
    answer(scaled(2))
    [path] = Path("safehelm/traces").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert answer(scaled(2)) == [3, 3, 3]
    assert len(traced) == 2


def test_nothing_is_kept_that_code_of_others_could_change(monkeypatch):
    assert answer(lambda x: {"y": jax.pure_callback(np.negative, x, x)}) == [-1, -1, -1]
    monkeypatch.setattr(user_code, "process_is_ours", False)
    assert answer(scaled(2)) == [3, 3, 3]
    monkeypatch.setattr(user_code, "process_is_ours", True)
    user_code.allow("py:mine:Task")
    assert answer(scaled(2)) == [3, 3, 3]
    assert not kept()


def test_a_size_is_kept_apart_from_the_trace_and_by_shape():
    answer(scaled(2))
    sizes = [traces.leaf_shapes(scaled(2), x)[0].size for x in (ONES, ONES, ONES[:2])]
    assert (sizes, len(traced)) == ([3, 3, 2], 3)


def test_old_traces_make_room(monkeypatch):
    monkeypatch.setattr(traces, "_MOST_FILES", 2)
    for factor in range(4):
        answer(scaled(factor))
    assert len(kept()) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is moved by XDG_CACHE_HOME")
def test_a_repeated_command_finds_its_traces_and_compiled_programs(monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "compiled")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

    def metrics():
        words = ["-m", "safehelm", "evaluate", "cartpole:lqr", "--episodes", "16", "--json"]
        printed = subprocess.check_output([sys.executable, *words])
        return json.loads(printed)["results"][0]["metrics"]

    first, names, programs = metrics(), kept(), set(Path("compiled").iterdir())
    assert (metrics(), kept(), len(names)) == (first, names, 3)
    assert set(Path("compiled").iterdir()) == programs
