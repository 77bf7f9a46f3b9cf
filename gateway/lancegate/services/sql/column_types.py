"""SQL's names for the types of columns."""

import pyarrow as pa
from sqlglot.tokens import TokenType

from lancegate.core.columns import blob_column, contains_blob
from lancegate.core.errors import InvalidInput
from lancegate.services.sql.script import Cursor, word_of

_NAMES = {
    "BOOLEAN|BOOL": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT|INTEGER": pa.int32(),
    "BIGINT|LONG": pa.int64(),
    "HALF": pa.float16(),
    "FLOAT|REAL": pa.float32(),
    "DOUBLE|DOUBLE PRECISION": pa.float64(),
    "TEXT|STRING|VARCHAR|CHAR|CHARACTER VARYING": pa.string(),
    "BINARY|VARBINARY|BYTEA": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "JSON": pa.json_(),
}
_SIMPLE = {name: kind for names, kind in _NAMES.items() for name in names.split("|")}
_UNSIGNED = {pa.int8(): pa.uint8(), pa.int16(): pa.uint16(), pa.int32(): pa.uint32(), pa.int64(): pa.uint64()}
_UNITS = {0: "s", 3: "ms", 6: "us", 9: "ns"}
MAX_VECTOR_LENGTH = 2**16


def read_field(cursor: Cursor, name: str) -> pa.Field:
    """A nullable column of the type that comes next."""
    if cursor.accept("BLOB"):
        return blob_column(name, [])[0]
    kind = _read_type(cursor)
    while cursor.accept("[", "]"):
        kind = pa.list_(kind)
    return pa.field(name, kind)


def _read_type(cursor: Cursor) -> pa.DataType:
    word = word_of(cursor.next) if cursor.next else ""
    if word in _SIMPLE:
        cursor.expect(word)
        kind = _SIMPLE[word]
        if kind in (pa.string(), pa.binary()):
            _sizes(cursor)  # Lance has no such limit
        return _UNSIGNED[kind] if kind in _UNSIGNED and cursor.accept("UNSIGNED") else kind
    if cursor.accept("VECTOR"):
        sizes = _sizes(cursor)
        if len(sizes) != 1 or not 0 < sizes[0] <= MAX_VECTOR_LENGTH:
            raise InvalidInput(f"Write VECTOR(n), with a length from 1 to {MAX_VECTOR_LENGTH}.")
        return pa.list_(pa.float32(), sizes[0])
    if cursor.accept_any("DECIMAL", "NUMERIC"):
        precision, scale, *extra = [*(_sizes(cursor) or [38, 10]), 0]
        if len(extra) > 1 or not (0 < precision <= 38 and scale <= precision):
            raise InvalidInput("Write DECIMAL(p, s), with p from 1 to 38 and s at most p.")
        return pa.decimal128(precision, scale)
    if cursor.accept_any("TIMESTAMP", "TIMESTAMPTZ"):
        digits = _sizes(cursor) or [6]
        if len(digits) > 1 or digits[0] not in _UNITS:
            raise InvalidInput("A TIMESTAMP has 0, 3, 6 or 9 digits after the second.")
        has_zone = cursor.accept("WITH", "TIME", "ZONE") or word == "TIMESTAMPTZ"
        if not has_zone:
            cursor.accept("WITHOUT", "TIME", "ZONE")
        return pa.timestamp(_UNITS[digits[0]], "UTC" if has_zone else None)
    if cursor.accept("ARRAY", "<"):
        item = _inner_field(cursor, "item")
        cursor.expect(">")
        return pa.list_(item)
    if cursor.accept("STRUCT"):
        closing = ")" if cursor.accept("(") else ">"
        if closing == ">":
            cursor.expect("<")
        fields = cursor.separated(lambda: _inner_field(cursor, cursor.name("a field's name")))
        cursor.expect(closing)
        return pa.struct(fields)
    cursor.fail("a type, such as BIGINT, TEXT, TIMESTAMP, BLOB or VECTOR(384)")


def _inner_field(cursor: Cursor, name: str) -> pa.Field:
    cursor.accept(":")
    if contains_blob(field := read_field(cursor, name)):
        raise InvalidInput("In SQL, a BLOB cannot lie inside another type.")
    return field


def _sizes(cursor: Cursor) -> list[int]:
    def size() -> int:
        token = cursor.next
        if token is None or not token.text.isdigit() or len(token.text) > 10 or not cursor.take(TokenType.NUMBER):
            cursor.fail("a whole number")
        return int(token.text)

    return cursor.bracketed(size) if cursor.sees("(") else []
