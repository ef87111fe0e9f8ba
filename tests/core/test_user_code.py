"""No result comes from another file or from an earlier state of a user's code. Pitfall 25."""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import toys
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import safehelm
from safehelm.core import compilation_cache, user_code, user_modules

UPRIGHT = [0, 0, 0, 0]


@pytest.fixture(autouse=True)
def _isolate_imports(monkeypatch):
    monkeypatch.setattr(user_code, "_allowed", {})
    monkeypatch.setattr(sys, "path", list(sys.path))


def write_files(**sources):
    for name, source in sources.items():
        path = Path(name.replace("__", "/") + ".py")
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)


def call_function(name):
    user_code.clear_caches()
    return user_code.imported(safehelm.allow(name))()


def test_files_with_one_stem_keep_their_own_code_and_their_own_imports():
    source = "import gains\ndef act(observation): return observation[0] + gains.FORCE + {}"
    write_files(v1__ctrl=source.format(1), v2__ctrl=source.format(2), ctrl=source.format(3))
    write_files(v1__gains="FORCE = 0.1", v2__gains="FORCE = 0.2", gains="FORCE = 0.3")
    names = ["py:v1/ctrl.py:act", "py:v2/ctrl.py:act", "py:ctrl:act", "py:v1/ctrl.py:act"]
    policies = [safehelm.load(name, task="cartpole") for name in names]
    assert [x.act(UPRIGHT)[0] for x in policies] == pytest.approx([1.1, 2.2, 3.3, 1.1])
    with pytest.raises(safehelm.InputError, match=r"there is no file .*v3/ctrl\.py"):
        safehelm.load("py:v3/ctrl.py:act", task="cartpole")


def test_an_ambiguous_import_inside_a_function_is_refused():
    write_files(a__first="import limits\ndef get(): return limits.X", a__limits="X = 1")
    write_files(b__second="def get():\n import limits\n return limits.X", b__limits="X = 2")
    assert call_function("py:a/first.py:get") == 1
    with pytest.raises(safehelm.InputError, match="imports limits inside a function"):
        call_function("py:b/second.py:get")


@pytest.mark.parametrize("stem", ["random", "numpy", "version.2"])
def test_a_file_may_have_a_stem_that_cannot_be_imported(stem):
    Path("code").mkdir()
    Path(f"code/{stem}.py").write_text("def get(): return 7")
    assert call_function(f"py:code/{stem}.py:get") == 7
    assert sys.modules["numpy"] is np


@pytest.mark.parametrize("name", ["py:edited:get", "py:edited.py:get"])
def test_an_edited_file_or_dependency_is_imported_again(name):
    source = "from package import constants\ndef get(): return constants.X + {}"
    write_files(edited=source.format(10), package__constants="X = 1")
    Path("package/__init__.py").touch()
    assert call_function(name) == 11
    write_files(package__constants="X = 2")
    assert call_function(name) == 12
    write_files(edited=source.format(20))
    assert call_function(name) == 22
    user_code.get_module(name).constants.X = 3  # an unchanged file keeps its variables
    assert call_function(name) == 23


def test_a_package_installed_beside_a_user_s_file_is_not_tracked():
    write_files(mine="import installed, sibling", installed="", sibling="")
    Path("installed-1.0.dist-info").mkdir()
    Path("installed-1.0.dist-info/RECORD").write_text("installed.py,,\n")
    module = user_code.get_module(safehelm.allow("py:mine:name"))
    assert user_modules.read_sources(module).keys() == {"mine", "sibling"}


def test_a_rule_is_traced_again_after_its_limit_changes():
    def rule(observation, force):
        return force.clip(-limit, limit)

    for limit in (2.0, 0.5):
        policy = safehelm.load("cartpole:lqr", shield=rule)
        assert policy.act([0, 0, 0.2, 0])[0] == pytest.approx(limit)


@pytest.mark.parametrize("from_factory", [False, True])
def test_a_task_instance_is_traced_again_after_its_params_change(from_factory):
    instance = toys.Cliff(toys.CliffSettings())
    name = safehelm.allow((lambda: instance) if from_factory else instance)
    tasks = []
    for stride in (1, 2):
        instance.params = np.float32(stride)
        tasks.append(safehelm.load(f"{name}:random").task)
    assert [task.params for task in tasks] == [1, 2]  # compiled programs are cached by task


def test_a_user_s_exit_is_an_error():
    write_files(exiting="raise SystemExit(0)")
    with pytest.raises(safehelm.InputError, match="raised SystemExit"):
        call_function("py:exiting:get")


@pytest.mark.filterwarnings("error")
def test_a_damaged_compilation_cache_entry_is_replaced(tmp_path):
    compilation_cache.enable_repair()
    changes = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    previous = {key: jax.config.values[key] for key in changes}

    def configure(values):
        for key, value in values.items():
            jax.config.update(key, value)
        reset_cache()

    def compile_and_run():
        assert jax.jit(lambda x: 3 * x)(np.float32(2)) == 6

    configure(changes)
    try:
        compile_and_run()
        (entry,) = tmp_path.glob("*lambda*-cache")
        intact = entry.read_bytes()
        middle = len(intact) // 2
        flipped = intact[:middle] + bytes([intact[middle] ^ 1]) + intact[middle + 1 :]
        for damaged in (b"", intact[:middle], flipped):
            entry.write_bytes(damaged)
            compile_and_run()
            assert entry.read_bytes() != damaged
    finally:
        configure(previous)
