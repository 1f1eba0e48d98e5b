"""Decodes Protobuf records with a schema that protoc compiles from the registry's text."""

import base64
import copy
import io
import pkgutil
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path

import fastavro
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError, Message

from ..formats.debezium import decode_decimal
from ..formats.times import format_epoch
from ..formats.values import Record, get_object, to_json_value

_Convert = Callable[..., object]
_MAIN_FILE = "streamsns-record.proto"
# A registry resolves these imports implicitly, so schemas do not list them as references.
_BUILT_IN_PACKAGES = ("google.protobuf", "google.type", "confluent_kafka.schema_registry.confluent")
# Confluent's Java client writes a map as an explicit entry message with this option, which protoc rejects.
# So protoc gets a nested marker message instead, and the option is set on its output.
_MAP_ENTRY_OPTION = re.compile(r"\boption\s+map_entry\s*=\s*true\s*;")
_MAP_ENTRY_MARKER = "StreamsnsMapEntry"


def create_protobuf_reader(text: str, references: dict[str, str]) -> Callable[[bytes], object]:
    """Return a function that decodes a body with the schema `text`. `references` maps imports to texts.

    If `text` declares no message and has one `import public`, message indexes refer to the imported file.
    """
    sources = references | {_MAIN_FILE: text}
    files = {file.name: file for file in _compile_schemas(sources).file}
    indexed_file = files[_MAIN_FILE]
    while not indexed_file.message_type and len(indexed_file.public_dependency) == 1:
        indexed_file = files[indexed_file.dependency[indexed_file.public_dependency[0]]]
    indexed_file = copy.deepcopy(indexed_file)
    is_text = not _parse_serialized_schema(sources.get(indexed_file.name, ""))

    pool = descriptor_pool.DescriptorPool()
    for file in files.values():
        _restore_map_entry_options(file.message_type)
        pool.Add(file)

    @cache
    def get_message_class(indexes: tuple[int, ...]) -> type[Message]:
        names = [indexed_file.package] if indexed_file.package else []
        messages = list(indexed_file.message_type)
        for index in indexes:
            names.append(messages[index].name)
            # Indexes count the messages that the schema declares, not those that protoc adds for map<K, V>.
            messages = [m for m in messages[index].nested_type if not (is_text and m.options.map_entry)]
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(names)))

    def read_message(body: bytes) -> object:
        # The message type's path in the schema: a count and that many indexes, as zigzag varints.
        stream = io.BytesIO(body)
        indexes = (
            tuple(_read_varint(stream) for _ in range(_read_varint(stream)))
            if body[0]
            else (stream.read(1)[0],)
        )
        return _convert_message(get_message_class(indexes).FromString(stream.read()))

    return read_message


def _restore_map_entry_options(messages: Iterable[DescriptorProto]) -> None:
    """Replace each `_MAP_ENTRY_MARKER` in `messages`, at any depth, with the option that it replaced."""
    for message in messages:
        if [nested.name for nested in message.nested_type] == [_MAP_ENTRY_MARKER]:
            message.ClearField("nested_type")
            message.options.map_entry = True
        _restore_map_entry_options(message.nested_type)


def _read_varint(stream: io.BytesIO) -> int:
    number = fastavro.schemaless_reader(stream, "int", None)
    if not isinstance(number, int) or number < 0:
        raise ValueError("a message index is negative")
    return number


def _compile_schemas(sources: dict[str, str]) -> FileDescriptorSet:
    """Compile `sources`, and return the main file and its imports in dependency order."""
    descriptors = dict(_load_built_in_files())
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name).resolve()
        source_directory = directory / "texts"
        source_directory.mkdir()
        for path, text in sources.items():
            if file := _parse_serialized_schema(text):
                file.name = path
                descriptors[path] = file
            elif path not in descriptors:
                if not (target := (source_directory / path).resolve()).is_relative_to(source_directory):
                    raise ValueError(f"it imports {path}, which is no relative path")
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_text(_MAP_ENTRY_OPTION.sub(f"message {_MAP_ENTRY_MARKER} {{}}", text), "utf-8")
        (directory / "known").write_bytes(FileDescriptorSet(file=descriptors.values()).SerializeToString())
        options = [
            "--descriptor_set_in=known",
            "--descriptor_set_out=compiled",
            "--include_imports",
            "-Itexts",
        ]
        # In a process of its own, because protoc prints its errors and cannot return them.
        command = [sys.executable, "-m", "grpc_tools.protoc", *options, _MAIN_FILE]
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
        if process.returncode < 0:
            raise OSError(f"protoc was ended by signal {-process.returncode}")
        if process.returncode:
            raise ValueError(process.stderr.strip().partition("\n")[0])
        return FileDescriptorSet.FromString((directory / "compiled").read_bytes())


