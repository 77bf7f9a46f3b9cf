"""Commits what a SQL UPDATE, DELETE or MERGE has worked out from the rows that its caller may see."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.columns import primary_key
from lancegate.door.access import commits, editing, incoming
from lancegate.door.access.tables import OpenTable
from lancegate.door.writes import row_writes
from lancegate.door.writes.row_writes import Written
from lancegate.engine.reads.scans import ADDRESS, ROW_ID
from lancegate.engine.writes import edits
from lancegate.engine.writes.edits import Edit


@dataclass(frozen=True)
class Changes:
    """Rows are named by their ids in the version that was read, and none is named twice."""

    deleted: pa.Array
    changed: pa.RecordBatchReader | None = None  # the row id, and each column that is set
    added: pa.RecordBatchReader | None = None


def apply(table: OpenTable, work_out: Callable[[OpenTable], AbstractContextManager[Changes]]) -> Written:
    """``work_out`` reads the table under its write lock, so that no write comes between the read and the commit."""
    table.expect(Action.SELECT)

    def attempt(current: OpenTable) -> Written:
        with work_out(current) as changes, editing.start(current) as edit:
            deleted = _delete(current, edit, changes.deleted) if len(changes.deleted) else 0
            updated = _change(current, edit, changes.changed) if changes.changed is not None else 0
            inserted = _add(current, edit, changes.added) if changes.added is not None else 0
            version = edit.commit(table.caller.user) if deleted or updated or inserted else current.version
            return Written(version, inserted, updated, deleted)

    return commits.apply(table, commits.Change.ROWS, attempt)


def _old_rows(table: OpenTable, row_ids: pa.Array, also: list[str]) -> pa.Table:
    """Their places and what the row filter reads. The ids come out of the caller's query, so are checked again."""
    columns = list(dict.fromkeys([*incoming.filter_columns(table), *also]))
    rows = edits.take(commits.snapshot(table), row_ids, [*columns, ADDRESS])
    incoming.check_inside_filter(table, rows)
    return rows.append_column(ROW_ID, row_ids).combine_chunks()


def _delete(table: OpenTable, edit: Edit, row_ids: pa.Array) -> int:
    table.expect(Action.DELETE)
    step = 2**16
    pieces = (_old_rows(table, row_ids[start : start + step], []) for start in range(0, len(row_ids), step))
    return sum(edit.delete(rows[ADDRESS].chunk(0)) for rows in pieces)


def _change(table: OpenTable, edit: Edit, rows: pa.RecordBatchReader) -> int:
    table.expect(Action.UPDATE)
    given = pa.schema(field for field in rows.schema if field.name != ROW_ID)
    incoming.check_unmasked(table, given.names)
    key = primary_key(table.schema)
    key = key if table.is_filtered and set(key) & set(given.names) else []

    def typed(batches: list[pa.RecordBatch]) -> incoming.Batches:
        return incoming.for_table(table, pa.RecordBatchReader.from_batches(given, batches))

    def changed() -> Iterator[pa.RecordBatch]:
        for batch in filter(len, rows):
            (values,) = typed([batch.select(given.names)])
            old = _old_rows(table, batch[ROW_ID], key)
            new = row_writes.overlaid(old, values)
            incoming.check_inside_filter(table, new)
            if key:
                incoming.check_no_hidden_keys(table, new)
            yield row_writes.with_place(values, old.to_batches()[0])

    return edit.change(typed([]).schema, changed())


def _add(table: OpenTable, edit: Edit, rows: pa.RecordBatchReader) -> int:
    table.expect(Action.INSERT)
    typed = incoming.new_rows(table, rows)

    def checked() -> Iterator[pa.RecordBatch]:
        for batch in typed:
            incoming.check_no_hidden_keys(table, pa.table(batch))
            yield batch

    return edit.append(typed.schema, checked())
