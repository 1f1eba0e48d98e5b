"""Conversion of format 1 vocabulary keys, which are the invertible `mix(name hash + type, value hash)`."""

import numpy as np
from numpy.typing import NDArray

from .deserializer import Field

UInt64Array = NDArray[np.uint64]

_MULTIPLIER = 0x9E3779B97F4A7C15
_MULTIPLIER_INVERSE = np.uint64(pow(_MULTIPLIER, -1, 2**64))  # modulo 2^64


def mix_hashes(state: UInt64Array, word: UInt64Array | np.uint64) -> UInt64Array:
    """Return the hash of `state` and `word`: XOR, then two rounds of multiplication and xorshift."""
    product = (state ^ word) * np.uint64(_MULTIPLIER)
    product = (product ^ product >> np.uint64(32)) * np.uint64(_MULTIPLIER)
    return np.asarray(product ^ product >> np.uint64(29))


def _invert_mix(state: UInt64Array, mixed: UInt64Array) -> UInt64Array:
    """Return the `word` for which `mix_hashes(state, word)` is `mixed`."""
    product = (mixed ^ mixed >> np.uint64(29) ^ mixed >> np.uint64(58)) * _MULTIPLIER_INVERSE
    return np.asarray((product ^ product >> np.uint64(32)) * _MULTIPLIER_INVERSE ^ state)


def combine_keys(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return `table.combine_keys` of each pair of the broadcast arrays `first` and `second`."""
    state = mix_hashes(first.astype(np.uint64), np.uint64(1))
    return mix_hashes(state, second.astype(np.uint64)).astype(np.int64)


def recover_second_keys(first: NDArray[np.int64], combined: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the `second` for which `combine_keys(first, second)` is `combined`."""
    state = mix_hashes(first.astype(np.uint64), np.uint64(1))
    return _invert_mix(state, combined.astype(np.uint64)).astype(np.int64)


def _compute_salts(field: Field) -> UInt64Array:
    """Return the name hash of `field` plus the value type, for each of `field.values`."""
    salts: UInt64Array = field.values["kind"].astype(np.uint64) + np.uint64(field.row["name_hash"])
    return salts


def recover_value_hashes(field: Field) -> UInt64Array:
    """Return the hash of each of `field.values`, by inverting `mix_hashes` on its stored key."""
    return _invert_mix(_compute_salts(field), field.values["key"].astype(np.uint64))


def compute_current_keys(field: Field) -> NDArray[np.int64]:
    """Return the current vocabulary key of each of `field.values`. It does not apply to a redacted value."""
    return combine_keys(_compute_salts(field).astype(np.int64), recover_value_hashes(field).astype(np.int64))