def _parse_serialized_schema(text: str) -> FileDescriptorProto | None:
    """Return `text` as a base64-encoded descriptor, which some clients register, or None if it is not one."""
    with suppress(ValueError, DecodeError):
        return FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    return None


@cache
def _load_built_in_files() -> dict[str, FileDescriptorProto]:
    files: list[FileDescriptor] = []
    for package in _BUILT_IN_PACKAGES:
        modules = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
        files += [import_module(module.name).DESCRIPTOR for module in modules if module.name.endswith("_pb2")]
    return {file.name: FileDescriptorProto.FromString(file.serialized_pb) for file in files}


def _convert_message(message: Message) -> object:
    """Convert `message` to a JSON value. Unlike json_format, keep 64-bit integers and decimals numeric."""
    descriptor = message.DESCRIPTOR
    assert isinstance(descriptor, Descriptor)
    names, conversions = _get_field_layout(descriptor)
    record: Record = {name: getattr(message, name) for name in names}
    for name, may_be_absent, convert in conversions:
        if may_be_absent and not message.HasField(name):  # Other fields default to zero when unset.
            del record[name]
        elif convert:
            record[name] = convert(record[name])
    return (
        _convert_well_known_type(message, descriptor, record)
        if descriptor.full_name.startswith(("google.", "confluent."))
        else record
    )


@lru_cache(4096)
def _get_field_layout(descriptor: Descriptor) -> tuple[list[str], list[tuple[str, bool, _Convert | None]]]:
    """Return the field names of `descriptor`, and the fields that need a presence check or a conversion."""
    steps = [(field.name, field.has_presence, _select_field_converter(field)) for field in descriptor.fields]
    return [name for name, _, _ in steps], [step for step in steps if any(step[1:])]


def _select_field_converter(field: FieldDescriptor) -> _Convert | None:
    if field.message_type and field.message_type.GetOptions().map_entry:
        convert_value = _select_field_converter(field.message_type.fields_by_name["value"]) or to_json_value
        return lambda entries: {str(key): convert_value(entries[key]) for key in sorted(entries)}
    convert_item = _select_item_converter(field)
    return (
        (lambda items: list(map(convert_item, items) if convert_item else items))
        if field.is_repeated
        else convert_item
    )


def _select_item_converter(field: FieldDescriptor) -> _Convert | None:
    if field.message_type:
        return _convert_message
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}  # The first alias.
        return lambda number: names.get(number, number)
    if field.type == field.TYPE_FLOAT:
        return lambda number: float(f"{number:.7g}")  # 0.1 stays 0.1, not 0.10000000149.
    # A string of proto2 need not be UTF-8, and then comes as bytes.
    return to_json_value if field.type in (field.TYPE_BYTES, field.TYPE_STRING) else None


def _convert_well_known_type(message: Message, descriptor: Descriptor, record: Record) -> object:
    """Return the value that the well-known type `message` represents, or `record` for any other type."""

    def get_integer(name: str) -> int:
        return int(getattr(message, name))

    match descriptor.full_name:
        case "google.protobuf.Timestamp":
            return format_epoch(get_integer("seconds") * 10**9 + get_integer("nanos"), 10**9)
        case "google.protobuf.Duration":
            return get_integer("seconds") + get_integer("nanos") / 1e9
        case "google.protobuf.Struct":
            return get_object(record, "fields")
        case "google.protobuf.ListValue":
            return record["values"]
        case "google.protobuf.Value":
            return None if "null_value" in record else next(iter(record.values()), None)
        case "confluent.type.Decimal":
            return decode_decimal(getattr(message, "value"), get_integer("scale"))  # noqa: B009
        case "google.type.Decimal":
            return float(str(record["value"] or 0))
        case "google.type.Money":
            return {
                "currency_code": record["currency_code"],
                "amount": get_integer("units") + get_integer("nanos") / 1e9,
            }
        case "google.type.Date":
            return f"{get_integer('year'):04}-{get_integer('month'):02}-{get_integer('day'):02}"
        case "google.type.TimeOfDay":
            return f"{get_integer('hours'):02}:{get_integer('minutes'):02}:{get_integer('seconds'):02}"
    return record["value"] if descriptor.file.name == "google/protobuf/wrappers.proto" else record
