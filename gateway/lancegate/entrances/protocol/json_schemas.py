"""Reads Arrow types from the JSON form that alter_columns uses."""

import pyarrow as pa

from lancegate.core.arrow.ipc import MAX_DEPTH
from lancegate.core.arrow.json_schemas import PLAIN, SPEC_NAMES
from lancegate.core.errors import InvalidInput
from lancegate.entrances.protocol.arguments import Arguments

_ACCEPTED = PLAIN | {spec: PLAIN[name] for name, spec in SPEC_NAMES.items()} | {"boolean": pa.bool_()}


def field_from_json(field: Arguments, depth: int = 0) -> pa.Field:
    kind = type_from_json(field.required("type", field.inner("type")), depth)
    return pa.field(field.required_text("name"), kind, field.flag("nullable", True), field.text_map("metadata"))


def type_from_json(kind: Arguments, depth: int = 0) -> pa.DataType:
    """Reads the names of both dialects."""
    if depth > MAX_DEPTH:
        raise InvalidInput(f"A type may be nested at most {MAX_DEPTH} levels deep.")
    name = kind.required_text("type")
    fields = [field_from_json(field, depth + 1) for field in kind.inners("fields")]
    if name == "struct":
        return pa.struct(fields)
    if name == "fixed_size_binary":
        return pa.binary(kind.required_integer("length", 1, 2**31 - 1))
    if name not in ("list", "large_list", "fixed_size_list"):
        return type_named(name)
    if len(fields) != 1:
        kind.refuse("fields", f"a list of one field, for a {name}")
    if name == "fixed_size_list":
        return pa.list_(fields[0], kind.required_integer("length", 1, 2**31 - 1))
    return pa.list_(fields[0]) if name == "list" else pa.large_list(fields[0])


def type_named(name: str) -> pa.DataType:
    """A type that has no children, from its name alone."""
    try:
        match name.split(":"):
            case ["timestamp"]:
                return pa.timestamp("us")
            case ["timestamp", unit, *zone]:
                return pa.timestamp(unit, None if zone in ([], ["-"]) else ":".join(zone))
            case ["decimal", "128" | "256" as bits, precision, scale]:
                return (pa.decimal128 if bits == "128" else pa.decimal256)(int(precision), int(scale))
            case ["dict", *values, indices, "true" | "false" as ordered] if "dict" not in values:
                return pa.dictionary(_ACCEPTED[indices], type_named(":".join(values)), ordered == "true")
        return _ACCEPTED[name]
    except (KeyError, ValueError, TypeError, OverflowError) as error:
        raise InvalidInput(f"{name[:100]!r} is not a data type.") from error
