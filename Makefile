PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs bench clean

demo: $(VENV)/.core
	$(BIN)/gymreel demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" .ci/types

# The API reference, from the docstrings.
docs: $(VENV)/.dev
	$(BIN)/pdoc --docformat google --no-show-source --output-directory build/api gymreel
	@echo "Open build/api/index.html"

# The rivals are large and pin older libraries, so they get an environment of their own. lerobot needs Python 3.12.
# moviepy, which Gymnasium's RecordVideo uses, pins an older Pillow than lerobot allows; the extra lists what it needs.
bench:
	$(MAKE) VENV=.venv-bench .venv-bench/.bench
	.venv-bench/bin/python -m pip install --quiet --no-deps moviepy
	.venv-bench/bin/python -m benchmarks

clean:
	rm -rf .venv .venv-* build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
