"""The package needs no compiler and no extra. Pitfall 21."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXTRAS = ["Basilisk", "Box2D", "bsk_rl", "onnx", "onnxruntime", "pyspiel", "ray", "tensorboardX"]
WITHOUT_EXTRAS = f"import sys; sys.modules.update(dict.fromkeys({[*EXTRAS, 'optax']}))\n"


def output_of(*command):
    plain = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "XLA_FLAGS")}
    return subprocess.run(command, check=True, env=plain, stdout=subprocess.PIPE).stdout


def test_only_interop_needs_an_extra():
    paths = (path.relative_to(ROOT / "src") for path in (ROOT / "src/safehelm").rglob("[!_]*.py"))
    names = [".".join(path.with_suffix("").parts) for path in paths if "interop" not in path.parts]
    code = WITHOUT_EXTRAS + "import " + ", ".join(names)
    code += "\nsafehelm.export('cartpole:lqr', 'lqr.onnx')"
    refusal = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "pip install" in refusal.splitlines()[-1]
    assert "[onnx]" in refusal.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_in_a_clean_environment(source):
    """With the newest libraries, and the Python that SAFEHELM_TEST_PYTHON names."""
    output_of(os.environ.get("SAFEHELM_TEST_PYTHON", sys.executable), "-m", "venv", "clean")
    place = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        output_of("clean/bin/pip", "wheel", "--no-deps", place)
        place = str(next(Path().glob("safehelm-*.whl")))
    output_of("clean/bin/pip", "install", "--only-binary", ":all:", place)
    output_of("clean/bin/safehelm", "train", "satellite", "--steps", "200000", "--out", "run")
    printed = output_of("clean/bin/safehelm", "evaluate", "run", "--episodes", "16", "--json")
    assert json.loads(printed)["results"][0]["metrics"]["return"]["mean"] > 10
