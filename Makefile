# TensorFlow has no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
CYTHON_SOURCES := $(shell find src -name '*.pyx' -o -name '*.pxi')
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(CYTHON_SOURCES) src/nnci/_kernel/tile.h

# Tests and benchmarks read the public data sets from here when the directory exists.
ifneq ($(wildcard ../shared/data),)
export NNCI_DATA_HOME ?= $(abspath ../shared/data)
endif

.PHONY: install-ci demo test test-recovery test-ecosystem lint bench

# Modules are byte-compiled on first import instead of by pip, since most are never imported.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/pip install -q --no-compile

install-ci: .venv/.nnci .venv/.group-lint .venv/.group-docs .venv/.group-test

demo: .venv/.nnci
	$(BIN)/nnci demo

# The workers fill the cores, so the libraries' idle threads must not spin.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive TF_NUM_INTRAOP_THREADS=1 \
	TF_NUM_INTEROP_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

test: .venv/.nnci .venv/.group-test
	$(PYTEST) -m "not recovery"

test-recovery: .venv/.nnci .venv/.group-test
	$(PYTEST) -m recovery tests/estimators

test-ecosystem: .venv/.nnci .venv/.group-ecosystem
	$(BIN)/pytest -q tests_ecosystem

# BENCH picks the files: make bench BENCH=bench/test_fit.py
BENCH ?= bench
bench: .venv/.nnci .venv/.group-test .venv/.group-peers
	$(BIN)/pip install -q gdown loguru
	$(BIN)/pip install -q --no-deps catenets  # its PyTorch half is not used
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/pytest -q $(BENCH)

lint: .venv/.nnci .venv/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(CYTHON_SOURCES)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

.venv/.created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	touch $@

.venv/.nnci: .venv/.created $(BUILD_INPUTS)
	$(INSTALL) -e .
	touch $@

# DoWhy 0.14 declares Python below 3.14, but works on it.
.venv/.group-ecosystem: export PIP_IGNORE_REQUIRES_PYTHON = 1

.venv/.group-%: .venv/.created pyproject.toml
	$(INSTALL) --group $*
	touch $@

-include mk/*.mk
