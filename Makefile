PYTHON ?= python3
BIN := .venv/bin
# `widemargin compile` follows, and shows its progress, which pip would hide.
INSTALL := WIDEMARGIN_CPUS=none $(BIN)/python -m pip install -q --disable-pip-version-check -e

.PHONY: demo test lint docs

demo: .venv/core
	$(BIN)/widemargin compile
	$(BIN)/widemargin demo

test: .venv/dev
	$(BIN)/widemargin compile
	$(BIN)/pytest -q -n 2

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Warnings are errors, so a broken link fails the build. docs/api holds generated pages.
docs: .venv/docs
	rm -rf docs/api docs/_build
	$(BIN)/sphinx-build -q -W docs docs/_build
	@echo "The manual is in docs/_build/index.html"

$(BIN)/python:
	@echo "Creating a virtual environment in .venv."
	@$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	@echo "Installing widemargin and its dependencies in .venv. This takes about a minute."
	@$(INSTALL) .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	@echo "Installing widemargin and the test tools in .venv. This takes a minute or two."
	@$(INSTALL) ".[dev]"
	@touch $@ .venv/core

.venv/docs: pyproject.toml | $(BIN)/python
	@echo "Installing widemargin and Sphinx in .venv. This takes about a minute."
	@$(INSTALL) ".[docs]"
	@touch $@ .venv/core
