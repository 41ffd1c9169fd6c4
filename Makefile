PYTHON ?= python3
BIN := .venv/bin
SOURCES := cli profiler reports trainer

.PHONY: demo test test-gpu lint types

demo: .venv/installed
	$(BIN)/trainprof demo

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadgroup

test-gpu: .venv/installed
	$(BIN)/pytest -m gpu

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow pyproject's package-dir table, so it reads the packages through links.
types: .venv/installed
	mkdir -p build/typed/trainprof
	for name in $(SOURCES); do ln -sfn ../../../$$name build/typed/trainprof/$$name; done
	$(BIN)/mypy

.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
