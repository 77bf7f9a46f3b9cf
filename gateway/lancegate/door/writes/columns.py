"""Changes a table's schema. Each function makes one commit and returns its version."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa
from django.conf import settings

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow import comments, conforming
from lancegate.core.arrow.column_paths import join_path, split_path
from lancegate.core.arrow.columns import (
    BLOB_EXTENSION,
    PRIMARY_KEY,
    child_fields,
    contains_blob,
    is_blob,
    primary_key,
    widened,
)
from lancegate.core.caller import Caller
from lancegate.core.errors import ColumnNotFound, Conflict, InvalidInput, LancegateError
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access import commits, predicates
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.derived import view_guards
from lancegate.door.people import carrying, lineage
from lancegate.door.writes import committing, row_writes
from lancegate.engine.reads import scans
from lancegate.engine.writes import alterations, primary_keys
from lancegate.engine.writes.alterations import Alteration as Alteration

# These say how stored bytes are to be read. Setting one on a struct would turn its values into blob descriptors.
_TYPE_KEYS = (
    "ARROW:extension:name",
    "ARROW:extension:metadata",
    "lance-encoding:blob",
    "lance-encoding:packed",
    computed.KEY.decode(),
)


@dataclass(frozen=True)
class MetadataUpdate:
    path: str
    values: Mapping[str, str | None]  # None removes a key
    replace: bool = False


def open_to_alter(caller: Caller, ref: TableRef, at: At = LATEST, detail: str = "change the schema") -> OpenTable:
    return open_table(caller, ref, Action.ALTER_TABLE, at, also=[Action.SELECT], unrestricted=True, detail=detail)


def change_schema(table: OpenTable, attempt: Callable[[OpenTable], int]) -> int:
    table.expect_unrestricted(Action.ALTER_TABLE)
    return committing.apply(table, Change.SCHEMA, lambda current: committing.Written(attempt(current))).version


def add_from_expressions(table: OpenTable, expressions: Mapping[str, str]) -> int:
    """Add columns, filled from SQL expressions over each row."""

    def attempt(current: OpenTable) -> int:
        view_guards.check_not_materialized(current)
        check_new(current, pa.schema((name, pa.null()) for name in expressions))
        checked, _ = predicates.check_expressions(current, expressions)
        for name in row_writes.columns_named(current.schema, checked.values()):
            if contains_blob(current.field(name)):
                raise InvalidInput(f"A new column cannot be computed from the blob column {name!r}.")
        sources = {name: row_writes.columns_named(current.schema, [text]) for name, text in checked.items()}
        lineage.note_new_columns(current.record, sources)
        carrying.carry(current.id, row_writes.flows_of(current, checked))
        return alterations.add_columns(commits.snapshot(current), checked)

    return change_schema(table, attempt)


def add_empty(table: OpenTable, schema: pa.Schema) -> int:
    """Add columns that are null in every row. No data is written."""

    def attempt(current: OpenTable) -> int:
        view_guards.check_not_materialized(current)
        check_new(current, schema)
        lineage.note_new_columns(current.record, dict.fromkeys(schema.names, ()))
        return alterations.add_columns(
            commits.snapshot(current), pa.schema(map(conforming.writable_field, computed.undeclared(widened(schema))))
        )

    return change_schema(table, attempt)


def check_new(table: OpenTable, schema: pa.Schema) -> None:
    conforming.check_new_columns(schema)
    for name in schema.names:
        _check_free(name, table.schema.names)


def _check_free(name: str, siblings: Sequence[str]) -> None:
    conforming.check_new_column_name(name)
    if name in scans.SYSTEM_COLUMNS:
        raise InvalidInput(f"Lance reserves the name {name!r}.")
    if name in siblings:
        raise InvalidInput(f"There is already a column {name!r}.")


def alter(table: OpenTable, wanted: Sequence[Alteration]) -> int:
    """Rename columns, cast them, or change whether they may be null."""
    if not wanted or any(each == Alteration(each.path) for each in wanted):
        raise InvalidInput("Give each column a new name, a new type, or whether it may be null.")

    def attempt(current: OpenTable) -> int:
        checked = []
        for each in wanted:
            steps, field = _find(current, each.path)
            if each.data_type is not None and (contains_blob(field) or contains_blob(pa.field("", each.data_type))):
                raise InvalidInput(f"{each.path!r} cannot be cast, as blobs cannot become or come from another type.")
            if each.rename is not None:
                _check_free(each.rename, ())
            if computed.declaration_of(current.field(steps[0])) and (each.data_type or each.nullable is False):
                raise InvalidInput(f"The column {steps[0]!r} is computed, so only its name and expression can change.")
            computed.check_unused(current.schema, steps[:1] if each.data_type or each.rename else ())
            is_followed = each.data_type is None and (len(steps) == 1 or each.rename is None)
            view_guards.check_columns_free(current, steps[:1], to_rename=is_followed)
            checked.append(replace(each, path=join_path(steps)))
        return alterations.alter_columns(commits.snapshot(current), checked, settings.SPOOL)

    return change_schema(table, attempt)


def drop(table: OpenTable, paths: Sequence[str]) -> int:
    if not paths:
        raise InvalidInput("Name at least one column to drop.")

    def attempt(current: OpenTable) -> int:
        found = [_find(current, path)[0] for path in paths]
        view_guards.check_columns_free(current, [steps[0] for steps in found])
        whole = [steps[0] for steps in found if len(steps) == 1]
        computed.check_unused(current.schema, [steps[0] for steps in found], leaving=whole)
        key = primary_key(current.schema)
        if 0 < sum([name] in found for name in key) < len(key):
            raise InvalidInput(f"The primary key is {', '.join(key)}, and cannot lose only some of its columns.")
        return alterations.drop_columns(commits.snapshot(current), list(map(join_path, found)))

    return change_schema(table, attempt)


def drop_primary_key(table: OpenTable) -> int:
    """Remove the primary key constraint. Its columns, their values and any index stay."""

    def attempt(current: OpenTable) -> int:
        if not primary_keys.Key(current.schema):
            raise InvalidInput(f"{current.ref} has no primary key.")
        if current.has_write_spec:
            raise Conflict(f"The LSM write spec of {current.ref} needs its primary key. Turn that off first.")
        return primary_keys.drop(commits.snapshot(current), current.caller.user)

    return change_schema(table, attempt)


def set_field_metadata(table: OpenTable, updates: Sequence[MetadataUpdate]) -> int:
    """Replacing a field's metadata leaves the keys that hold its type and the primary key as they are."""
    if not updates:
        raise InvalidInput("Name at least one field.")

    def attempt(current: OpenTable) -> int:
        merged: dict[str, dict[str, str | None]] = {}
        for update in updates:
            steps, field = _find(current, update.path)
            present = _text_metadata(field)
            for key in _TYPE_KEYS:
                if update.values.get(key, present.get(key)) != present.get(key):
                    raise InvalidInput(f"The key {key!r} is part of the type of {update.path!r}, and cannot change.")
            values = merged.setdefault(join_path(steps), {})
            if update.replace:
                lasting = (*_TYPE_KEYS, PRIMARY_KEY.decode())
                values.update(dict.fromkeys(key for key in (*present, *values) if not key.startswith(lasting)))
            values.update(update.values)
        return alterations.update_field_metadata(commits.snapshot(current), merged, settings.SPOOL)

    return change_schema(table, attempt)


