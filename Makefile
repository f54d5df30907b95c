# Each target sets up what it needs in .venv. Only Python 3.11 or later is required, and no API key.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint e2e bench

demo: .venv/all.installed
	$(BIN)/ctxbudget plan examples/request.json --budget examples/budget.json
	mkdir -p .cache/demo && cd .cache/demo && rm -f calls.jsonl && ../../$(BIN)/python ../../examples/agent.py
	$(BIN)/ctxbudget report .cache/demo/calls.jsonl --html .cache/demo/report.html

test: .venv/test.installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs micromamba, and downloads about 470 MB the first time.
e2e: .venv/test.installed
	tests/e2e/setup.sh .cache/llama $(BIN)/python
	CTXBUDGET_LLAMA=.cache/llama $(BIN)/pytest tests/e2e

bench: .venv/test.installed .venv/bench.installed .venv/fit.installed
	for name in speed caching scale accuracy; do $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
