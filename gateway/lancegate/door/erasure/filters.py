"""Checks an erasure's filter, which may name a column that only a branch, a tag or an earlier version has."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from lancegate.core.arrow.columns import contains_blob, primary_key
from lancegate.core.errors import ColumnNotFound, InvalidInput, NotFound
from lancegate.core.expressions.lexer import tokenize
from lancegate.core.expressions.tokens import Kind
from lancegate.core.names import At
from lancegate.door.access import metadata, predicates, whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.door.versions.history import point_of
from lancegate.engine.erasure.values import Wanted as Wanted
from lancegate.engine.reads import scans

_EARLIER_VERSIONS = 100
_NULL_TESTS = {"IS", "COALESCE", "IFNULL", "NVL", "NVL2", "CONCAT", "CONCAT_WS", "GREATEST", "LEAST"}


def wanted(table: OpenTable, text: str) -> Wanted:
    try:
        return _wanted(table, text)
    except ColumnNotFound:
        for at in _other_points(table):
            with suppress(ColumnNotFound, NotFound):
                return _wanted(table.moved_to(at), text)
        raise


def _other_points(table: OpenTable) -> Iterator[At]:
    yield from (At(branch=name) for name in metadata.branches(table))
    yield from (At(tag=name) for name in metadata.tags(table))
    yield from map(At, reversed(whole_table.snapshot(table).versions()[-_EARLIER_VERSIONS:-1]))


def _wanted(table: OpenTable, text: str) -> Wanted:
    tokens, schema = tokenize(text), table.stored_schema
    words = {each.value.casefold() for each in tokens if each.kind in (Kind.WORD, Kind.BACKTICKED)}
    if system := sorted(words & set(scans.SYSTEM_COLUMNS)):
        raise InvalidInput(f"{system[0]} means other rows in other versions. Name the rows by their values.")
    columns = [field.name for field in schema if field.name.casefold() in words]
    if blobs := [name for name in columns if contains_blob(schema.field(name))]:
        raise InvalidInput(f"An erasure cannot choose rows by the blob column {blobs[0]!r}.")
    planned, key = predicates.check_filter(table, text).text, primary_key(schema)
    return Wanted(
        planned,
        pa.schema(schema.field(name) for name in dict.fromkeys([*columns, *key])),
        columns,
        key,
        point_of(table),
        any(each.kind is Kind.WORD and each.text.upper() in _NULL_TESTS for each in tokens),
        [each.value for each in tokens if each.kind in (Kind.STRING, Kind.DOUBLE_QUOTED)],
    )
