PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-slow test-cluster lint bench

install: $(VENV)/installed-test

$(VENV)/installed-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[$*]'
	$(BIN)/python -m compileall -q faviconcrawl
	touch $@

demo: install
	$(BIN)/python -m tests.demo output/demo

test: install
	$(BIN)/pytest --numprocesses 4 --dist worksteal tests/unit tests/integration

test-slow: install
	$(BIN)/pytest --numprocesses 4 --dist worksteal tests/slow

test-cluster: $(VENV)/installed-test-cluster
	$(BIN)/pytest --numprocesses 2 tests/slow/cluster/test_*.py

lint: install $(VENV)/installed-lint $(VENV)/installed-cluster
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For example: make bench BENCH='--sites 2000 --peer "mine=my-crawler {seeds} {output}"'
bench: install
	$(BIN)/python -m bench compare $(BENCH)
