PYTHON ?= python3
VENV := .venv
PIP := $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo test lint format install pins

demo: $(VENV)/.installed ## Package a real model, serve it, and ask it some questions.
	sh examples/huggingface/demo.sh

test: lint ## Everything that CI checks.
	$(VENV)/bin/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.developed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

format: $(VENV)/.developed
	$(VENV)/bin/ruff check --fix-only
	$(VENV)/bin/ruff format

install: $(VENV)/.installed

pins: ## Record the versions in .venv as the tested set.
	{ echo "# The tested versions, for make's own environment. Written by \`make pins\`."; \
	  $(VENV)/bin/python -m pip list --format freeze --exclude mserve; } > constraints.txt

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/bin/python
	@echo "Installing mserve into $(VENV). The first time, torch makes this take a few minutes."
	$(PIP) pip
	$(PIP) --editable .
	touch $@

$(VENV)/.developed: $(VENV)/.installed
	$(PIP) --editable ".[all]" --group dev
	touch $@
