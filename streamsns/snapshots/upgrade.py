"""Fills in the state that a later snapshot format has added, such as that of a new scorer."""

import numpy as np

from .container import Arrays

_SCORER_INDEXED_COLUMNS = tuple(f"scorer.skills.skills.{name}" for name in ("editions", "gains", "trials"))


def add_missing_columns(arrays: Arrays, untrained: Arrays) -> Arrays:
    """Return `arrays` with the columns that only `untrained` has, and with zeros for each new scorer ID."""
    arrays = untrained | arrays
    for name in _SCORER_INDEXED_COLUMNS:
        new_id_count = untrained[name].shape[1] - arrays[name].shape[1]
        arrays[name] = np.pad(arrays[name], ((0, 0), (0, new_id_count)))
    return arrays
