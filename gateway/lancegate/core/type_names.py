"""Builds a schema from the short type names that ``columns.type_name`` writes."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import pyarrow as pa

from lancegate.core.columns import BLOB_EXTENSION, PRIMARY_KEY
from lancegate.core.conforming import BLOB_CELL
from lancegate.core.errors import InvalidInput

_NAMED = {"json": pa.json_(), "uuid": pa.uuid(), "date": pa.date32(), "timestamp": pa.timestamp("us")}
_SHAPES: dict[str, Callable[..., pa.DataType]] = {
    r"vector<(float16|float32|float64|uint8),\s*([1-9]\d{0,5})>": lambda item, size: pa.list_(_type(item), int(size)),
    r"list<(.+)>": lambda item: pa.list_(parse_field("item", item)),
    r"timestamp\[(\w+),\s*tz=([\w/+:-]+)\]": pa.timestamp,
    r"decimal(?:128)?\((\d{1,2}),\s*(\d{1,2})\)": lambda precision, scale: pa.decimal128(int(precision), int(scale)),
    r"fixed_size_binary\[([1-9]\d{0,5})\]": lambda size: pa.binary(int(size)),
}
_MAX_LENGTH = 100


def with_primary_key(fields: Sequence[pa.Field], key: Sequence[str]) -> pa.Schema:
    """A schema in which these columns are the primary key, and so cannot be null."""
    if missing := set(key) - {field.name for field in fields}:
        raise InvalidInput(f"The primary key names {min(missing)!r}, which is not a column.", field="primary_key")

    def marked(field: pa.Field) -> pa.Field:
        marks = {PRIMARY_KEY: "true", PRIMARY_KEY + b":position": str(key.index(field.name) + 1)}
        return field.with_nullable(False).with_metadata({**(field.metadata or {}), **marks})

    return pa.schema(marked(field) if field.name in key else field for field in fields)


def parse_field(name: str, type_text: str, nullable: bool = True) -> pa.Field:
    if type_text.strip() == "blob":
        return pa.field(name, BLOB_CELL, nullable, {"ARROW:extension:name": BLOB_EXTENSION})
    with suppress(ValueError):
        if len(type_text) <= _MAX_LENGTH:
            return pa.field(name, _type(type_text.strip()), nullable)
    raise InvalidInput(
        f"{type_text[:_MAX_LENGTH]!r} is not a type. Use one such as int64, float32, string, bool, date, "
        "timestamp[us, tz=UTC], decimal(9, 2), json, binary, blob, list<string> or vector<float32, 128>.",
        field="type",
    )


def _type(text: str) -> pa.DataType:
    for pattern, build in _SHAPES.items():
        if match := re.fullmatch(pattern, text):
            return build(*match.groups())
    return _NAMED[text] if text in _NAMED else pa.type_for_alias(text)