def field_metadata(table: OpenTable, paths: Sequence[str]) -> dict[str, dict[str, str]]:
    """The metadata that these fields now have. It never raises for one that is gone, as it follows a commit."""
    found = {}
    for path in paths:
        with suppress(LancegateError):
            found[path] = _text_metadata(_find(table.latest(), path)[1])
    return found


def _text_metadata(field: pa.Field) -> dict[str, str]:
    metadata = {key.decode(): value.decode() for key, value in (field.metadata or {}).items()}
    if isinstance(field.type, pa.BaseExtensionType):
        metadata["ARROW:extension:name"] = BLOB_EXTENSION if is_blob(field) else field.type.extension_name
    return metadata


def set_schema_metadata(table: OpenTable, values: Mapping[str, str | None], *, replace: bool = False) -> int:
    return change_schema(
        table, lambda current: alterations.update_schema_metadata(commits.snapshot(current), values, replace=replace)
    )


def set_comment(table: OpenTable, path: str | None, text: str | None) -> int:
    """Set the comment on the column at ``path``, or on the table if that is None. No text removes the comment."""
    comments.check(text)
    values = {comments.KEY: text or None}
    return (
        set_schema_metadata(table, values)
        if path is None
        else set_field_metadata(table, [MetadataUpdate(path, values)])
    )


def _find(table: OpenTable, path: str) -> tuple[list[str], pa.Field]:
    """The steps of a dotted path, any of which may be in backticks, and the field at its end."""
    steps = list(split_path(path, table.schema.names))
    field = table.field(steps[0])
    for step in steps[1:]:
        children = [] if is_blob(field) else child_fields(field.type)
        field = next((child for child in children if child.name == step), None)
        if field is None:
            raise ColumnNotFound(f"There is no field {path!r} in {table.ref}.")
    return steps, field
