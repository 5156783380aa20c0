PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
SERVING := .venv-serve/installed
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal

# Modules are compiled when first imported, so their bytecode must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint docs

demo: $(INSTALLED)
	$(BIN)/python cli.py build-ckg --dataset demo-shop --force
	$(BIN)/python cli.py train --dataset demo-shop --backbone kgin --dpao --out runs/demo --force
	$(BIN)/python cli.py recommend runs/demo --user alice -k 5

# The tests start their servers from an environment that has only requirements-serve.txt.
test: $(INSTALLED) $(SERVING)
	KGREC_SERVE_PYTHON="$(CURDIR)/.venv-serve/bin/python" $(PYTEST)

quick: $(INSTALLED)
	$(PYTEST) -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

# torch goes first, at the release that DGL is tested with here. Compiling every module to
# bytecode would double the time, and most are never imported.
$(INSTALLED): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile torch==2.13.0
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@

$(SERVING): requirements-serve.txt
	$(PYTHON) -m venv --clear .venv-serve
	.venv-serve/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@
