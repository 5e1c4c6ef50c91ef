PYTHON ?= python3
VENV := .venv
EXTRA := dev
BIN := $(VENV)/bin
# More than the cores, since a test spends much of its time waiting.
WORKERS := 6
# The tests that start Slurm, sshd, a browser or Snakemake.
WITH_PROGRAMS := tests/slurm tests/dashboard/test_page.py tests/allocators/test_snakemake.py

.PHONY: test test-heavy test-programs test-libraries test-slurm test-lowest lint bench compiled

test: lint compiled
	$(BIN)/pytest -n $(WORKERS) $(addprefix --ignore=,$(WITH_PROGRAMS))

test-heavy: test-programs test-libraries

test-programs: compiled
	$(BIN)/pytest -n $(WORKERS) $(WITH_PROGRAMS)

# With PyTorch, JAX and the other large libraries, which get a virtual environment of their own.
test-libraries:
	$(MAKE) compiled VENV=.venv-libraries EXTRA=libraries
	.venv-libraries/bin/pytest -n 3 tests/libraries

# Without root, `make test-programs` skips the tests with a real Slurm or sshd. This runs them in a user namespace.
test-slurm: compiled
	PATH="$$PATH:/usr/sbin" unshare --map-current-user --keep-caps --net --uts $(BIN)/pytest -n 2 tests/slurm

# With the oldest version of each dependency that pyproject.toml allows.
test-lowest:
	$(MAKE) compiled VENV=.venv-lowest PINS="$$(sed -n 's/^    "\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml | xargs)"
	.venv-lowest/bin/pytest -n $(WORKERS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p actorsched -p benchmarks -p simulations
	$(BIN)/lint-imports

bench: compiled
	$(BIN)/python -m benchmarks

# As a normal install does. Where PYTHONDONTWRITEBYTECODE is set, each command would compile its source anew.
compiled: $(VENV)/installed
	$(BIN)/python -m compileall -q actorsched actors nodes

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[$(EXTRA)]' $(PINS)
	touch $@
