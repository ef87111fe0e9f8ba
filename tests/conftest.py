import gc
import os
import tempfile
from importlib.metadata import version

import hypothesis
import pytest

# A cache of compiled programs for this test run alone, which its subprocesses share.
_CACHE = tempfile.TemporaryDirectory(prefix="safehelm-tests-")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _CACHE.name)
os.environ["XDG_CACHE_HOME"] = _CACHE.name  # shields that are made on demand
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the other core runs tests too
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
# Tests mostly wait for the compiler, and these flags save a third of that. XLA aborts on a flag
# that it does not know. `make test-all` runs without them.
if version("jaxlib").startswith("0.12."):
    _QUICK = "--xla_cpu_opt_preset=FAST_COMPILE --xla_backend_optimization_level=1"
    os.environ.setdefault("XLA_FLAGS", _QUICK)

gc.set_threshold(100_000)  # as the command does

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_unconfigure():
    _CACHE.cleanup()
