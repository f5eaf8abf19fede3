PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS := .venv-peers
REQUIREMENTS := $(filter-out %peers.txt,$(wildcard requirements/*.txt))
# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test programs lint torture bench

demo: $(VENV)/.installed
	$(BIN)/headrace run examples/orders/orders.yaml
	$(BIN)/headrace preview examples/orders/shop.duckdb --table orders

test: $(VENV)/.developing programs
	$(BIN)/pytest -q -n 3 $(ARGS)

programs:
	$(PYTHON) tests/support/programs.py

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

torture: $(VENV)/.developing
	TORTURE=1 $(BIN)/pytest -q -n 3
	TORTURE_FUZZ=30 $(BIN)/pytest -q -n 3 tests/fuzz tests/mysql/test_wire.py
	TORTURE_ROUNDS=40 TORTURE_SEEDS=3 $(BIN)/pytest -q tests/replication/test_torture.py tests/mysql/test_generic.py
	TORTURE_FAULTS=1 $(BIN)/pytest -q -n 3 tests/faults
	TORTURE_RUNS=1000 $(BIN)/pytest -q -rP tests/runs/test_workers.py -k each_queued

bench: $(VENV)/.developing $(PEERS)/.installed
	$(BIN)/python -m benchmarks --peers $(PEERS)/bin/python $(ARGS)

$(VENV)/.installed: pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile -c requirements/dev.txt -e .
	touch $@

$(VENV)/.developing: $(VENV)/.installed $(REQUIREMENTS)
	$(BIN)/pip install -q --no-compile $(addprefix -r ,$(REQUIREMENTS))
	touch $@

$(PEERS)/.installed: $(wildcard requirements/*peers.txt)
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q $(addprefix -r ,$^)
	touch $@
