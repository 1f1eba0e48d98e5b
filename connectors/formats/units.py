"""Quantities with a unit, such as 412.5 ms or 1.2 MB."""

import re
from decimal import Decimal

_MILLISECONDS = {
    name: Decimal(size)
    for size, names in {
        "1e-6": "ns",
        "1e-3": "us µs μs",
        "1": "ms msec",
        "1e3": "s sec secs second seconds",
        "6e4": "min mins minute minutes",
        "36e5": "h hr hour hours",
    }.items()
    for name in names.split()
}
_BYTES = {"B": Decimal(1), "bytes": Decimal(1), "kB": Decimal(1000)} | {
    f"{prefix}{suffix}": Decimal(base**power)
    for power, prefix in enumerate("KMGT", 1)
    for suffix, base in (("B", 1000), ("iB", 1024))
}
_UNIT_SIZES = _MILLISECONDS | _BYTES
_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
# 12B and 4h are often identifiers, so these two units require a preceding space.
_UNIT = "|".join(name for name in _UNIT_SIZES if name not in ("B", "h"))
_GO_DURATION = rf"(?:(\d{{1,9}})h)?(\d\d?)m({_NUMBER})s"
QUANTITY_PATTERN = rf"-?{_NUMBER}(?: ?(?:{_UNIT})| [Bh])|{_GO_DURATION}"

_QUANTITY = re.compile(rf"(-?{_NUMBER}) ?(\D+)|{_GO_DURATION}", re.ASCII)


def is_known_unit(unit: str) -> bool:
    return unit in _UNIT_SIZES


def get_conversion_factor(unit: str, target_unit: str) -> Decimal | None:
    """Return the multiplier from `unit` to `target_unit`, or None if their dimensions differ."""
    if unit == target_unit:
        return Decimal(1)
    for sizes in (_MILLISECONDS, _BYTES):
        if unit in sizes and target_unit in sizes:
            return sizes[unit] / sizes[target_unit]
    return None


def parse_quantity(text: str) -> float | None:
    """Return `text` as a duration in milliseconds or a size in bytes, or None if it is neither."""
    if not (match := _QUANTITY.fullmatch(text)):
        return None
    number, unit, hours, minutes, seconds = match.groups()
    if seconds:
        return float(1000 * (3600 * int(hours or 0) + 60 * int(minutes) + Decimal(seconds)))
    return float(Decimal(number) * _UNIT_SIZES[unit]) if unit in _UNIT_SIZES else None
