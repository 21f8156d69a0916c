# Without the project's version, the default Python serves. On 3.15 that leaves out ONNX Runtime, Ray and Keras.
PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
TIMM ?= $(VENV)/timm-scripts
BIN := $(VENV)/bin
PIP_INSTALL ?= $(BIN)/python -m pip install

.PHONY: install configs demo test test-slow sweep lint benchmark benchmark-gpu

install: $(VENV)/.installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(PIP_INSTALL) --quiet --only-binary :all: -c $(CONSTRAINTS) -e ".[all,dev]"
	touch $@

# Transformers 4 lies beside the environment, for the test that it gives the same answers.
$(VENV)/transformers4: tests/transformers4.txt | $(VENV)/.installed
	rm -rf $@
	$(PIP_INSTALL) --quiet --no-deps --target $@ -r $<

# These files follow from pipeline/recipe/settings.py and the names of the targets.
configs: install
	$(BIN)/python -c "from pathlib import Path; from pipeline.recipe import schema; \
		[Path('configs', name).write_text(text) for name, text in schema.generated_files().items()]"

demo: install
	$(BIN)/python -m pipeline run swin_tiny_patch4_window7_224 --dataset samples --dry-run

test: install $(VENV)/transformers4
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(TESTS)

test-slow: install $(VENV)/transformers4
	$(BIN)/python -m pytest -m slow

sweep: install
	PYTHONPATH=. $(BIN)/python benchmarks/sweep.py transformers timm

# actionlint and shellcheck are no Python packages. Where they are not on the PATH, micromamba installs them.
LINTERS := $(if $(shell command -v actionlint),,$(VENV)/linters)
$(VENV)/linters: | $(VENV)/.installed
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge actionlint=1.7.12 shellcheck

lint: install $(LINTERS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(abspath $(VENV))/linters/bin:$$PATH" actionlint
	$(BIN)/zizmor --offline --quiet .github

benchmark: install
	$(BIN)/python benchmarks/architectures.py $(PHOTOS)
	$(BIN)/python benchmarks/evaluation.py $(PHOTOS) --tenfold
	$(BIN)/python benchmarks/tables.py $(PHOTOS) --model resnet18.a1_in1k
	PYTHONPATH=. $(BIN)/python benchmarks/int8.py $(PHOTOS)
	$(BIN)/python benchmarks/photo_commands.py $(PHOTOS)
	$(BIN)/python benchmarks/release.py $(PHOTOS)
	PYTHONPATH=. $(BIN)/python benchmarks/push.py
	$(BIN)/python benchmarks/logs.py
	$(BIN)/python benchmarks/commands.py $(PHOTOS)

benchmark-gpu: install $(TIMM)/validate.py
	$(BIN)/python benchmarks/evaluation.py $(PHOTOS) --device cuda --validate $(TIMM)/validate.py \
		--model swin_base_patch4_window7_224 --count 50000

# timm's wheel lacks its scripts.
$(TIMM)/validate.py:
	git clone --depth 1 --branch v$$($(BIN)/python -c "import timm; print(timm.__version__)") \
		https://github.com/huggingface/pytorch-image-models $(TIMM)
