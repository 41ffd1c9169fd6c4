PYTHON ?= python3
BIN := .venv/bin
SOURCES := cli profiler reports trainer

.PHONY: demo test test-gpu check-gpu lint types docs

demo: .venv/installed
	$(BIN)/trainprof demo

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadgroup

test-gpu: .venv/installed
	$(BIN)/pytest -m gpu

# An environment that is there is used as it is, so that the check needs no network.
check-gpu: $(if $(wildcard $(BIN)/pytest),,.venv/installed)
	$(BIN)/python benchmarks/gpu_check/check.py

lint: .venv/installed build/typed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=build/typed $(BIN)/lint-imports --no-cache

types: .venv/installed build/typed
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/python docs/generate.py

# These tools cannot follow pyproject's package-dir table, so they read the packages through links.
build/typed:
	mkdir -p build/typed/trainprof
	for name in $(SOURCES); do ln -sfn ../../../$$name build/typed/trainprof/$$name; done

.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
