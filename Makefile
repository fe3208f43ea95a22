PYTHON ?= python3
BIN := .venv/bin
# The installer has its own environment, so that .venv holds just what the lock file lists.
TOOLS := .venv/tools/bin
UV := $(TOOLS)/uv

.PHONY: setup setup-gpu demo test lint lock schema

setup: .venv/installed

setup-gpu: setup
	$(UV) pip install --quiet --python $(BIN)/python --constraint requirements.lock "tensorflow[and-cuda]"

$(UV):
	$(PYTHON) tools/bootstrap.py .venv

.venv/installed: requirements.lock pyproject.toml | $(UV)
	@echo "Installing TFX and TensorFlow into .venv. This takes a few minutes."
	$(TOOLS)/python tools/host_requirements.py requirements.lock > .venv/requirements.txt
	$(UV) pip sync --quiet --python $(BIN)/python --compile-bytecode .venv/requirements.txt
	HEADRACE_PORTABLE_WHEEL=1 $(UV) pip install --quiet --python $(BIN)/python --no-deps --editable .
	$(BIN)/python -m compileall -q pipeline trainer_module
	touch $@

demo: setup
	mkdir -p runs/demo
	cd runs/demo && (test -f taxi.yaml || ../../$(BIN)/headrace init --example taxi)
	$(BIN)/headrace run runs/demo/taxi.yaml

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --extra dev --extra pretrained --extra vertex --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock

schema: setup
	$(BIN)/python -m pipeline.config.json_schema > schema/config.schema.json
