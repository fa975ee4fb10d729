PYTHON ?= python3
BIN := .venv/bin
JOBS ?= kriging commands analysis fusion large graphs realization tree_models learning machine

# Only the modules that are imported get compiled, once.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs installs benchmarks

demo: .venv/installed-base
	$(BIN)/marfield demo --plot demo.png

# Numba's cache misses changes to a callee in another file, so tests compile afresh.
# Each core runs a test, so more BLAS threads would only spin. Fresh memory is slow to touch, so
# malloc keeps what it has.
TESTING := OPENBLAS_NUM_THREADS=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000
test: .venv/installed-test
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	NUMBA_CACHE_DIR=$$cache $(TESTING) $(BIN)/python -m pytest -n auto --dist worksteal --durations 10

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict --num-workers auto src
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/mkdocs build

installs: .venv/installed-installs
	.ci/installs

# Each script prints our time and memory beside its peer's, measured in the same run.
benchmarks: .venv/installed-benchmark
	unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE && for job in $(JOBS); do \
	$(BIN)/python benchmarks/$$job.py || exit; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-base: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[$*]'
	touch $@
