import subprocess
import sys
import time

import psutil

DRIVER = """
import subprocess, sys, time
from safehelm.studies import pools
from safehelm.studies.file import Resources

def run_simulator(*_):
    simulator = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    print("started", flush=True)
    simulator.wait()

pools.perform = run_simulator
with pools.pool(None, 1, Resources()) as pool:
    pool.submit(None, {}).result()
"""


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_and_their_children_exit_with_a_killed_driver_that_is_not_reaped():
    with subprocess.Popen([sys.executable, "-c", DRIVER], stdout=subprocess.PIPE) as driver:
        assert driver.stdout.readline() == b"started\n"
        descendants = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
        deadline = time.monotonic() + 20
        while any(map(is_alive, descendants)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert len(descendants) >= 2
        assert not any(map(is_alive, descendants))
