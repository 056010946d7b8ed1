# make env builds .venv: Detectron2 and PyTorch from conda-forge, the rest from pip.
VARIANT ?= cpu
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)) $(MAMBA_EXE) $(CONDA_EXE))
ENVIRONMENT := $(if $(filter cuda,$(VARIANT)),environment-cuda.yml,environment.yml)
BIN := .venv/bin

.PHONY: demo env test lint

demo: env
	$(BIN)/fsod-aug demo

env: .venv/.installed

$(BIN)/python:
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda first: https://mamba.readthedocs.io"; exit 1; }
	$(CONDA) env create --yes --quiet --prefix "$(CURDIR)/.venv" --file $(ENVIRONMENT)

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --root-user-action=ignore --editable ".[dev]"
	touch $@

test: env
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
