PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python .venv --constraint constraints.txt

.PHONY: setup demo lint test

setup: .venv/installed

.venv/installed: .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --editable '.[dev,demo,bench]'
	$(INSTALL) --no-deps --python-version 3.11 dgl  # its last wheel, which runs on later Pythons too
	$(BIN)/python -m compileall -q sage
	touch $@

runs/demo-data/ratings.csv: | setup
	$(BIN)/python pipelines/demo_data.py runs/demo-data

demo: setup runs/demo-data/ratings.csv
	$(BIN)/sage run pipelines/demo.yaml
	@printf '\nFor a known user:\n'
	$(BIN)/sage recommend runs/demo --for 2 -k 5
	@printf '\nFor someone new who liked Toy Story, Aladdin and Finding Nemo:\n'
	$(BIN)/sage recommend runs/demo --history 1 --history 588 --history 6377 -k 5
	@printf '\nNear Star Wars:\n'
	$(BIN)/sage similar runs/demo 260 -k 5

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile
