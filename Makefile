# Each target installs what it needs into .venv, at the versions of requirements.lock.
PYTHON ?= python3
WHEEL_PYTHON ?= $(PYTHON)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.lock

.PHONY: demo test test-slow test-extras test-wheel lint benchmark docs examples lock

demo: $(VENV)/core
	$(BIN)/voicespace demo

test: $(VENV)/dev
	$(BIN)/pytest -n 2 -m "not slow"
	@echo "Skipped: the slow tests, with long runs of commands, clusters, S3 and faults. Run make test-slow."

test-slow: $(VENV)/neural
	$(BIN)/pytest -n 2 -m slow

test-extras: $(VENV)/dev
	$(BIN)/pytest .ci/extras.py

test-wheel: $(BIN)/uv
	.ci/wheel $(BIN)/uv $(WHEEL_PYTHON)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/neural
	$(BIN)/python -m benchmarks $(ONLY)

docs: $(VENV)/dev
	$(BIN)/python docs/signatures.py
	$(BIN)/python docs/variables.py
	$(BIN)/python docs/commands.py

examples: $(VENV)/dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python docs/examples.py

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --group torch --output-file requirements.lock pyproject.toml

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/core: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable ".[align,dashboard,s3,script,slurm,speaker,vocoder]" --group dev
	touch $@

# pip installs torch, since it honours a machine's own setting for a CPU build, and uv does not.
$(VENV)/neural: $(VENV)/dev
	$(BIN)/pip install --quiet --constraint requirements.lock torch
	$(INSTALL) --editable ".[neural]" --group torch
	touch $@
