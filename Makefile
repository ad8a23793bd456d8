PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder

.PHONY: setup test quick demo bench gpu

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[demo,dev,heic,ray]"
	touch $@

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports
	$(PYTEST)

quick: setup
	$(BIN)/ruff check .
	$(PYTEST) -m "not slow"

demo: setup
	$(BIN)/archloom demo

bench: setup
	$(BIN)/python -m benchmarks depthwise
	$(BIN)/python -m benchmarks train
	$(BIN)/python -m benchmarks gdas
	$(BIN)/python -m benchmarks mixpath
	$(BIN)/python -m benchmarks graphs
	$(BIN)/python -m benchmarks sweep

gpu: setup
	$(BIN)/python -c "from archloom.backends.choosing import choose_device; choose_device('cuda')"
	$(BIN)/pytest -m gpu
	for name in train gdas mixpath sweep; do $(BIN)/python -m benchmarks $$name --device cuda || exit; done
