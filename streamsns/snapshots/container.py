"""The snapshot container: a JSON header and plain arrays, compressed and checksummed."""

import hashlib
import json
import math
import struct
from collections.abc import Mapping
from compression import zstd

import numpy as np

Arrays = dict[str, np.ndarray]
Values = dict[str, object]  # JSON values

VERSION = 3
_MAGIC = b"SSNS"
_PREFIX = struct.Struct("<4sH32s")  # magic, version, SHA-256 of all that follows
_HEADER_SIZE = struct.Struct("<I")
_MAX_BYTES = 1 << 31


def pack_snapshot(header: Mapping[str, object], arrays: Arrays) -> bytes:
    """Return a snapshot of `header` and `arrays`. Equal contents give equal bytes."""
    layout = [(name, np.lib.format.dtype_to_descr(a.dtype), a.shape) for name, a in arrays.items()]
    text = json.dumps({"header": header, "arrays": layout}, sort_keys=True).encode()
    parts = [_HEADER_SIZE.pack(len(text)), text, *(array.tobytes() for array in arrays.values())]
    body = zstd.compress(b"".join(parts), 1)
    return _PREFIX.pack(_MAGIC, VERSION, hashlib.sha256(body).digest()) + body


def unpack_snapshot(data: bytes) -> tuple[Values, Arrays]:
    """Return the header, with its `format` added, and the arrays. Raise ValueError if `data` is invalid."""
    if len(data) < _PREFIX.size or data[: len(_MAGIC)] != _MAGIC:
        raise ValueError("this is not a streamsns snapshot")
    _, version, digest = _PREFIX.unpack_from(data)
    if not 1 <= version <= VERSION:
        raise ValueError(
            f"the snapshot has format version {version} and this release reads 1 to {VERSION}: "
            "it is damaged, or a newer streamsns wrote it"
        )
    body = data[_PREFIX.size :]
    if hashlib.sha256(body).digest() != digest:
        raise ValueError("the snapshot is damaged: its checksum does not match")
    try:
        header, arrays = _decode_body(body)
        return header | {"format": version}, arrays
    except (zstd.ZstdError, struct.error, LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"the snapshot is damaged: {error}") from error


def _decode_body(body: bytes) -> tuple[Values, Arrays]:
    decompressed_size = zstd.get_frame_info(body).decompressed_size
    if decompressed_size is None or decompressed_size > _MAX_BYTES:
        raise ValueError(f"its zstd frame must declare a size of at most {_MAX_BYTES} bytes")
    payload = zstd.ZstdDecompressor().decompress(body)
    offset = _HEADER_SIZE.size + _HEADER_SIZE.unpack_from(payload)[0]
    contents = json.loads(payload[_HEADER_SIZE.size : offset])
    arrays = {}
    for name, description, shape in contents["arrays"]:
        # frombuffer rejects object arrays, so no snapshot can hold code.
        dtype = np.lib.format.descr_to_dtype(description)
        array = np.frombuffer(payload, dtype, math.prod(shape), offset)
        arrays[name] = array.reshape(shape).copy()
        offset += array.nbytes
    return dict(contents["header"]), arrays
