PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock

.PHONY: demo test lint peers bench lock

demo: .venv/installed
	@$(BIN)/chartrisk demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadscope

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The outside FHIR servers, validators and HL7 clients. Tests that need them skip without them.
peers:
	PYTHON=$(PYTHON) tests/peers/install.sh

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

# Needs uv. Add UPGRADE=--upgrade to move the pins.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --quiet $(UPGRADE) \
		--no-header --no-annotate --output-file requirements.lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "chartrisk needs Python 3.11 or later.")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/python
	@echo "Installing into .venv, which takes a minute or two."
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/python
	@echo "Installing into .venv with the test tools, which takes a minute or two."
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed
