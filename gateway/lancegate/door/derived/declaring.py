"""Declares computed columns, and gives one a new expression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from lancegate.core import computed
from lancegate.core.arrow.columns import contains_blob, primary_key
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.door.access import commits
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import formulas, models
from lancegate.door.people import lineage
from lancegate.door.writes import columns
from lancegate.engine.derived import stored_values
from lancegate.engine.writes import alterations
from lancegate.records.derived.models import ModelUse


@dataclass(frozen=True)
class NewColumn:
    name: str
    expression: str
    type: pa.Field | None = None  # None means the type of the expression


def declared_field(caller: Caller, schema: pa.Schema, new: NewColumn, replaces: str | None = None) -> pa.Field:
    """The column, computed from those of ``schema``. To call a model, the caller must be allowed to use models."""
    if new.type is not None and contains_blob(new.type):
        raise InvalidInput(f"The computed column {new.name!r} cannot hold blobs.")
    kind = None if new.type is None else new.type.type
    formula = formulas.Formula(new.name, new.expression, schema, kind, partial(models.for_caller, caller))
    if not formula.inputs:
        raise InvalidInput(f"The expression of {new.name!r} names no column.")
    if leaving := [
        name for name, each in computed.declared(schema).items() if each.replaces and name in formula.inputs
    ]:
        raise InvalidInput(f"The column {leaving[0]!r} is only there until it replaces another.")
    return replace(formula.declaration, replaces=replaces).on(pa.field(new.name, formula.type))


def declared_fields(caller: Caller, fields: Sequence[pa.Field], wanted: Sequence[NewColumn]) -> list[pa.Field]:
    """The columns of a new table, with these declared. Each may use any plain column, and computed ones before it."""
    known = {field.name: field for field in fields if all(field.name != each.name for each in wanted)}
    for each in wanted:
        known[each.name] = declared_field(caller, pa.schema(known.values()), each)
    return [known[field.name] for field in fields]


def note_models(table: OpenTable, schema: pa.Schema) -> None:
    names = {name for declaration in computed.declared(schema).values() for name in declaration.revisions}
    known = ModelUse.objects.filter(table_id=table.id).values_list("model_name", flat=True)
    for name in names and names - set(known):
        ModelUse.objects.get_or_create(model_name=name.replace("\0", "")[:150], table_id=table.id)


def _add(current: OpenTable, fields: list[pa.Field]) -> int:
    new = pa.schema(fields)
    columns.check_new(current, new)
    note_models(current, new)
    lineage.note_new_columns(current.record, {name: each.inputs for name, each in computed.declared(new).items()})
    return alterations.add_columns(commits.snapshot(current), new)


def add(table: OpenTable, wanted: Sequence[NewColumn]) -> int:
    """One commit, which writes no data: the columns are null until a backfill. Each may use those before it."""

    def attempt(current: OpenTable) -> int:
        columns.check_new(current, pa.schema((each.name, pa.null()) for each in wanted))
        fields: list[pa.Field] = []
        for each in wanted:
            fields.append(declared_field(table.caller, pa.schema([*current.stored_schema, *fields]), each))
        return _add(current, fields)

    return columns.change_schema(table, attempt)


def successor(schema: pa.Schema, name: str) -> str | None:
    return next((other for other, each in computed.declared(schema).items() if each.replaces == name), None)


def plan_replacing(table: OpenTable, name: str, expression: str) -> pa.Field | None:
    """Plan the column that is filled beside the old one and then replaces it. None if nothing would change."""
    schema = table.stored_schema
    if (declaration := computed.declaration_of(table.field(name))) is None or declaration.replaces:
        raise InvalidInput(f"{name!r} is not a computed column.", field="column")
    _check_replaceable(schema, name)
    new = declared_field(table.caller, schema, NewColumn(f"{name}__next", expression), name)
    if name in computed.made_from(pa.schema([*schema, _without_predecessor(new)]), new.name):
        raise InvalidInput(f"The column {name!r} cannot be computed from itself.", field="expression")
    if (begun := successor(schema, name)) is None:
        return None if computed.declaration_of(_without_predecessor(new)) == declaration else new
    if computed.declaration_of(schema.field(begun)) != computed.declaration_of(new):
        raise Conflict(f"{name!r} is already being given another expression. To give that up, drop {begun!r}.")
    return schema.field(begun)


def begin_replacing(table: OpenTable, name: str, expression: str) -> str | None:
    """Add the new column unless it is there, and give its name. The old one serves until ``finish_replacing``."""

    def attempt(current: OpenTable) -> int:
        new = plan_replacing(current, name, expression)
        return current.version if new is None or successor(current.stored_schema, name) else _add(current, [new])

    columns.change_schema(table, attempt)
    return successor(table.latest().stored_schema, name)


def _check_replaceable(schema: pa.Schema, name: str) -> None:
    if name in primary_key(schema):
        raise InvalidInput(f"The column {name!r} is part of the primary key, so its expression cannot change.")
    computed.check_unused(schema, [name], leaving=[successor(schema, name) or name])


def _without_predecessor(field: pa.Field) -> pa.Field:
    declaration = computed.declaration_of(field)
    assert declaration is not None
    return replace(declaration, replaces=None).on(field)


def finish_replacing(table: OpenTable, name: str) -> int:
    """One commit drops the old column with its indexes, and gives its name and its place to the new."""

    def attempt(current: OpenTable) -> int:
        schema = current.stored_schema
        if (beside := successor(schema, name)) is None:
            return current.version
        _check_replaceable(schema, name)
        old = current.field(name)
        metadata = {**old.metadata, computed.KEY: _without_predecessor(schema.field(beside)).metadata[computed.KEY]}
        snapshot = commits.snapshot(current)
        return stored_values.put_in_place(snapshot, beside, old.with_metadata(metadata), current.caller.user)

    return columns.change_schema(table, attempt)
