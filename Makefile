# Each target installs what it needs. The machine needs only Python 3.11+ and Java 17+.
PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/.installed
DEV := .venv/.installed-dev

.PHONY: demo test test-e2e lint bench bench-quick bench-scale dist

demo: $(ENV)
	$(BIN)/conformal-spark demo

test: $(DEV)
	$(BIN)/pytest -q

test-e2e: $(DEV) dist .venv-airflow/.installed .venv-spark35/.installed .venv-client/.installed
	$(BIN)/pytest -q -m e2e

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(DEV)
	$(BIN)/python -m benchmarks $(CASES)

bench-quick: $(DEV)
	$(BIN)/python -m benchmarks --quick

bench-scale: $(DEV)
	$(BIN)/python -m benchmarks.scale $(CASES)

dist: dist/conformal_spark.zip dist/environment.tar.gz

$(ENV): pyproject.toml requirements/pins.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c requirements/pins.txt -e '.[spark]'
	touch $@

$(DEV): $(ENV) requirements/dev.txt
	$(BIN)/pip install -q -c requirements/pins.txt -r requirements/dev.txt
	touch $@

.venv-%/.installed: requirements/%.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install -q --no-compile -r $<
	touch $@

# --py-files needs the ending .zip, and a pure Python wheel is a zip of the package.
dist/conformal_spark.zip: $(ENV) $(shell find conformal_spark -type f -not -name '*.pyc')
	rm -rf build dist/*.whl
	$(BIN)/pip wheel -q --no-deps -w dist .
	cp dist/*.whl $@

# The dependencies, without PySpark, for clusters that lack them. The code travels in the zip.
dist/environment.tar.gz: pyproject.toml requirements/pins.txt | $(DEV) dist/conformal_spark.zip
	$(PYTHON) -m venv --clear .venv-packed
	.venv-packed/bin/pip install -q -c requirements/pins.txt dist/*.whl
	.venv-packed/bin/pip uninstall -q -y conformal-spark
	$(BIN)/venv-pack -q -f --compress-level 1 -p .venv-packed -o $@
