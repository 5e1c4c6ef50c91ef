PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint bench compiled

test: lint compiled
	$(BIN)/pytest -n 4

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p actorsched -p benchmarks -p simulations
	$(BIN)/lint-imports

bench: compiled
	$(BIN)/python -m benchmarks

# As a normal install does. Where PYTHONDONTWRITEBYTECODE is set, each command would compile its source anew.
compiled: .venv/installed
	$(BIN)/python -m compileall -q actorsched actors nodes

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
