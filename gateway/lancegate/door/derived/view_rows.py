"""Brings the rows of a materialized view in line with what its query gives, in one commit.

Rows are matched by value, so the view needs no hidden column. One that stays the same is never written again, and
keeps its computed columns and its place in each index.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from django.conf import settings
from django.utils import timezone

from lancegate.core.arrow.columns import is_text, is_vector
from lancegate.core.arrow.spools import Spool
from lancegate.core.errors import Conflict
from lancegate.core.expressions.quoting import quote_column, quote_string
from lancegate.door.access import editing, incoming, metadata, whole_table
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived.view_freshness import Mark
from lancegate.door.reads import scanning
from lancegate.door.sql import sql_writes, table_sources
from lancegate.door.writes import committing
from lancegate.door.writes.committing import Written
from lancegate.engine import fragments
from lancegate.engine.derived import matching
from lancegate.engine.fragments import NO_ROWS, Numbers
from lancegate.engine.reads.scans import ROW_ID
from lancegate.engine.versions import differences
from lancegate.records.views.models import View

# The rows to delete are looked up by one of their columns, if it has this few values and they are this short.
_MOST_KEYS, _LONGEST_KEY = 2000, 500


class NotInView(Exception):
    """The view lacks a row that its query once gave, so only a rebuild can put it right."""


def changed_rows(before: OpenTable, after: OpenTable, columns: list[str]) -> tuple[Numbers, Numbers] | None:
    """The ids of the source rows that were removed and added, comparing only these columns.

    None if the columns themselves have changed, or so many rows that reading them twice would cost more.
    """
    shapes = [
        [(ids.get(name), name in table.schema.names and table.schema.field(name).type) for name in columns]
        for table in (before, after)
        for ids in [metadata.field_ids(table)]
    ]
    if shapes[0] != shapes[1]:
        return None
    old, new = (differences.Side(whole_table.snapshot(table), columns) for table in (before, after))
    gone, come = differences.unequal_rows(old, new, str(settings.SPOOL))
    return None if len(gone) > max(metadata.rows_for_planning(after), 1000) else (gone, come)


@dataclass(frozen=True)
class Rows:
    """What a query gave, in the view's columns: all of it, or only the rows with the ``chosen`` numbers."""

    spool: Spool
    count: int
    chosen: Numbers | None = None

    def only(self, chosen: Numbers) -> "Rows":
        return Rows(self.spool, len(chosen), chosen)

    def __iter__(self) -> Iterator[tuple[pa.RecordBatch, Numbers]]:
        start = 0
        for batch in self.spool if self.count else ():
            numbers, start = np.arange(start, start + len(batch), dtype=np.uint64), start + len(batch)
            if self.chosen is None:
                yield batch, numbers
            elif (kept := fragments.is_among(numbers, self.chosen)).any():
                yield batch.filter(kept), numbers[kept]


