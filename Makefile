PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-engines test-long lint wheel

demo: .venv/installed
	$(BIN)/funnel demo

test: .venv/installed-test
	$(BIN)/pytest -q -n 2 --dist worksteal

# Needs PostgreSQL's server programs, Java 17 and Chromium. The servers it starts are thrown away.
test-engines: .venv/installed-engines
	$(BIN)/pytest -q -m "engines and not long"

test-long: .venv/installed-engines
	$(BIN)/pytest -q -m long

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel must work outside the checkout. In a new environment, that also shows that it needs no extra.
wheel: .venv/installed
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir "$$away" .; \
	$(BIN)/pip install --quiet --no-compile --no-deps --target "$$away" "$$away"/*.whl; \
	cd "$$away"; "$(CURDIR)/$(BIN)/python" -m funnel demo > demo.log; test -s funnel-demo/list.csv

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -e .
	touch $@

.venv/installed-checks: .venv/installed
	$(BIN)/pip install --quiet --no-compile -e ".[engines,lint]"
	touch $@ .venv/installed-test .venv/installed-engines .venv/installed-lint

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --no-compile -e ".[$*]"
	touch $@
