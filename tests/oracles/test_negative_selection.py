import numpy as np
import pytest

from .bernoulli_em import enumerate_strings
from .negative_selection import compute_contiguous_affinity, compute_hamming_affinity, generate_detectors


def test_affinities_count_matching_positions():
    assert compute_hamming_affinity("110100", "100101") == 4
    assert compute_contiguous_affinity("110100", "100101") == 3
    assert compute_hamming_affinity("01", "10") == compute_contiguous_affinity("01", "10") == 0


@pytest.mark.parametrize("affinity", [compute_hamming_affinity, compute_contiguous_affinity])
def test_detector_sets_match_brute_force(affinity):
    universe = enumerate_strings(6)
    affinities = np.array([[affinity(a, b) for b in universe.tolist()] for a in universe.tolist()])
    is_self = np.isin(np.arange(64), np.random.default_rng(0).choice(64, 9))
    holes = []
    for r in range(1, 7):
        repertoire = generate_detectors(universe[is_self], affinity, r)
        detectors = (affinities[is_self] < r).all(axis=0)
        assert (repertoire.detectors == detectors).all()
        assert (repertoire.non_self == (affinities[detectors] >= r).any(axis=0)).all()
        assert (repertoire.non_self.astype(int) + repertoire.holes + is_self == 1).all()
        holes.append(repertoire.holes.sum())
    assert holes == sorted(holes, reverse=True)
    assert holes[0] == 64 - is_self.sum()
    assert holes[-1] == 0
