# Each target sets up what it needs in .venv. Only Python 3.11 or later is required, and no API key.
PYTHON ?= python3
BIN := .venv/bin
# Many tests start Python anew, which takes several times as long with no cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint node agents recipes e2e bench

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
	$(BIN)/lint-imports --no-cache

# Needs Node 20 or later. After it, `make test` also runs Node's SDKs through the proxy.
node:
	cd tests/node && npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts

# Real command-line agents, which need Node 22 and so get it with micromamba.
agents:
	[ -x .cache/node/bin/npm ] || micromamba create -q -y -p .cache/node -c conda-forge nodejs=22
	cd tests/agents && PATH="$(CURDIR)/.cache/node/bin:$$PATH" npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts

# Frameworks that go through the proxy. They pin SDKs of their own, so they get their own environment.
recipes: .venv/dev.installed
	$(BIN)/uv venv -q --clear --python $(BIN)/python .cache/recipes
	$(BIN)/uv pip install -q --python .cache/recipes llama-index-llms-openai dspy instructor google-adk

# Needs micromamba, and downloads about 470 MB the first time.
e2e: .venv/test.installed
	tests/e2e/setup.sh .cache/llama $(BIN)/python
	CTXBUDGET_LLAMA=.cache/llama $(BIN)/pytest tests/e2e

bench: .venv/test.installed .venv/bench.installed .venv/fit.installed
	for name in speed proxy caps caching keeping switches scale accuracy; do $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
