"""Flight SQL's commands that list catalogs, schemas, tables and keys. Their columns are fixed by its specification."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import is_blob, primary_key
from lancegate.core.arrow.comments import comment_of, with_comments
from lancegate.core.arrow.type_names import sql_type_name
from lancegate.core.names import TableRef, join_name
from lancegate.door.catalogs import listings, relations
from lancegate.door.catalogs.relations import Kind, Relation
from lancegate.entrances.flight import capabilities, messages
from lancegate.entrances.flight.calls import Call
from lancegate.records.views import registry
from lancegate.services.sql import relation_columns
from lancegate.services.sql.messages import Mode

_CATALOG, _SCHEMA = pa.field("catalog_name", pa.string()), pa.field("db_schema_name", pa.string())
_TABLE_NAME, _TABLE_TYPE, _COLUMN_NAME = (
    pa.field(name, pa.string(), nullable=False) for name in ("table_name", "table_type", "column_name")
)
_SEQUENCE, _KEY_NAME = pa.field("key_sequence", pa.int32(), nullable=False), pa.field("key_name", pa.string())
_KEY_COLUMN = [_CATALOG, _SCHEMA, _TABLE_NAME, _COLUMN_NAME]
_FOREIGN_KEYS = [
    *(each.with_name(side + each.name) for side in ("pk_", "fk_") for each in _KEY_COLUMN),
    _SEQUENCE,
    *(_KEY_NAME.with_name(name) for name in ("fk_key_name", "pk_key_name")),
    *(pa.field(name, pa.uint8(), nullable=False) for name in ("update_rule", "delete_rule")),
]


def _table(fields: list[pa.Field], rows: Iterable[tuple[Any, ...]]) -> pa.Table:
    schema = pa.schema(fields)
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def _is_like(name: str, pattern: str | None) -> bool:
    return pattern is None or bool(pc.match_like(name, pattern).as_py())


def _catalogs(call: Call, command: bytes) -> pa.Table:
    return _table([_CATALOG.with_nullable(False)], ((each.name,) for each in listings.list_catalogs(call.caller)))


def _schemas(call: Call, command: bytes) -> pa.Table:
    asked = messages.set_fields(messages.Listing, command)
    names = ((ref.catalog, join_name(ref.path)) for ref in listings.list_namespaces(call.caller, None, recursive=True))
    catalog, pattern = asked.get("catalog"), asked.get("schema_pattern")
    rows = (row for row in names if catalog in (None, row[0]) and _is_like(row[1], pattern))
    return _table([_CATALOG, _SCHEMA.with_nullable(False)], sorted(rows))


def _tables(call: Call, command: bytes) -> pa.Table:
    asked = messages.set_fields(messages.Listing, command)
    found = [
        each
        for each in relations.usable(call.caller)
        if asked.get("catalog") in (None, each.ref.catalog)
        and _is_like(each.names[1], asked.get("schema_pattern"))
        and _is_like(each.ref.name, asked.get("table_pattern"))
        and each.kind in asked.get("table_types", Kind.__members__.values())
    ]
    rows = _table([_CATALOG, _SCHEMA, _TABLE_NAME, _TABLE_TYPE], ((*each.names, each.kind.value) for each in found))
    if not asked.get("include_schema"):
        return rows
    schemas = pa.array([_described(call, each).serialize().to_pybytes() for each in found], pa.binary())
    return rows.append_column(pa.field("table_schema", pa.binary(), nullable=False), schemas)


def _columns(call: Call, relation: Relation) -> pa.Schema:
    """The relation's columns, or none if the caller cannot read it."""

    def view_schema(ref: TableRef) -> pa.Schema:
        assert relation.view is not None
        result = call.run(f"SELECT * FROM {registry.sql_name(ref)}", mode=Mode.SCHEMA)
        return with_comments(result.table().schema, relation.view.comments)

    return relation_columns.of(call.caller, relation, view_schema)[0]


def _described(call: Call, relation: Relation) -> pa.Schema:
    def remarked(metadata: dict[bytes, bytes] | None, **facts: object) -> dict[Any, Any]:
        own = {f"ARROW:FLIGHT:SQL:{name}": str(value) for name, value in facts.items() if value is not None}
        return {**(metadata or {}), **own}

    def column(field: pa.Field) -> pa.Field:
        sizes = {name.upper(): getattr(field.type, name, None) for name in ("precision", "scale")}
        names = dict(zip(("CATALOG_NAME", "DB_SCHEMA_NAME", "TABLE_NAME"), relation.names, strict=True))
        facts = {
            "TYPE_NAME": sql_type_name(field),
            "REMARKS": comment_of(field),
            "IS_SEARCHABLE": int(not is_blob(field)),
        }
        return field.with_metadata(remarked(field.metadata, **names, **sizes, **facts, IS_AUTO_INCREMENT=0))

    schema = _columns(call, relation)
    return call.readable(pa.schema(map(column, schema), remarked(schema.metadata, REMARKS=comment_of(schema))))


def _primary_keys(call: Call, command: bytes) -> pa.Table:
    asked = messages.set_fields(messages.TableName, command)
    wanted = asked.get("catalog"), asked.get("schema"), asked.get("table", "")
    rows = (
        (*each.names, column, position, relations.key_name(each.ref))
        for each in relations.usable(call.caller)
        if each.kind is not Kind.VIEW and all(part in (None, own) for part, own in zip(wanted, each.names, strict=True))
        for position, column in enumerate(primary_key(_columns(call, each)), 1)
    )
    return _table([*_KEY_COLUMN, _SEQUENCE, _KEY_NAME], rows)


def _foreign_keys(call: Call, command: bytes) -> pa.Table:
    """Always empty, since Lance has no foreign keys."""
    return _table(_FOREIGN_KEYS, [])


def _type_info(call: Call, command: bytes) -> pa.Table:
    number = messages.set_fields(messages.TypeInfo, command).get("data_type")
    # The field is a signed int32, but was parsed as unsigned.
    return capabilities.type_info(None if number is None else (number + 2**31) % 2**32 - 2**31)


COMMANDS: dict[str, Callable[[Call, bytes], pa.Table]] = {
    "CommandGetCatalogs": _catalogs,
    "CommandGetDbSchemas": _schemas,
    "CommandGetTables": _tables,
    "CommandGetTableTypes": lambda call, command: _table([_TABLE_TYPE], ((each.value,) for each in Kind)),
    "CommandGetPrimaryKeys": _primary_keys,
    **dict.fromkeys(("CommandGetImportedKeys", "CommandGetExportedKeys", "CommandGetCrossReference"), _foreign_keys),
    "CommandGetXdbcTypeInfo": _type_info,
    "CommandGetSqlInfo": lambda call, command: capabilities.sql_info(messages.parse(messages.SqlInfo, command).info),
}
