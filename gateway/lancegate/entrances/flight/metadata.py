"""Flight SQL's commands that list catalogs, schemas and tables. Their columns are fixed by its specification."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import LancegateError
from lancegate.core.names import TableRef, join_name
from lancegate.door.access import decisions
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import listings
from lancegate.entrances.flight.messages import Listing, parse

TABLE = "TABLE"

_CATALOG, _SCHEMA = pa.field("catalog_name", pa.string()), pa.field("db_schema_name", pa.string())
_TABLE_NAME, _TABLE_TYPE = (pa.field(name, pa.string(), nullable=False) for name in ("table_name", "table_type"))
_INFO_KINDS = [
    pa.field("string_value", pa.string()),
    pa.field("bool_value", pa.bool_()),
    pa.field("bigint_value", pa.int64()),
    pa.field("int32_bitmask", pa.int32()),
    pa.field("string_list", pa.list_(pa.string())),
    pa.field("int32_to_int32_list_map", pa.map_(pa.int32(), pa.list_(pa.int32()))),
]
_SERVER_NAME, _SERVER_VERSION, _ARROW_VERSION = range(3)


def _table(fields: list[pa.Field], rows: Iterable[tuple[Any, ...]]) -> pa.Table:
    schema = pa.schema(fields)
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def _filters(command: bytes) -> dict[str, Any]:
    """Only those that are set, as an empty text is a filter too."""
    return {field.name: value for field, value in parse(Listing, command).ListFields()}


def _is_like(name: str, pattern: str | None) -> bool:
    return pattern is None or bool(pc.match_like(name, pattern).as_py())


def _catalogs(caller: Caller, command: bytes) -> pa.Table:
    return _table([_CATALOG.with_nullable(False)], ((each.name,) for each in listings.list_catalogs(caller)))


def _schemas(caller: Caller, command: bytes) -> pa.Table:
    asked = _filters(command)
    names = ((ref.catalog, join_name(ref.path)) for ref in listings.list_namespaces(caller, None, recursive=True))
    catalog, pattern = asked.get("catalog"), asked.get("schema_pattern")
    rows = (row for row in names if catalog in (None, row[0]) and _is_like(row[1], pattern))
    return _table([_CATALOG, _SCHEMA.with_nullable(False)], rows)


def _tables(caller: Caller, command: bytes) -> pa.Table:
    asked = _filters(command)
    refs = [
        ref
        for ref in (each.ref for each in listings.usable_tables(caller, None))
        if asked.get("catalog") in (None, ref.catalog)
        and _is_like(join_name(ref.path), asked.get("schema_pattern"))
        and _is_like(ref.name, asked.get("table_pattern"))
        and TABLE in asked.get("table_types", [TABLE])
    ]
    rows = ((ref.catalog, join_name(ref.path), ref.name, TABLE) for ref in refs)
    found = _table([_CATALOG, _SCHEMA, _TABLE_NAME, _TABLE_TYPE], rows)
    if not asked.get("include_schema"):
        return found
    schemas = pa.array([_columns(caller, ref).serialize().to_pybytes() for ref in refs], pa.binary())
    return found.append_column(pa.field("table_schema", pa.binary(), nullable=False), schemas)


def _columns(caller: Caller, ref: TableRef) -> pa.Schema:
    """One table that cannot be read must not spoil the list."""
    if decisions.may(caller, Action.SELECT, ref):
        with suppress(LancegateError):
            return open_table(caller, ref, Action.SELECT, detail="describe").schema
    return pa.schema([])


def _table_types(caller: Caller, command: bytes) -> pa.Table:
    return _table([_TABLE_TYPE], [(TABLE,)])


def _server_info(caller: Caller, command: bytes) -> pa.Table:
    facts = {_SERVER_NAME: "Lancegate", _SERVER_VERSION: settings.VERSION, _ARROW_VERSION: pa.__version__}
    children = [pa.array(facts.values() if each is _INFO_KINDS[0] else [], each.type) for each in _INFO_KINDS]
    kinds, offsets = pa.array([0] * len(facts), pa.int8()), pa.array(range(len(facts)), pa.int32())
    values = pa.UnionArray.from_dense(kinds, offsets, children, [each.name for each in _INFO_KINDS])
    fields = [pa.field("info_name", pa.uint32(), nullable=False), pa.field("value", values.type, nullable=False)]
    return pa.table([pa.array(list(facts), pa.uint32()), values], schema=pa.schema(fields))


COMMANDS: dict[str, Callable[[Caller, bytes], pa.Table]] = {
    "CommandGetCatalogs": _catalogs,
    "CommandGetDbSchemas": _schemas,
    "CommandGetTables": _tables,
    "CommandGetTableTypes": _table_types,
    "CommandGetSqlInfo": _server_info,
}
