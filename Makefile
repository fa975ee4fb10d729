PYTHON ?= python3
BIN := .venv/bin
JOBS ?= kriging commands analysis fusion large graphs realization tree_models learning machine

.PHONY: demo test lint docs installs benchmarks

demo: .venv/installed-base
	$(BIN)/marfield demo --plot demo.png

# Numba's cache misses changes to a callee in another file, so tests compile afresh.
# Each core runs a test, so more BLAS threads would only spin.
test: .venv/installed-test
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	NUMBA_CACHE_DIR=$$cache OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/mkdocs build --quiet

installs: .venv/installed-installs
	.ci/installs

# Each script prints our time and memory beside its peer's, measured in the same run.
benchmarks: .venv/installed-benchmark
	unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE && for job in $(JOBS); do \
	$(BIN)/python benchmarks/$$job.py || exit; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-base: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
