"""Commits what a SQL UPDATE, DELETE or MERGE has worked out from the rows that its caller may see."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.arrow.row_streams import Batches
from lancegate.door.access import commits, editing, incoming
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import computing
from lancegate.door.writes import committing
from lancegate.door.writes.committing import Written
from lancegate.engine.reads.scans import ADDRESS, ROW_ID
from lancegate.engine.writes.edits import with_place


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
        with work_out(current) as changes, editing.Editor(current) as edit:
            deleted = delete_by_ids(current, edit, changes.deleted)
            updated = _change(current, edit, changes.changed) if changes.changed is not None else 0
            inserted = edit.append(incoming.for_table(current, changes.added)) if changes.added is not None else 0
            version = edit.commit() if deleted or updated or inserted else current.version
            return Written(version, inserted, updated, deleted)

    return committing.apply(table, commits.Change.ROWS, attempt)


def delete_by_ids(table: OpenTable, edit: editing.Editor, row_ids: pa.Array) -> int:
    step = 2**16
    pieces = (editing.places_of(table, row_ids[start : start + step]) for start in range(0, len(row_ids), step))
    return sum(edit.delete(places[ADDRESS]) for places in pieces)


def _change(table: OpenTable, edit: editing.Editor, rows: pa.RecordBatchReader) -> int:
    given = pa.schema(field for field in rows.schema if field.name != ROW_ID)
    computing.check_settable(table.stored_schema, given.names)
    incoming.check_unmasked(table, given.names)  # even if no row matches

    def typed(batches: list[pa.RecordBatch]) -> Batches:
        return incoming.for_table(table, pa.RecordBatchReader.from_batches(given, batches))

    def changed() -> Iterator[pa.RecordBatch]:
        for batch in filter(len, rows):
            (values,) = typed([batch.select(given.names)])
            yield with_place(values, editing.places_of(table, batch[ROW_ID]))

    return edit.change(typed([]).schema, changed())