class Refresh:
    """``table`` is from ``open_to_refresh``. Hold the view's refresh lock for as long as this is used."""

    def __init__(self, table: OpenTable, view: View, progress: Callable[[str, float], None]) -> None:
        self._table, self._columns, self._progress = table, view.columns, progress
        self._state = View.objects.filter(id=view.id)
        self._steady = [name for name in view.columns if not is_vector(table.field(name).type)]

    def replace_all(self, rows: Rows, reflects: list[Mark]) -> Written:
        self._state.update(version=self._table.version, reflects=None)
        new, leaving = self._compare(self._table, rows)
        return self._commit(new, leaving, lambda current: self._compare(current, rows)[1], reflects)

    def replace_some(self, old: Rows, new: Rows, reflects: list[Mark]) -> Written:
        """Replace the rows ``old`` with ``new``. If one is missing, raises ``NotInView`` before writing anything."""
        parts = [each[:2] for each in matching.match(old, new, old.count + new.count, settings.SPOOL)]
        old, new = (rows.only(matching.joined(part[side] for part in parts)) for side, rows in enumerate((old, new)))
        return self._commit(new, self._find(self._table, old), lambda current: self._find(current, old), reflects)

    def _compare(self, table: OpenTable, rows: Rows) -> tuple[Rows, Numbers]:
        """The rows that the view lacks, and the ids of those that it should not have."""
        if not (count := scanning.count(table)):
            return rows, NO_ROWS
        parts = [each[:2] for each in matching.match(rows, self._stored(table), rows.count + count, settings.SPOOL)]
        return rows.only(matching.joined(part[0] for part in parts)), matching.joined(part[1] for part in parts)

    def _find(self, table: OpenTable, rows: Rows) -> Numbers:
        if not rows.count:
            return NO_ROWS
        among, count = None, scanning.count(table)
        if where := _narrowest_filter(rows):
            found = scanning.scan(table, columns=[], where=where, with_row_id=True)
            among = matching.joined(np.asarray(batch[ROW_ID]) for batch in found)
            count = len(among)
        parts = matching.match(rows, self._stored(table, among), rows.count + count, settings.SPOOL)
        ids = matching.joined(part.right_matched for part in parts)
        return ids if len(ids) == rows.count else self._find_without_vectors(table, rows, among, count)

    def _find_without_vectors(self, table: OpenTable, rows: Rows, among: Numbers | None, count: int) -> Numbers:
        """Match rows without their vectors, whose last digits vary between model calls. Raises if it is ambiguous."""
        if not 0 < len(self._steady) < len(self._columns):
            raise NotInView
        # Each row is looked up twice, so that a lookalike row that should stay shows up as an extra match.
        wanted = ((batch.select(self._steady), numbers) for batch, numbers in itertools.chain(rows, rows))
        stored = ((batch.select(self._steady), ids) for batch, ids in self._stored(table, among))
        parts = matching.match(wanted, stored, 2 * rows.count + count, settings.SPOOL)
        if len(ids := matching.joined(part.right_matched for part in parts)) != rows.count:
            raise NotInView
        return ids

    def _stored(self, table: OpenTable, among: Numbers | None = None) -> matching.Numbered:
        scan = table_sources.Scan(table, self._columns, with_row_id=True, for_copying=True)
        scan.stream(among)
        for batch in scan.read([*self._columns, ROW_ID], [], None):
            self._progress("comparing", 0.5)
            yield batch.select(self._columns), np.asarray(batch[ROW_ID])

    def _commit(
        self, new: Rows, leaving: Numbers, find_again: Callable[[OpenTable], Numbers], reflects: list[Mark]
    ) -> Written:
        self._progress("writing", 0.6)

        def attempt(current: OpenTable) -> Written:
            if not self._state.filter(version=current.version).exists():
                raise Conflict(f"Another program wrote to {current.ref} during its refresh. Refresh it again.")
            ids = leaving if current.version == self._table.version else find_again(current)  # upkeep moves rows
            written = _write(current, new, ids) if new.count or len(ids) else Written(current.version)
            now = timezone.now()
            self._state.update(
                version=written.version, reflects=reflects, refreshed_at=now, tried_at=now, failures=0, error=""
            )
            return written

        return committing.apply(self._table, Change.ROWS, attempt)


def _write(current: OpenTable, rows: Rows, leaving: Numbers) -> Written:
    with editing.Editor(current) as edit:
        sql_writes.delete_by_ids(current, edit, pa.array(leaving))
        if rows.count:
            reader = pa.RecordBatchReader.from_batches(rows.spool.schema, (batch for batch, _ in rows))
            edit.append(incoming.for_table(current, reader))
        return Written(edit.commit(), inserted=rows.count, deleted=len(leaving))


def _narrowest_filter(rows: Rows) -> str | None:
    """Build a cheap IN filter that all these rows pass, or None if no column is suitable."""
    kinds = ((each.name, each.type) for each in rows.spool.schema)
    values: dict[str, set[int | str]] = {
        name: set() for name, kind in kinds if is_text(kind) or pa.types.is_signed_integer(kind)
    }
    for batch, _ in rows:
        for name, seen in list(values.items()):
            column = batch[name]
            is_long = is_text(column.type) and (pc.max(pc.binary_length(column)).as_py() or 0) > _LONGEST_KEY
            if column.null_count or is_long or len(distinct := column.unique()) + len(seen) > _MOST_KEYS:
                del values[name]
            else:
                seen.update(distinct.to_pylist())
    usable = [name for name in values if not any("\0" in str(each) for each in values[name])]
    if not usable:
        return None
    name = max(usable, key=lambda name: len(values[name]))
    listed = (quote_string(each) if isinstance(each, str) else str(each) for each in values[name])
    return f"{quote_column(name)} IN ({', '.join(listed)})"
