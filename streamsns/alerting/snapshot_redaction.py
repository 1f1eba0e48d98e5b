"""Removes credentials from the field names and value labels of a snapshot."""

import numpy as np

from ..features.vocabulary import LABEL_BYTES, LONG_LABEL_BYTES
from ..records.secrets.fingerprints import PLACEHOLDER
from ..snapshots.container import Arrays
from .reason_format import ReasonFormatter

# Prefixes of stored column names.
_NAMES, _VALUES, _LONG_LABELS = (
    "encoder.fields.names.",
    "encoder.vocabulary.values.",
    "encoder.vocabulary.long_labels.",
)
_MAX_SAFE_WORD_BYTES = 14  # No credential is a plain word this short.
_IS_WORD_BYTE = np.array([chr(byte).isalnum() or chr(byte) in "\0._-" for byte in range(128)] + [False] * 128)


def erase_secrets(arrays: Arrays, formatter: ReasonFormatter) -> None:
    """Replace the text columns of `arrays` with copies in which credentials are masked or zeroed."""
    field_names = _mask_field_names(arrays, formatter)
    value_keys, value_fields = arrays[_VALUES + "key"], arrays[_VALUES + "field"]
    is_long = np.isin(value_keys, arrays[_LONG_LABELS + "key"])
    field_of_long_value = dict(zip(value_keys[is_long], value_fields[is_long], strict=True))
    for prefix, label_bytes, field_keys in (
        (_VALUES, LABEL_BYTES, value_fields),
        (
            _LONG_LABELS,
            LONG_LABEL_BYTES,
            [field_of_long_value.get(key) for key in arrays[_LONG_LABELS + "key"]],
        ),
    ):
        labels = arrays[prefix + "label"] = arrays[prefix + "label"].copy()
        is_safe = (arrays[prefix + "length"] <= _MAX_SAFE_WORD_BYTES) & _IS_WORD_BYTE[labels].all(axis=1)
        rows = np.flatnonzero(~is_safe)
        for row, text in zip(
            rows.tolist(), labels[rows].view(f"S{label_bytes}").ravel().tolist(), strict=True
        ):
            is_truncated = arrays[prefix + "length"][row] > label_bytes
            if formatter.is_secret(field_names.get(field_keys[row], "?"), text, is_truncated):
                labels[row] = 0


def _mask_field_names(arrays: Arrays, formatter: ReasonFormatter) -> dict[object, str]:
    """Mask the credentials that occur as field names, and return each masked name by its field's key."""
    texts = arrays[_NAMES + "text"] = arrays[_NAMES + "text"].copy()
    lengths = arrays[_NAMES + "length"] = arrays[_NAMES + "length"].copy()
    names = [formatter.decode_name(bytes(text[:length])) for text, length in zip(texts, lengths, strict=True)]
    for row, name in enumerate(names):
        if PLACEHOLDER.search(name):
            text = name.encode()[: texts.shape[1] - 1]
            texts[row], lengths[row] = list(text.ljust(texts.shape[1], b"\0")), len(text)
    return dict(zip(arrays[_NAMES + "key"], names, strict=True))
