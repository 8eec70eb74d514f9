PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
BIN := $(VENV)/bin
export ORT_DISABLE_TELEMETRY := 1
# The tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test suite browsers gpu-check lint install constraints

## Fit a model on digits, show what deferring saves, serve it, and fill the console.
demo: install
	@$(BIN)/python -m deferral demo --port $(PORT)

## Lint, types and the quick tests.
check: lint
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow'

test: lint suite

# Tests often wait for a server, so 4 processes suit 2 cores. Unreordered, the long fault tests don't come last.
suite: install
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

## The pages' main paths in Firefox and WebKit. docs/explanation/architecture.md lists the programs that it needs.
browsers: install
	$(BIN)/python -m pip install --quiet 'selenium>=4.27'
	$(BIN)/pytest tests/service/console/other_browsers.py

## Fit, serve and time small models on CUDA, and write gpu-check.md. FLAGS='--device cpu --size tiny' needs no GPU.
gpu-check: install
	$(BIN)/python -m benchmarks.gpu $(FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

## Pin the images to the versions that are installed here.
constraints: install
	$(BIN)/python -m tests.deploy.constraints

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --editable '.[train,postgres,heic,traces,dev]'
	touch $@
