VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
# AutoGluon has no build for ours.
AUTOGLUON_PYTHON ?= python3.11
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt

.PHONY: setup demo test lint reference bench bench-autogluon

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt .python-version
	test -x $(BIN)/python$(VERSION) || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --editable ".[dask,team,demo,dev]"
	CMAKE_POLICY_VERSION_MINIMUM=3.5 MAKEFLAGS=.DEFAULT_GOAL=xlearn_api_shared $(INSTALL) xlearn \
		|| echo "xlearn can't be built here (it needs x86, cmake and a C++ compiler), so FFM candidates are passed over."
	touch $@

.venv/.torch: .venv/.installed
	$(INSTALL) --editable ".[torch]"
	touch $@

demo: setup
	$(BIN)/python -m harness.demo

# The tests start hundreds of processes, which would each compile the source where PYTHONDONTWRITEBYTECODE is set.
test: .venv/.torch
	$(BIN)/python -m compileall -q harness
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: setup
	$(BIN)/python -m docs.make_reference

# make bench [DATA=folder of real tables] [ONLY="judge day"]
bench: setup
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA)) $(ONLY)

# With a later plum-dispatch, AutoGluon's fastai networks fail.
.venv-autogluon/.installed:
	$(AUTOGLUON_PYTHON) -m venv .venv-autogluon
	.venv-autogluon/bin/pip install --quiet torch==2.13.0 "autogluon.tabular[lightgbm,xgboost,catboost,fastai]==1.6.3" \
		pyarrow plum-dispatch==2.10.1
	touch $@

bench-autogluon: setup .venv-autogluon/.installed
	$(BIN)/python -m benchmarks --data $(DATA) --autogluon .venv-autogluon/bin/python \
		autogluon autogluon.ten_minutes autogluon.others ensemble_selection
