PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
BENCH_RUN := .venv/bench-run
INSTALL := $(PIP) --editable

.PHONY: demo test test-all lint bench install basilisk box2d clients peers

demo: install
	$(BIN)/python examples/demo.py

# Tests that need Stable-Baselines3 run only after `make clients`. Those that need a library with no
# build for this Python, or a C++ compiler that is missing, are skipped.
test: .venv/dev.done
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m 'not slow'

# With the longest tests too, and XLA's usual flags. The test of the report needs chromium.
test-all: .venv/dev.done basilisk box2d clients
	$(INSTALL) '.[ray]' playwright
	XLA_FLAGS= $(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: basilisk box2d peers
	rm -rf $(BENCH_RUN)
	$(BIN)/python benchmarks/satellite.py --out $(BENCH_RUN) $(ARGS)
	$(BIN)/python benchmarks/tasks.py
	$(BIN)/python benchmarks/algorithms.py
	$(BIN)/python benchmarks/satellite_shields.py speed
	$(BIN)/python benchmarks/robustness.py speed
	$(BIN)/python benchmarks/studies.py workers
	$(BIN)/python benchmarks/own_work.py speed
	$(BIN)/python benchmarks/own_work.py plan $(BENCH_RUN)
	$(BIN)/python benchmarks/breadth.py
	$(BIN)/python benchmarks/waiting.py waits $(BENCH_RUN)
	$(BIN)/python benchmarks/waiting.py growth

install: .venv/base.done
basilisk: .venv/basilisk.done
box2d: .venv/box2d.done
clients: .venv/clients.done
peers: .venv/peers.done

.venv/base.done: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

# Box2D has no wheel for this Python. It is compiled, with a SWIG that only this environment has.
.venv/box2d.done: .venv/base.done
	$(PIP) setuptools swig
	PATH="$(CURDIR)/$(BIN):$$PATH" CXXFLAGS=-O2 $(PIP) --no-build-isolation 'gymnasium[box2d]'
	touch $@

.venv/dev.done: .venv/base.done
	$(INSTALL) '.[dev]'
	$(MAKE) box2d > .venv/box2d.log 2>&1 || echo 'Box2D did not compile (.venv/box2d.log); its tests are skipped'
	touch $@

.venv/basilisk.done: .venv/base.done
	$(INSTALL) '.[basilisk]'
	$(PIP) --no-warn-conflicts --upgrade pytest  # bsk_rl pins one that this Python cannot run
	$(BIN)/python scripts/basilisk_data.py
	touch $@

.venv/clients.done: .venv/base.done
	$(PIP) --no-compile stable-baselines3 sb3-contrib
	touch $@

# Rejax needs this older gymnax. SBX asks for an older JAX, so ours is put back afterwards.
.venv/peers.done: .venv/clients.done .venv/dev.done
	$(PIP) --no-warn-conflicts rejax==0.1.3 gymnax==0.0.9 sbx-rl==0.28.0
	$(INSTALL) . --no-warn-conflicts
	touch $@
