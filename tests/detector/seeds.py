"""The source of every seed in the detector's tests.

A nonzero `SEED_SHIFT` environment variable gives each test different random data. `make seeds` runs several.
"""

import os

import numpy as np

# The stride exceeds every seed that the tests use, so that two shifts share no data.
SEED_OFFSET = 1000 * int(os.environ.get("SEED_SHIFT", "0"))


def shift_seed(seed=0):
    """Return `seed` + `SEED_OFFSET`."""
    return seed + SEED_OFFSET


def pin_seed(seed):
    """Return the value that `shift_seed` maps to `seed`, for data that must not depend on `SEED_SHIFT`."""
    return seed - SEED_OFFSET


def make_rng(seed=0):
    """Return a NumPy generator that is seeded with `shift_seed(seed)`."""
    return np.random.default_rng(shift_seed(seed))
