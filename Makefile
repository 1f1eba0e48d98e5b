PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --only-binary :all: --constraint constraints.txt --editable

.PHONY: demo test lint chaos papers bench

demo: .venv/.product
	$(BIN)/streamsns demo

# The Kafka and deployment tests mostly wait, so there are more processes than the two cores of CI.
test: lint
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.test .venv/.bench kafka-broker
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks $(DATA) $(ONLY)

.venv/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/.test .venv/.bench: .venv/.%: .venv/.product
	$(INSTALL) ".[$*]"
	touch $@

include $(wildcard make/*.mk)
