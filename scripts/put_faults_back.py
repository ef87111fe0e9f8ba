"""Put known faults into a copy of the source, one at a time, and see that a test catches each.

python scripts/put_faults_back.py [NUMBER ...]. The tests cite these numbers as pitfalls.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTS_FAILED = 1  # pytest's status; any other means that the test did not run


def caught(fault):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(shutil.copytree(ROOT / "src/safehelm", Path(folder, "safehelm")), fault["in"])
        text = source.read_text(encoding="utf-8")
        if text.count(fault["right"]) != 1:
            raise SystemExit(f"{fault['in']} should hold this once: {fault['right']}")
        source.write_text(text.replace(fault["right"], fault["wrong"]), encoding="utf-8")
        command = [sys.executable, "-m", "pytest", "-qx", "--tb=line", f"tests/{fault['test']}"]
        changed = os.environ | {"PYTHONPATH": folder}
        ran = subprocess.run(command, cwd=ROOT, env=changed, capture_output=True, text=True)
    cause = next((line for line in ran.stdout.splitlines() if line.startswith("E ")), "")
    failed = ran.returncode == TESTS_FAILED and "NameError" not in cause  # a stale edit
    print("caught" if failed else "MISSED", cause[:110], flush=True)
    return failed


if __name__ == "__main__":
    faults = tomllib.loads((ROOT / "tests/faults.toml").read_text(encoding="utf-8"))
    missed = 0
    for number in sys.argv[1:] or faults:
        print(f"{number}. {faults[number]['fault']}:", end=" ")
        missed += not caught(faults[number])
    sys.exit(missed)
