# Needs only make and Python 3.11 to 3.13. Choose another Python with `make PYTHON=python3.12`.
PYTHON ?= python3
VENV ?= .venv
SPEC ?= pipelines/digits.yaml
JOBS ?= 2
TESTS ?=
OLDEST := .venv-oldest
# The targets for the oldest versions set these two.
CONSTRAINTS :=
RUNTIME := .
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check $(CONSTRAINTS:%=--constraint %)

.PHONY: run test test-oldest pipelines-oldest lint docs install

run: $(VENV)/.runtime
	$(BIN)/tfpipe run "$(SPEC)"

test: install
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist worksteal $(TESTS)

# TensorFlow 2.19 has no wheel for Python 3.13, so these two need 3.11 or 3.12.
test-oldest:
	$(MAKE) test VENV=$(OLDEST) CONSTRAINTS=.ci/oldest.txt

pipelines-oldest:
	$(MAKE) $(OLDEST)/.runtime VENV=$(OLDEST) CONSTRAINTS=.ci/oldest.txt RUNTIME='".[onnx]" pytest'
	$(OLDEST)/bin/python -m pytest -p no:cacheprovider tests/test_pipelines.py \
		tests/backend/test_compat.py tests/backend/test_keras_catalog.py tests/backend/test_versions.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo --no-cache

docs: $(VENV)/.runtime
	$(BIN)/python -X utf8 -m tools.reference > docs/reference.md

install: $(VENV)/.development

# Each stamp is made last, so an install that was cut short is tried again.
$(VENV)/.runtime: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	$(INSTALL) --editable $(RUNTIME)
	$(BIN)/python -m compileall -q tfpipe
	@touch $@

$(VENV)/.development: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	$(INSTALL) --editable ".[all,dev]"
	$(BIN)/python -m compileall -q tfpipe
	@touch $@ $(VENV)/.runtime

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 13) else \
	"tfpipe needs Python 3.11 to 3.13. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
