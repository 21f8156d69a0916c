PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin

.PHONY: install demo test test-slow lint benchmark

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c $(CONSTRAINTS) -e ".[all,dev]"
	touch $@

# Transformers 4 lies beside the environment, for the test that it gives the same answers.
$(VENV)/transformers4: tests/transformers4.txt | $(VENV)/.installed
	rm -rf $@
	$(BIN)/python -m pip install --quiet --no-deps --target $@ -r $<

demo: install
	$(BIN)/python -m pipeline run swin_tiny_patch4_window7_224 --dataset samples --dry-run

test: install $(VENV)/transformers4
	$(BIN)/python -m pytest

test-slow: install
	$(BIN)/python -m pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python benchmarks/release.py $(PHOTOS)
