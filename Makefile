PYTHON ?= python3
BIN := .venv/bin
# The installer has its own environment, so that .venv holds just what the lock file lists.
TOOLS := .venv/tools/bin
SERVICES := .venv/services
SERVING ?= .venv-serving
UV := $(TOOLS)/uv
# Left to itself, xdist would start the files with few tests last, and those take longest.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: setup setup-gpu setup-serving demo test services test-slow lint lock schema

setup: .venv/installed

setup-gpu: setup
	$(UV) pip install --quiet --python $(BIN)/python --constraint requirements.lock "tensorflow[and-cuda]"

setup-serving: | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(SERVING)
	$(UV) pip sync --quiet --python $(SERVING) --compile-bytecode requirements-serving.lock
	HEADRACE_PORTABLE_WHEEL=1 $(UV) pip install --quiet --python $(SERVING) --compile-bytecode --no-deps .

$(UV):
	$(PYTHON) tools/bootstrap.py .venv

.venv/installed: requirements.lock pyproject.toml | $(UV)
	@/sbin/ldconfig -p | grep -q libgomp || echo "LightGBM needs OpenMP: apt-get install libgomp1"
	@echo "Installing TFX and TensorFlow into .venv. This takes a few minutes."
	$(TOOLS)/python tools/host_requirements.py requirements.lock > .venv/requirements.txt
	$(UV) pip sync --quiet --python $(BIN)/python --compile-bytecode .venv/requirements.txt
	HEADRACE_PORTABLE_WHEEL=1 $(UV) pip install --quiet --python $(BIN)/python --no-deps --editable .
	$(BIN)/python -m compileall -q headrace headrace_common pipeline trainer_module
	touch $@

demo: setup
	mkdir -p runs/demo
	cd runs/demo && (test -f taxi.yaml || ../../$(BIN)/headrace init --example taxi)
	$(BIN)/headrace run runs/demo/taxi.yaml

test: setup
	$(PYTEST) -m "not slow"

# Real programs on loopback. Each Python one has its own environment, as it would in use.
services: setup $(SERVICES)/car/installed $(SERVICES)/airflow/bin/airflow $(SERVICES)/gcs/installed $(SERVICES)/mlflow/bin/mlflow \
		$(SERVICES)/seaweedfs/bin/weed
	ls /usr/lib/postgresql/*/bin/initdb >/dev/null || tools/apt-install postgresql
	command -v mariadb-install-db >/dev/null || tools/apt-install mariadb-server

$(SERVICES)/airflow/bin/airflow: | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(SERVICES)/airflow
	$(UV) pip install --quiet --python $(SERVICES)/airflow --compile-bytecode "apache-airflow[postgres]~=3.3.2"

# The TFLite runtime that Donkey Cars have. Its last wheel is for Python 3.11.
$(SERVICES)/car/installed: | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(SERVICES)/car
	$(UV) pip install --quiet --python $(SERVICES)/car "tflite-runtime==2.14.0; python_version < '3.12'" "numpy<2; python_version < '3.12'"
	touch $@

$(SERVICES)/gcs/installed: | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(SERVICES)/gcs
	$(UV) pip install --quiet --python $(SERVICES)/gcs gcp-storage-emulator "setuptools<80"
	touch $@

# The server without its web pages, which are most of the package `mlflow`.
$(SERVICES)/mlflow/bin/mlflow: | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(SERVICES)/mlflow
	$(UV) pip install --quiet --python $(SERVICES)/mlflow "mlflow-skinny~=3.19.0" \
		aiohttp alembic cryptography flask flask-cors pandas sqlalchemy

$(SERVICES)/seaweedfs/bin/weed: | $(UV)
	if command -v micromamba; then micromamba create -q -y -p $(CURDIR)/$(SERVICES)/seaweedfs -c conda-forge seaweedfs; \
	else echo "micromamba is not installed, so the tests on S3 will be skipped."; fi

test-slow: services
	$(PYTEST) -m slow -rs

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --extra dask --extra dev --extra geo --extra vertex \
		--extra tflite --extra onnx --extra mlflow --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock
	$(BIN)/python -m pipeline.exports.requirements requirements.lock > requirements-serving.lock

schema: setup
	$(BIN)/python -m pipeline.workspace.config.json_schema > schema/config.schema.json
