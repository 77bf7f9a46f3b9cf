"""SHOW, DESCRIBE and EXPLAIN."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import primary_key, type_name
from lancegate.core.arrow.comments import comment_of
from lancegate.core.errors import InvalidInput
from lancegate.core.names import LATEST, At, NamespaceRef, TableRef, join_name
from lancegate.core.paging import all_items
from lancegate.core.versions import MAIN
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.catalogs import listings
from lancegate.door.upkeep import indexes as index_door
from lancegate.door.versions import history, references
from lancegate.records.views import registry
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.messages import Mode
from lancegate.services.sql.queries import Select, rows_of, schema_of
from lancegate.services.sql.script import Cursor, point_clause
from lancegate.services.sql.statements import upkeep
from lancegate.services.sql.time_travel import open_at, read_point

_TEXT, _NUMBER, _FLAG, _TIME = pa.string(), pa.int64(), pa.bool_(), pa.timestamp("us", "UTC")


def like(context: Context, cursor: Cursor, schema: pa.Schema, rows: Iterator[tuple[Any, ...]], column: str) -> Rows:
    """The rows whose ``column`` passes an optional LIKE."""
    pattern = context.read_constant(cursor, "a pattern") if cursor.accept("LIKE") else "%"
    cursor.end()
    found = Rows.of(schema, rows)
    return Rows(schema, [each.filter(pc.match_like(each[column], str(pattern))) for each in found.batches])


def _listing(context: Context, cursor: Cursor, columns: list[str], rows: Iterator[tuple[str, ...]]) -> Rows:
    return like(context, cursor, pa.schema([(name, _TEXT) for name in columns]), rows, columns[-1])


def catalogs(context: Context, cursor: Cursor) -> Rows:
    return _listing(context, cursor, ["catalog"], ((each.name,) for each in listings.list_catalogs(context.caller)))


def schemas(context: Context, cursor: Cursor) -> Rows:
    within = NamespaceRef(context.request.namespace.catalog)
    if cursor.accept_any("FROM", "IN"):
        within = context.namespace_ref(cursor.dotted_name("a catalog's name"), is_catalog=True)
    found = listings.list_namespaces(context.caller, within, recursive=True)
    return _listing(context, cursor, ["catalog", "schema"], ((ref.catalog, join_name(ref.path)) for ref in found))


def read_place(context: Context, cursor: Cursor) -> NamespaceRef:
    """An optional FROM, with a catalog or a schema."""
    if not cursor.accept_any("FROM", "IN"):
        return NamespaceRef(context.request.namespace.catalog)
    parts = cursor.dotted_name("a schema's name")
    is_catalog = len(parts) > 1 or any(each.name == parts[0] for each in listings.list_catalogs(context.caller))
    return context.namespace_ref(parts, is_catalog=is_catalog)


def tables(context: Context, cursor: Cursor) -> Rows:
    refs = (each.ref for each in listings.usable_tables(context.caller, read_place(context, cursor)))
    rows = ((ref.catalog, join_name(ref.path), ref.name) for ref in refs)
    return _listing(context, cursor, ["catalog", "schema", "table"], rows)


def _read_table(context: Context, cursor: Cursor) -> TableRef:
    cursor.accept_any("FROM", "IN", "ON", "OF", "FOR")
    cursor.accept("TABLE")
    return context.read_table(cursor)


def _table(context: Context, cursor: Cursor, detail: str) -> OpenTable:
    ref = _read_table(context, cursor)
    if clause := point_clause(cursor):
        cursor.end()
        return open_at(context, ref, read_point(context, cursor.script, clause, rows_of))
    at = At(branch=context.read_label(cursor, "a branch's name")) if cursor.accept("BRANCH") else LATEST
    cursor.end()
    if detail == "indexes":
        return index_door.open_to_inspect(context.caller, ref, at, detail=detail)
    return open_table(context.caller, ref, Action.SELECT, at, detail=detail)


def _rows(rows: Any, /, **columns: pa.DataType) -> Rows:
    return Rows.of(pa.schema(columns.items()), rows)


def columns(context: Context, cursor: Cursor) -> Rows:
    ahead = cursor.ahead()
    if registry.plain(ref := _read_table(context, ahead)) and ahead.next is None:
        schema, masks = schema_of(context, ref), {}
    else:
        table = _table(context, cursor, "describe")
        schema, masks = table.schema, table.masks
    key = primary_key(schema)
    rows = ((f.name, type_name(f), f.nullable, f.name in key, masks.get(f.name), comment_of(f)) for f in schema)
    return _rows(rows, column_name=_TEXT, data_type=_TEXT, nullable=_FLAG, primary_key=_FLAG, mask=_TEXT, comment=_TEXT)


def indexes(context: Context, cursor: Cursor) -> Rows:
    found = index_door.list_indexes(_table(context, cursor, "indexes"))
    rows = ((i.name, i.type, list(i.columns), i.metric, i.rows_indexed, i.rows_unindexed) for i in found)
    return _rows(
        rows,
        name=_TEXT,
        type=_TEXT,
        columns=pa.list_(_TEXT),
        metric=_TEXT,
        rows_indexed=_NUMBER,
        rows_unindexed=_NUMBER,
    )


def versions(context: Context, cursor: Cursor) -> Rows:
    table = _table(context, cursor, "versions")
    found = all_items(lambda after: history.list_versions(table, after=after, limit=10**6))  # each page reads every tag
    rows = ((v.version, v.written_at, v.operation, v.author, v.rows, list(v.tags)) for v in found)
    return _rows(
        rows, version=_NUMBER, written_at=_TIME, operation=_TEXT, author=_TEXT, rows=_NUMBER, tags=pa.list_(_TEXT)
    )


def tags(context: Context, cursor: Cursor) -> Rows:
    found = references.list_tags(_table(context, cursor, "tags"))
    return _rows(((t.name, t.branch or MAIN, t.version) for t in found), name=_TEXT, branch=_TEXT, version=_NUMBER)


def branches(context: Context, cursor: Cursor) -> Rows:
    found = references.list_branches(_table(context, cursor, "branches"))
    rows = ((b.name, b.parent_branch or MAIN, b.parent_version, b.created_at) for b in found)
    return _rows(rows, name=_TEXT, parent_branch=_TEXT, parent_version=_NUMBER, created_at=_TIME)


def explain(context: Context, cursor: Cursor) -> Rows:
    """DataFusion's plans, and a row for what each scan asks of Lance."""
    if context.request.mode is Mode.SCHEMA:  # ANALYZE would run the query
        return _rows([], plan_type=_TEXT, plan=_TEXT)
    if cursor.accept("(", "FORMAT", "JSON", ")") or cursor.sees("VACUUM"):
        if not cursor.accept("VACUUM"):
            raise InvalidInput("EXPLAIN (FORMAT JSON) is only for VACUUM.")
        return _rows([("logical_plan", upkeep.vacuum_plan(context, cursor))], plan_type=_TEXT, plan=_TEXT)
    options = [word for word in ("ANALYZE", "VERBOSE") if cursor.accept(word)]
    select = Select(context, cursor.script, cursor.rest())
    query = select.plan(explain=" ".join(["EXPLAIN", *options, ""]))
    rows = [tuple(row.values()) for batch in query.batches() for row in batch.to_pylist()]
    for name, wanted, conditions, limit in (each for each in query.scans() if each[0] in select.sources):
        rows.append(("lance_scan", f"{name}: {select.sources[name].explain(wanted, conditions, limit)}"))
    return _rows(rows, plan_type=_TEXT, plan=_TEXT)
