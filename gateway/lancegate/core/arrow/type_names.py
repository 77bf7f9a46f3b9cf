"""The types of columns, and how the API, imports and SQL spell each. ``columns.type_name`` writes the API's names."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from lancegate.core.arrow.columns import BLOB_EXTENSION, PRIMARY_KEY, is_binary, is_blob, is_list, is_text, type_name
from lancegate.core.arrow.conforming import BLOB_CELL
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_name


class _Spellings(NamedTuple):
    type: pa.DataType
    name: str  # the name in the API, which also accepts Arrow's own aliases
    sql: str = ""  # the SQL names, separated by |
    in_imports: bool = False  # whether imports accept this type, under the same name


_TYPES = (
    _Spellings(pa.string(), "string", "TEXT|STRING|VARCHAR|CHAR|CHARACTER VARYING", in_imports=True),
    _Spellings(pa.int64(), "int64", "BIGINT|LONG", in_imports=True),
    _Spellings(pa.int32(), "int32", "INT|INTEGER", in_imports=True),
    _Spellings(pa.int16(), "int16", "SMALLINT"),
    _Spellings(pa.int8(), "int8", "TINYINT"),
    _Spellings(pa.float64(), "float64", "DOUBLE|DOUBLE PRECISION", in_imports=True),
    _Spellings(pa.float32(), "float32", "FLOAT|REAL", in_imports=True),
    _Spellings(pa.float16(), "float16", "HALF"),
    _Spellings(pa.bool_(), "bool", "BOOLEAN|BOOL", in_imports=True),
    _Spellings(pa.binary(), "binary", "BINARY|VARBINARY|BYTEA"),
    _Spellings(pa.date32(), "date", "DATE", in_imports=True),
    _Spellings(pa.time64("us"), "time64[us]", "TIME"),
    _Spellings(pa.timestamp("us"), "timestamp", "TIMESTAMP", in_imports=True),
    _Spellings(pa.timestamp("us", "UTC"), "timestamptz", "TIMESTAMPTZ", in_imports=True),
    _Spellings(pa.json_(), "json", "JSON"),
    _Spellings(pa.uuid(), "uuid"),
)
_NAMED = {each.name: each.type for each in _TYPES}
IMPORT_TYPES = {each.name: each.type for each in _TYPES if each.in_imports}
SQL_TYPES = {word: each.type for each in _TYPES if each.sql for word in each.sql.split("|")}

# Types with parameters, in the API and in imports. SQL's are read from its tokens, in services/sql/column_types.py.
_SHAPES: dict[str, Callable[..., pa.DataType]] = {
    r"vector<(float16|float32|float64|uint8),\s*([1-9]\d{0,5})>": lambda item, size: pa.list_(_type(item), int(size)),
    r"list<(.+)>": lambda item: pa.list_(parse_field("item", item)),
    r"timestamp\[(\w+),\s*tz=([\w/+:-]+)\]": pa.timestamp,
    r"decimal(?:128)?\((\d{1,2}),\s*(\d{1,2})\)": lambda precision, scale: pa.decimal128(int(precision), int(scale)),
    r"fixed_size_binary\[([1-9]\d{0,5})\]": lambda size: pa.binary(int(size)),
}
_IMPORT_VECTOR = re.compile(r"vector\(([1-9][0-9]{0,4})\)")
_IMPORT_DECIMAL = re.compile(r"decimal\(([0-9]{1,2}), ?([0-9]{1,2})\)")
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


def parse_import_type(name: str) -> pa.DataType:
    if name in IMPORT_TYPES:
        return IMPORT_TYPES[name]
    if vector := _IMPORT_VECTOR.fullmatch(name):
        return pa.list_(pa.float32(), int(vector[1]))
    if (decimal := _IMPORT_DECIMAL.fullmatch(name)) and max(int(decimal[2]), 1) <= int(decimal[1]) <= 38:
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    known = ", ".join([*IMPORT_TYPES, "decimal(DIGITS,SCALE)", "vector(SIZE)"])
    raise InvalidInput(f"{name!r} is not a type. Use {known} or skip.", field="types")


def import_type_name(field: pa.Field) -> str:
    """The name that ``parse_import_type`` reads, or Arrow's own for a type that it does not offer."""
    kind = field.type
    if is_blob(field):
        return "blob"
    if pa.types.is_fixed_size_list(kind) and pa.types.is_float32(kind.value_type):
        return f"vector({kind.list_size})"
    if pa.types.is_decimal128(kind):
        return f"decimal({kind.precision},{kind.scale})"
    return next((name for name, each in IMPORT_TYPES.items() if each == kind), str(kind))


def sql_type_name(field: pa.Field) -> str:
    """The type's name in CREATE TABLE, or that of the nearest type. One that SQL cannot spell gets its API name."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if is_blob(field):
        return "BLOB"
    if is_text(kind) or is_binary(kind):
        return "TEXT" if is_text(kind) else "BINARY"
    if pa.types.is_unsigned_integer(kind):
        return f"{sql_type_name(field.with_type(pa.type_for_alias(str(kind)[1:])))} UNSIGNED"
    if pa.types.is_timestamp(kind):
        digits = {"s": "(0)", "ms": "(3)", "us": "", "ns": "(9)"}[kind.unit]
        return f"{'TIMESTAMPTZ' if kind.tz else 'TIMESTAMP'}{digits}"
    if pa.types.is_date(kind) or pa.types.is_time(kind):
        return "DATE" if pa.types.is_date(kind) else "TIME"
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision}, {kind.scale})"
    if pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type):
        return f"VECTOR({kind.list_size})"
    if is_list(kind) or pa.types.is_fixed_size_list(kind):
        return f"{sql_type_name(kind.value_field)}[]"
    if pa.types.is_struct(kind):
        return f"STRUCT({', '.join(f'{quote_name(each.name)} {sql_type_name(each)}' for each in kind)})"
    return next((word for word, each in SQL_TYPES.items() if each == kind), type_name(field))
