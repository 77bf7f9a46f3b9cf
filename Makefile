PYTHON ?= python3
WORKERS ?= 2
VENV ?= .venv
STORE ?= seaweedfs
BIN := $(VENV)/bin
UV := .venv-tools/bin/uv
RUNNABLE := $(VENV)/.runnable
INSTALLED := $(VENV)/.installed

# Without cached bytecode each server process takes several times as long to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install run test test-quick test-cluster test-image soak fuzz lint bench screenshots lock

install: $(INSTALLED)

run: $(RUNNABLE)
	$(BIN)/lancegate serve --home .lancegate --demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile $(ARGS)

test-quick: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile @tests/quick.txt $(ARGS)

test-cluster: $(INSTALLED)
	TEST_STORE=$(STORE) $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --cluster $(ARGS)

test-image:
	$(PYTHON) .ci/check-image

soak: $(INSTALLED)
	SOAK_SECONDS=$${SOAK_SECONDS:-300} $(BIN)/python -m pytest tests/soak $(ARGS)

fuzz: $(INSTALLED)
	FUZZ=$${FUZZ:-10} $(BIN)/python -m pytest --timeout 0 tests/fuzz $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

screenshots: $(INSTALLED)
	$(BIN)/python -m docs.screenshots $(ARGS)

# uv.lock names the registry that it was resolved against, so only this export is committed.
lock: $(UV)
	$(UV) export --quiet --no-header --no-emit-project --all-extras --all-groups --output-file requirements.lock

$(UV):
	$(PYTHON) -m venv .venv-tools
	.venv-tools/bin/pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(VENV)

# The server, the demo's data and what `lancegate sync` needs, at the locked versions.
$(RUNNABLE): requirements.lock pyproject.toml | $(BIN)/python $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --constraints requirements.lock --editable ".[demo,documents,models]"
	touch $@

# Those, every optional driver, and the test and lint tools.
$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/python $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --require-hashes --requirements requirements.lock
	$(UV) pip install --quiet --python $(BIN)/python --no-deps --editable .
	touch $@
