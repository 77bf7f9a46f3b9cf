"""Reads a column's type from a statement."""

import pyarrow as pa
from sqlglot.tokens import TokenType

from lancegate.core.arrow.columns import blob_column, contains_blob
from lancegate.core.arrow.type_names import SQL_TYPES
from lancegate.core.errors import InvalidInput
from lancegate.services.sql.script import Cursor, word_of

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
    if word in SQL_TYPES:
        cursor.expect(word)
        kind = SQL_TYPES[word]
        if pa.types.is_timestamp(kind):
            return _timestamp(cursor, kind.tz)
        if kind in (pa.string(), pa.binary()):
            _sizes(cursor)  # skip a length such as VARCHAR(10), which Lance does not enforce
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


def _timestamp(cursor: Cursor, zone: str | None) -> pa.DataType:
    digits = _sizes(cursor) or [6]
    if len(digits) > 1 or digits[0] not in _UNITS:
        raise InvalidInput("A TIMESTAMP has 0, 3, 6 or 9 digits after the second.")
    if cursor.accept("WITH", "TIME", "ZONE"):
        zone = "UTC"
    elif zone is None:
        cursor.accept("WITHOUT", "TIME", "ZONE")
    return pa.timestamp(_UNITS[digits[0]], zone)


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
