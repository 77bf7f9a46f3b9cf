"""Merges incoming rows into a table, by key."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from django.conf import settings

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow.columns import contains_blob, plain_type, primary_key
from lancegate.core.arrow.row_streams import Batches
from lancegate.core.arrow.spools import Spool, compacted, spooled
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.processes.deadlines import check_deadline
from lancegate.door.access import commits, editing, incoming
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.lsm import upserts
from lancegate.door.writes import committing, merge_conditions
from lancegate.door.writes.committing import Written
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.writes import merges
from lancegate.engine.writes.edits import with_place
from lancegate.engine.writes.merges import SOURCE_ROW
from lancegate.engine.writes.merges import Merge as Merge


def _actions(plan: Merge) -> list[Action]:
    deletes = plan.delete_matched or plan.delete_unmatched
    wanted = {Action.INSERT: plan.insert, Action.UPDATE: plan.update, Action.DELETE: deletes}
    if not any(wanted.values()):
        raise InvalidInput("The merge would do nothing. Ask it to update, insert or delete.")
    if plan.update and plan.delete_matched:
        raise InvalidInput("A merge can update the rows that match or delete them, but not both.")
    return [*(action for action, is_used in wanted.items() if is_used), Action.SELECT]


def open_to_merge(caller: Caller, ref: TableRef, plan: Merge, at: At = LATEST) -> OpenTable:
    first, *others = _actions(plan)
    return open_table(caller, ref, first, at, also=others, detail="merge")


def merge(table: OpenTable, rows: pa.RecordBatchReader, plan: Merge) -> Written:
    """The rows may hold only some columns: a row that is updated keeps the others."""
    table.expect(*_actions(plan))
    typed = incoming.for_table(table, rows)
    plan, rows = _checked(table, plan, typed.schema), pa.RecordBatchReader.from_batches(typed.schema, typed)
    if isinstance(taken := upserts.take(table, rows, plan), Written):
        return taken
    rows = taken
    with spooled(rows.schema, rows, settings.SPOOL) as source:  # received before locking, and readable again on a retry
        return committing.apply(
            table, Change.ROWS, lambda current: _merge_in_current_types(current, table, source, plan)
        )


def _merge_in_current_types(current: OpenTable, opened: OpenTable, source: Spool, plan: Merge) -> Written:
    """The table's columns may have changed since it was opened."""
    if current.stored_schema.equals(opened.stored_schema, check_metadata=True):
        return _merge(current, source, plan)
    typed = incoming.for_table(current, pa.RecordBatchReader.from_batches(source.schema, source))
    with spooled(typed.schema, typed, settings.SPOOL) as converted:
        return _merge(current, converted, _checked(current, plan, typed.schema))


def _checked(table: OpenTable, plan: Merge, source: pa.Schema) -> Merge:
    key = primary_key(table.schema)
    on = list(dict.fromkeys(plan.on or key))
    if not on:
        raise InvalidInput("Name the columns to merge on, as the table has no primary key.")
    for name in on:
        field = table.clear_field(name)
        if name not in source.names:
            raise InvalidInput(f"The rows lack {name!r}, which they are to be merged on.")
        if contains_blob(field):
            raise InvalidInput(f"Rows cannot be merged on the blob column {name!r}.")
    if plan.update or plan.insert:
        check_merge_key(table, set(on))
    return replace(plan, on=on)


def check_merge_key(table: OpenTable, columns: set[str]) -> None:
    key = primary_key(table.schema)
    if table.is_filtered and not (key and columns == set(key)):
        table.refuse("Under a row filter, a merge that updates or inserts must be on the table's primary key.")


def _merge(table: OpenTable, source: Spool, plan: Merge) -> Written:
    has_blobs = any(map(contains_blob, table.schema))
    has_condition = plan.update_where is not None or plan.delete_where is not None
    needs_steps = table.is_restricted or has_blobs or has_condition or bool(computed.declared(table.stored_schema))
    if needs_steps or merges.could_repeat_keys(commits.snapshot(table), source, plan, settings.SPOOL):
        with editing.Editor(table) as edit:
            return _merge_by_steps(table, source, plan, edit)
    return merges.merge_in_lance(commits.snapshot(table), source, plan, table.caller.user)


def _merge_by_steps(table: OpenTable, source: Spool, plan: Merge, edit: editing.Editor) -> Written:
    """Merge without Lance's merge, which lacks some conditions, reads hidden rows, loads blobs and lets keys repeat."""
    condition = None
    if plan.update and plan.update_where is not None:
        condition = merge_conditions.parse(table, plan.update_where, source.schema)
    keys, pairs = _pairs(table, source, plan)
    inserted = updated = deleted = 0
    if plan.update and len(pairs):
        if len(pairs[ADDRESS].unique()) < len(pairs):
            raise InvalidInput("The merge is ambiguous: several incoming rows match the same row of the table.")
        # Key columns are not rewritten: they are unchanged, and an index on them would lose the rewritten fragments.
        changing = [field for field in source.schema if field.name not in plan.on] or source.schema
        updated = edit.change(pa.schema(changing), _changed_rows(table, source, pairs, condition))
    if plan.delete_matched:
        deleted += edit.delete(pairs[ADDRESS].unique())
    if plan.delete_unmatched:
        candidates = [batch[ADDRESS] for batch in editing.places(table, plan.delete_where)]
        addresses = pa.chunked_array(candidates, pa.uint64()).combine_chunks()
        deleted += edit.delete(addresses.filter(pc.invert(pc.is_in(addresses, pairs[ADDRESS].unique()))))
    if plan.insert:
        is_new = pc.invert(pc.is_in(pa.arange(0, len(keys)), pairs[SOURCE_ROW].unique()))
        if pc.any(is_new).as_py():
            inserted = edit.append(Batches(source.schema, _new_rows(source, is_new)))
    check_deadline(plan.deadline)
    return Written(edit.commit(), inserted, updated, deleted)


def _pairs(table: OpenTable, source: Spool, plan: Merge) -> tuple[pa.Table, pa.Table]:
    """The incoming keys, and the visible rows that they match."""
    schema = pa.schema(source.schema.field(name) for name in plan.on)
    for field in schema:
        if pa.types.is_nested(plain_type(field.type)):
            raise InvalidInput(f"In this table, rows cannot be merged on the nested column {field.name!r}.")
    keys = pa.Table.from_batches((compacted(batch, plan.on) for batch in source), schema)
    if plan.update or plan.insert:
        incoming.check_no_hidden_keys(table, keys)
    return keys, editing.matches(table, keys)


def _changed_rows(
    table: OpenTable, source: Spool, pairs: pa.Table, condition: merge_conditions.Condition | None
) -> Iterator[pa.RecordBatch]:
    start, numbers = 0, pairs[SOURCE_ROW].to_numpy()
    for batch in source:
        first, end = numbers.searchsorted([start, start + len(batch)])
        for own in filter(len, pairs[first:end].to_batches()):
            rows = with_place(batch.take(pc.subtract(own[SOURCE_ROW], start)), own)
            if condition is not None:
                rows = rows.filter(condition.holds(table, rows))
            if len(rows):
                yield rows
        start += len(batch)


def _new_rows(source: Spool, is_new: pa.Array) -> Iterator[pa.RecordBatch]:
    start = 0
    for batch in source:
        yield batch.filter(is_new[start : start + len(batch)])
        start += len(batch)
