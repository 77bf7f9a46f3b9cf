"""Schema changes and metadata."""

from typing import Any

from lancegate.core.errors import InvalidInput, Unsupported
from lancegate.core.names import At
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived.declaring import NewColumn
from lancegate.door.writes import columns
from lancegate.entrances.protocol import json_schemas
from lancegate.entrances.protocol.arguments import Arguments
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.routing import table_route
from lancegate.services.derived import computed_columns

Reply = dict[str, Any]


def _open(call: Call, detail: str) -> OpenTable:
    return columns.open_to_alter(call.caller, call.table, call.head, detail)


def _refuse_functions(entry: Arguments) -> None:
    if "virtual_column" in entry or "function" in entry:
        raise Unsupported(computed_columns.NO_FUNCTIONS)


@replayed
def add_columns(call: Call) -> Reply:
    table = _open(call, "add columns")
    if call.has_arrow_body:
        rows = call.rows()
        if any(map(len, rows)):
            raise InvalidInput("An Arrow body gives only the new columns' schema, and must hold no rows.")
        return {"version": columns.add_empty(table, rows.schema)}
    entries = call.body.inners("new_columns")
    for entry in (call.body, *entries):
        _refuse_functions(entry)
    if any("computed" in entry for entry in entries):
        if any("expression" in entry for entry in entries):
            raise InvalidInput("Add computed columns and others in separate requests.")
        wanted = [NewColumn(each.required_text("name"), each.required_text("computed")) for each in entries]
        return {"version": computed_columns.add(table, wanted)[0]}
    expressions = {entry.required_text("name"): entry.required_text("expression") for entry in entries}
    if len(expressions) < len(entries):
        raise InvalidInput("new_columns names a column twice.")
    return {"version": columns.add_from_expressions(table, expressions)}


def _alteration(entry: Arguments) -> columns.Alteration:
    _refuse_functions(entry)
    data_type = entry.inner("data_type")
    return columns.Alteration(
        entry.required_text("path"),
        rename=entry.text("rename"),
        data_type=None if data_type is None else json_schemas.type_from_json(data_type),
        nullable=entry.flag("nullable") if "nullable" in entry else None,
    )


@replayed
def alter_columns(call: Call) -> Reply:
    table = _open(call, "alter columns")
    return {"version": columns.alter(table, list(map(_alteration, call.body.inners("alterations"))))}


@replayed
def drop_columns(call: Call) -> Reply:
    return {"version": columns.drop(_open(call, "drop columns"), call.body.texts("columns") or [])}


@replayed
def update_field_metadata(call: Call) -> Reply:
    table = _open(call, "change field metadata")
    updates = [
        columns.MetadataUpdate(
            entry.required_text("path"), entry.text_map("metadata", with_nulls=True) or {}, entry.flag("replace")
        )
        for entry in call.body.inners("updates")
    ]
    version = columns.set_field_metadata(table, updates)
    return {"version": version, "fields": columns.field_metadata(table, [each.path for each in updates])}


@replayed
def update_schema_metadata(call: Call) -> Reply:
    """The body is the metadata itself, so a key named ``branch`` in it names no branch."""
    at = At(branch=call.query.text("branch") or None)
    table = columns.open_to_alter(call.caller, call.table, at, "change schema metadata")
    metadata = {key: call.body.required_text(key) for key in call.body.values}
    columns.set_schema_metadata(table, metadata, replace=True)
    return metadata


routes = [
    table_route("add_columns", add_columns),
    table_route("alter_columns", alter_columns),
    table_route("drop_columns", drop_columns),
    table_route("update_field_metadata", update_field_metadata),
    table_route("schema_metadata/update", update_schema_metadata),
]
