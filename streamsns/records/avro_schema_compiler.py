"""Compiles an Avro schema to a program of instructions that transcodes its records to MessagePack."""

from collections.abc import Mapping, Sequence
from typing import cast

import msgspec

from .dates import DAY
from .msgpack import compute_header_size
from .rules import MAX_DEPTH

DONE, DECLINE, COPY, JUMP, BRANCH, BEGIN_COLLECTION, KEY, REPEAT = range(8)
LONG, FLOAT, DOUBLE, BOOLEAN, STRING, UUID, DATE, TIME = range(8, 16)

type Schema = str | list[Schema] | Mapping[str, object]
_PRIMITIVES = {
    "int": LONG,
    "long": LONG,
    "float": FLOAT,
    "double": DOUBLE,
    "boolean": BOOLEAN,
    "string": STRING,
}
# The operands of TIME are the microseconds per unit, and whether the time is in UTC.
_LOGICAL_TYPES = {
    ("string", "uuid"): (UUID,),
    ("int", "date"): (DATE, DAY),
    ("long", "timestamp-millis"): (TIME, 1000, True),
    ("long", "timestamp-micros"): (TIME, 1, True),
    ("long", "local-timestamp-millis"): (TIME, 1000, False),
    ("long", "local-timestamp-micros"): (TIME, 1, False),
}
_MAX_INSTRUCTIONS = 20_000  # Nested named types expand exponentially.
_encode_msgpack = msgspec.msgpack.encode


class AvroProgram:
    """A list of [opcode, operand, operand] instructions. An unsupported type compiles to DECLINE."""

    def __init__(self, schema: Schema, named_types: Mapping[str, Schema]) -> None:
        self.instructions: list[list[int]] = []
        self.constants = bytearray()
        self.constant_bytes = 0
        """The maximum number of constant bytes in a record whose collections have one item each."""
        self._named_types = named_types
        self._compile_value(schema, ())
        self._emit_instruction(DONE)

    def _emit_instruction(self, opcode: int, first_operand: int = 0, second_operand: int = 0) -> list[int]:
        self.instructions.append([opcode, first_operand, second_operand])
        return self.instructions[-1]

    def _emit_constant(self, constant: bytes) -> None:
        self._emit_instruction(COPY, len(self.constants), len(constant))
        self.constants += constant
        self.constant_bytes += len(constant)

    def _compile_value(self, schema: Schema, ancestors: tuple[str, ...]) -> None:
        """Compile `schema`. `ancestors` has a record name, "array" or "map" for each enclosing level."""
        if isinstance(schema, list):
            return self._compile_branches(schema, ancestors)
        if isinstance(schema, str):
            schema = self._named_types.get(schema, {"type": schema})
        assert isinstance(schema, Mapping)
        type_name = str(schema["type"])
        if "logicalType" in schema:
            self._emit_instruction(*_LOGICAL_TYPES.get((type_name, str(schema["logicalType"])), (DECLINE,)))
        elif type_name in _PRIMITIVES:
            self._emit_instruction(_PRIMITIVES[type_name])
        elif type_name == "null":
            self._emit_constant(_encode_msgpack(None))
        elif type_name == "enum":
            self._compile_branches(list(map(_encode_msgpack, cast(list[str], schema["symbols"]))), ancestors)
        elif (
            len(ancestors) + 1 >= MAX_DEPTH
            or len(self.instructions) > _MAX_INSTRUCTIONS
            or (type_name != "array" and ancestors[1:] == ("array",))  # Such a list may be a batch of events.
        ):
            self._emit_instruction(DECLINE)
        elif type_name == "record" and schema["name"] not in ancestors:
            self._compile_record(
                cast(list[dict[str, Schema]], schema["fields"]), (*ancestors, str(schema["name"]))
            )
        elif type_name == "array" or (type_name == "map" and "map" not in ancestors):
            self._compile_collection(
                cast(Schema, schema["items" if type_name == "array" else "values"]), (*ancestors, type_name)
            )
        else:
            self._emit_instruction(DECLINE)

    def _compile_record(self, fields: list[dict[str, Schema]], ancestors: tuple[str, ...]) -> None:
        if len({str(field["name"]) for field in fields}) < len(fields):
            self._emit_instruction(DECLINE)
        self._emit_constant(
            _encode_msgpack(dict.fromkeys(range(len(fields))))[: compute_header_size(len(fields))]
        )
        for field in fields:
            self._emit_constant(_encode_msgpack(field["name"]))
            self._compile_value(field["type"], ancestors)

    def _compile_branches(self, branches: Sequence[Schema | bytes], ancestors: tuple[str, ...]) -> None:
        self._emit_instruction(BRANCH, len(branches))
        entries, exits = [self._emit_instruction(JUMP) for _ in branches], []
        initial_constant_bytes = max_constant_bytes = self.constant_bytes
        for entry, branch in zip(entries, branches, strict=True):
            entry[1], self.constant_bytes = len(self.instructions), initial_constant_bytes
            self._emit_constant(branch) if isinstance(branch, bytes) else self._compile_value(
                branch, ancestors
            )
            exits.append(self._emit_instruction(JUMP))
            max_constant_bytes = max(max_constant_bytes, self.constant_bytes)
        for exit_jump in exits:
            exit_jump[1] = len(self.instructions)
        self.constant_bytes = max_constant_bytes

    def _compile_collection(self, item_schema: Schema, ancestors: tuple[str, ...]) -> None:
        begin_instruction, start = (
            self._emit_instruction(BEGIN_COLLECTION, 0, ancestors[-1] == "map"),
            len(self.instructions),
        )
        if ancestors[-1] == "map":
            self._emit_instruction(KEY)
        self._compile_value(item_schema, ancestors)
        self._emit_instruction(REPEAT, start)
        begin_instruction[1] = len(self.instructions)
