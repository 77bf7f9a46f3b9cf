"""What a change to rows reads and writes. It reads visible rows unmasked, so nothing from here is for the caller."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from django.conf import settings

from lancegate.core.actions import Action
from lancegate.door.access import commits, incoming, predicates
from lancegate.door.access.tables import OpenTable
from lancegate.engine.reads import scans
from lancegate.engine.transfers import copies
from lancegate.engine.writes import merges
from lancegate.engine.writes.edits import Edit


def start(current: OpenTable) -> Edit:
    return Edit(commits.snapshot(current), settings.SPOOL, current.record.catalog.external_bases)


def places(current: OpenTable, where: str | None, columns: Iterable[str] = ()) -> Iterator[pa.RecordBatch]:
    """These columns, the row id and the row address of each visible row that passes ``where``."""
    snapshot, rows = commits.snapshot(current), predicates._matching_rows(current, where)
    reader = scans.read(snapshot, rows, list(columns), with_row_id=True, with_row_address=True)

    def batches() -> Iterator[pa.RecordBatch]:
        with predicates.hiding_row_values(current):
            yield from filter(len, reader)

    return batches()


def matches(current: OpenTable, keys: pa.Table) -> pa.Table:
    """Pairs each of these keys with the visible rows that have it."""
    with predicates.hiding_row_values(current):
        return merges.matches(commits.snapshot(current), keys, current._rules.row_filter)


def write_to_append(table: OpenTable, rows: pa.RecordBatchReader) -> list[copies.Fragment]:
    """Check rows as for an insert and write their files, without the write lock. A later change commits them."""
    table.expect(Action.INSERT)
    checked = incoming.new_rows(table, rows)
    return copies.write(table._snapshot, checked.schema, checked)


def write_to_replace(table: OpenTable, rows: pa.RecordBatchReader) -> list[copies.Fragment]:
    """As ``write_to_append``, for rows that will replace the table's rows and columns."""
    commits._authorize(table, commits.Change.REPLACE)
    checked = incoming.for_table(table, rows, rows.schema)
    return copies.write(table._snapshot, checked.schema, checked, to_replace=True)
