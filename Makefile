PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-engines lint wheel

demo: .venv/installed
	$(BIN)/funnel demo

test: .venv/installed-test
	$(BIN)/pytest -q -n 2

# Needs PostgreSQL's server programs, Java 17 and Chromium. The servers it starts are thrown away.
test-engines: .venv/installed-engines
	$(BIN)/pytest -q -m engines

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel must work alone: in an environment of its own, outside the checkout.
wheel:
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(PYTHON) -m venv "$$away/env"; "$$away/env/bin/pip" wheel --quiet --no-deps --wheel-dir "$$away" .; cd "$$away"; \
	env/bin/pip install --quiet --no-compile ./*.whl; env/bin/funnel demo > demo.log; test -s funnel-demo/list.csv

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --no-compile -e ".[$*]"
	touch $@
