"""Negative selection with complete detector sets.

A detector matches a string when their affinity is at least r. Detectors that match a self string are
dropped, and a string that any remaining detector matches is non-self. A set of l-bit strings is a boolean
array of length 2^l.
"""

from typing import NamedTuple

import numpy as np


class Repertoire(NamedTuple):
    detectors: np.ndarray
    non_self: np.ndarray
    holes: np.ndarray  # unseen strings that pass as self


def compute_hamming_affinity(a, b):
    """Return the number of positions at which `a` and `b` agree."""
    return sum(x == y for x, y in zip(a, b, strict=True))


def compute_contiguous_affinity(a, b):
    """Return the length of the longest run of positions at which `a` and `b` agree."""
    run = longest = 0
    for x, y in zip(a, b, strict=True):
        run = run + 1 if x == y else 0
        longest = max(longest, run)
    return longest


def convert_to_indices(X):
    """Return each row of bits in `X` as an index into a set."""
    return X.astype(int) @ (1 << np.arange(X.shape[1])[::-1])


def find_matches(members, affinity, r):
    """Return the set of strings whose `affinity` with some string of `members` is at least `r`."""
    bit_count, universe = len(members).bit_length() - 1, np.arange(len(members))
    if affinity is compute_hamming_affinity:
        for _ in range(bit_count - r):
            members = members | np.any([members[universe ^ (1 << i)] for i in range(bit_count)], axis=0)
        return members
    windows = [(universe >> shift) & (2**r - 1) for shift in range(bit_count - r + 1)]
    return np.any([np.isin(window, window[members]) for window in windows], axis=0)


def generate_detectors(X, affinity, r):
    """Return the detectors that match no self string in `X`, the strings they cover, and the holes."""
    is_self = np.isin(np.arange(2 ** X.shape[1]), convert_to_indices(X))
    detectors = ~find_matches(is_self, affinity, r)
    non_self = find_matches(detectors, affinity, r)
    return Repertoire(detectors, non_self, ~non_self & ~is_self)
