"""The reads and writes of a row change. Visible rows are read unmasked, so never return them to the caller."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import pyarrow as pa
from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import primary_key
from lancegate.core.arrow.row_streams import Batches, overlaid
from lancegate.door.access import commits, incoming, predicates
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived.computing import Computer
from lancegate.engine.reads import scans
from lancegate.engine.transfers import copies
from lancegate.engine.writes import edits, merges
from lancegate.engine.writes.edits import Edit


class Editor:
    """One commit of row changes. It enforces the caller's actions, row filter and masks on every new value.

    Rows get their computed columns here, before they are checked. The rows to change or delete must be ones that
    ``places``, ``places_of`` or ``matches`` gave.
    """

    def __init__(self, current: OpenTable) -> None:
        self._table = current
        self._edit = Edit(commits.snapshot(current), settings.SPOOL, current.record.catalog.external_bases)
        self._computer = Computer(current, current._snapshot)

    def __enter__(self) -> Self:
        self._edit.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._edit.__exit__(*error)

    def append(self, rows: Batches, *, ingest: bool = False) -> int:
        self._table.expect(Action.INSERT)
        rows = self._computer.adding(rows, ingest=ingest)
        return self._edit.append(rows.schema, incoming.insertable(self._table, rows), ingest=ingest)

    def change(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, ingest: bool = False) -> int:
        """Each batch holds the new values of the columns of ``schema``, and each row's id and address."""
        table = self._table
        table.expect(Action.UPDATE)
        given = schema.names
        schema, batches = self._computer.changing(schema, batches, ingest=ingest)
        key = primary_key(table.stored_schema)
        key = key if set(key) & set(schema.names) else []
        kept = [name for name in dict.fromkeys([*incoming.filter_columns(table), *key]) if name not in schema.names]

        def checked() -> Iterator[pa.RecordBatch]:
            for batch in batches:
                incoming.check_unmasked(table, given)
                if table.is_filtered:
                    rows = overlaid(edits.take(table._snapshot, batch[scans.ROW_ID], kept), batch.select(schema.names))
                    incoming.check_inside_filter(table, rows)
                    if key:
                        incoming.check_no_hidden_keys(table, rows)
                yield batch

        return self._edit.change(schema, checked(), ingest=ingest)

    def delete(self, addresses: pa.Array) -> int:
        self._table.expect(Action.DELETE)
        return self._edit.delete(addresses)

    def commit(self) -> int:
        self._computer.finish()
        return self._edit.commit(self._table.caller.user)


def places(current: OpenTable, where: str | None, columns: Iterable[str] = ()) -> Iterator[pa.RecordBatch]:
    """These columns, the row id and the row address of each visible row that passes ``where``."""
    snapshot, rows = (
        commits.snapshot(current),
        predicates._within_row_filter(current, predicates._asked_rows(current, where)),
    )
    reader = scans.read(snapshot, rows, list(columns), with_row_id=True, with_row_address=True)

    def batches() -> Iterator[pa.RecordBatch]:
        with predicates.hiding_row_values(current):
            yield from filter(len, reader)

    return batches()


def places_of(current: OpenTable, row_ids: pa.Array) -> pa.RecordBatch:
    """As ``places``, for one or more row ids that were found elsewhere. Refuses the id of a hidden row."""
    rows = edits.take(commits.snapshot(current), row_ids, [*incoming.filter_columns(current), scans.ADDRESS])
    incoming.check_inside_filter(current, rows)
    return pa.record_batch({scans.ROW_ID: row_ids, scans.ADDRESS: rows[scans.ADDRESS].combine_chunks()})


def matches(current: OpenTable, keys: pa.Table) -> pa.Table:
    """Pairs each of these keys with the visible rows that have it."""
    with predicates.hiding_row_values(current):
        return merges.matches(commits.snapshot(current), keys, current._rules.row_filter)


def write_to_append(table: OpenTable, rows: pa.RecordBatchReader) -> list[copies.Fragment]:
    """Check rows as for an insert and write their files, without the write lock. A later change commits them."""
    table.expect(Action.INSERT)
    computer = Computer(table, table._snapshot)
    checked = incoming.insertable(table, computer.adding(incoming.for_table(table, rows)))
    written = copies.write(table._snapshot, checked.schema, checked)
    computer.finish()
    return written


def write_to_replace(table: OpenTable, rows: pa.RecordBatchReader) -> list[copies.Fragment]:
    """As ``write_to_append``, for rows that will replace the table's rows and columns."""
    commits._authorize(table, commits.Change.REPLACE)
    checked = incoming.for_table(table, rows, rows.schema)
    return copies.write(table._snapshot, checked.schema, checked, to_replace=True)
