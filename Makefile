PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint install

## Fit a model on digits, serve it, and replay held-out images. PORT=8000 by default.
demo: install
	@PYTHON=$(BIN)/python bash scripts/demo.sh

# Tests often wait for a server, so 3 processes suit 2 cores. Unreordered, the long fault tests don't come last.
test: lint
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --editable '.[train,postgres,heic,dev]'
	touch $@
