.PHONY: test-lowest

LOWEST := .cache/lowest

# The tests again, with each dependency at the lowest version that pyproject.toml allows.
test-lowest: kafka-broker
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -nE '/^requires/d; s/.*"([a-z0-9-]+)(\[[a-z,]+\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml >$(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check --only-binary :all: \
		--constraint $(LOWEST)/constraints.txt --editable ".[test]"
	NUMBA_CACHE_DIR=$(LOWEST)/kernels $(LOWEST)/bin/pytest $(ONLY)
