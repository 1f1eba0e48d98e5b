"""State schemas: annotated classes that mypy checks, and that kernels receive as structured records.

    class Counter(KeyedRow):
        count: NonNegativeFloat
        recent: Annotated[FloatArray, float_array(8)]

An annotation also gives the range of values that a snapshot may hold for the attribute. Aliases are
assignments here, not `type` statements, because `get_attributes` inspects them at run time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import (
    Annotated,
    NamedTuple,
    Protocol,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
ByteArray = NDArray[np.uint8]
RecordArray = NDArray[np.void]
CACHE_LINE_BYTES = 64  # also the size of eight floats


class Column(NamedTuple):
    """The element type, shape and valid range of one attribute."""

    element_type: str | type[State]
    shape: tuple[int, ...] = ()
    min_value: float = -math.inf
    max_value: float = math.inf
    is_nullable: bool = False
    is_saved: bool = True
    is_tiled: bool = False


def float_array(*shape: int, element_type: str = "f8") -> Column:
    return Column(element_type, shape)


def non_negative_array(*shape: int, element_type: str = "f8") -> Column:
    return Column(element_type, shape, min_value=0)


def int_array(*shape: int) -> Column:
    return Column("i8", shape)


def byte_array(*shape: int) -> Column:
    return Column("u1", shape)


def bounded_index(end: int, *shape: int) -> Column:
    """Return the annotation of an integer in [0, end), which kernels may use as an unchecked index."""
    return Column("u1" if end <= 256 else "i4", shape, min_value=0, max_value=end - 1)


def array_of(element_type: type[State], length: int) -> Column:
    return Column(element_type, (length,))


def transient(element_type: type[State]) -> Column:
    """Return the annotation of a nested state that snapshots leave out."""
    return Column(element_type, is_saved=False)


Float64 = Annotated[float, float_array()]
Float32 = Annotated[float, float_array(element_type="f4")]
NonNegativeFloat = Annotated[float, non_negative_array()]
NonNegativeFloat32 = Annotated[float, non_negative_array(element_type="f4")]
NullableFloat = Annotated[float, Column("f8", is_nullable=True)]
NonNegativeInt = Annotated[int, Column("i8", min_value=0, max_value=2**62)]
HashKey = Annotated[int, int_array()]
Int64 = HashKey
Bool = Annotated[bool, Column("?")]
TransientInt = Annotated[int, Column("i8", is_saved=False)]


class State:
    """The base class of state records. Every attribute starts as zero."""


class FixedLayoutState(State):
    """A record whose bytes are a stored format, so its attributes are laid out in declaration order."""


class KeyedRow(State):
    """A row of a table that is looked up by key."""

    key: HashKey
    last_used: NonNegativeInt  # event index; a full table evicts its least recently used rows


class TableStorage(State):
    """The allocation and hash index of a table, independent of its row type."""

    address: TransientInt  # the first cache line boundary in `allocation`
    allocation: TransientInt
    rows_per_tile: TransientInt  # LANE_COUNT in a tiled table, otherwise 1
    size: TransientInt
    capacity: TransientInt
    row_bytes: TransientInt
    max_rows: TransientInt
    index_address: TransientInt
    bucket_count: TransientInt


class Array[Row: State](Protocol):
    """A contiguous array of records. An unsigned index skips numba's check for negative indices."""

    def __getitem__(self, index: int | np.integer, /) -> Row: ...


class Table[Row: State]:
    """A growable table, annotated with its maximum row count: `Annotated[Table[Counter], 1000]`."""

    rows: TableStorage


class TiledTable[Row: State]:
    """A table without keys, stored as tiles of eight rows (AoSoA). See `tiles.py`."""

    rows: TableStorage


class Attribute(NamedTuple):
    """One attribute of a state class. `max_rows` is 0 unless the attribute is a table."""

    name: str
    column: Column
    max_rows: int = 0


ROW_DTYPES: dict[str, np.dtype[np.void]] = {}  # keyed by the name of a table's marker field


def _parse_attributes(state_class: type[State]) -> Sequence[Attribute]:
    attributes = []
    for name, hint in get_type_hints(state_class, include_extras=True).items():
        if get_origin(hint) is not Annotated:
            attributes.append(Attribute(name, Column(hint)))
            continue
        base, metadata = get_args(hint)
        if get_origin(base) in (Table, TiledTable):
            attributes.append(
                Attribute(name, Column(get_args(base)[0], is_tiled=get_origin(base) is TiledTable), metadata)
            )
        else:
            attributes.append(Attribute(name, metadata))
    return attributes


get_attributes = cast(Callable[[type[State]], Sequence[Attribute]], functools.cache(_parse_attributes))


def _is_cache_line_multiple(attribute: Attribute) -> bool:
    column = attribute.column
    if isinstance(column.element_type, str):
        return (
            bool(column.shape)
            and np.dtype((column.element_type, column.shape)).itemsize % CACHE_LINE_BYTES == 0
        )
    return not attribute.max_rows and any(map(_is_cache_line_multiple, get_attributes(column.element_type)))


def _build_dtype(state_class: type[State]) -> np.dtype[np.void]:
    """Return the structured dtype of `state_class`.

    Arrays whose size is a multiple of a cache line come last and are aligned to one, so that no vector load
    crosses a line boundary.
    """
    members: dict[str, tuple[np.dtype[np.void], int]] = {}
    end, alignment = 0, 1
    aligned_names = (
        []
        if issubclass(state_class, FixedLayoutState)
        else [p.name for p in get_attributes(state_class) if _is_cache_line_multiple(p)]
    )
    for name, column, max_rows in sorted(
        get_attributes(state_class), key=lambda attribute: attribute.name in aligned_names
    ):
        element_dtype = (
            column.element_type if isinstance(column.element_type, str) else get_dtype(column.element_type)
        )
        if max_rows and not isinstance(column.element_type, str):
            marker = f"of_{column.element_type.__module__}.{column.element_type.__name__}".replace(".", "_")
            ROW_DTYPES[marker] = get_dtype(column.element_type)
            element_dtype = np.dtype([("rows", get_dtype(TableStorage)), (marker, "i8")], align=True)
        member = np.dtype((element_dtype, column.shape))
        member_alignment = CACHE_LINE_BYTES if name in aligned_names else member.alignment
        members[name] = member, -(-end // member_alignment) * member_alignment
        end, alignment = members[name][1] + member.itemsize, max(alignment, member_alignment)
    formats, offsets = zip(*members.values(), strict=True)
    size = -(-end // alignment) * alignment
    return np.dtype({"names": list(members), "formats": formats, "offsets": offsets, "itemsize": size}, True)


get_dtype = cast(Callable[[type[State]], np.dtype[np.void]], functools.cache(_build_dtype))
