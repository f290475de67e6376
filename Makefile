PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints-dev.txt --editable
# Two workers with a thread each; more threads only compete for the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-slow lint format typecheck docs pictures install-check bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp per extra, so that each target installs only what it needs.
.PRECIOUS: $(VENV)/installed-%
$(VENV)/installed-%: pyproject.toml constraints-dev.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@

demo: $(VENV)/installed-plot
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

format: $(VENV)/installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

typecheck: $(VENV)/installed-dev
	$(BIN)/mypy

docs: $(VENV)/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build

pictures: $(VENV)/installed-dev
	$(BIN)/python docs/save_pictures.py

# The README's examples, run outside the checkout from a wheel and from a git install.
install-check: $(VENV)/installed-dev
	bash .ci/install-check $(abspath $(BIN))/python

bench: $(VENV)/installed-bench
	$(BIN)/python benchmarks/speed.py
