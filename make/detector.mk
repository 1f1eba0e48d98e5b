SHIFTS ?= 1 2 3

.PHONY: scale seeds

scale: .venv/.test
	$(BIN)/pytest tests/detector/scale_check.py

# Run the detector's tests once for each of SHIFTS, with different random data each time.
seeds: .venv/.test
	status=0; for seed_shift in $(SHIFTS); do \
		echo "SEED_SHIFT=$$seed_shift"; \
		SEED_SHIFT=$$seed_shift $(BIN)/pytest --numprocesses 2 --dist loadfile tests/detector || status=1; \
	done; exit $$status
