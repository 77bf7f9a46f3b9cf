"""Compares the rows of two versions. Each side's row filter and masks are applied before the comparison."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.diffs import RowChanges, RowPair, Samples
from lancegate.door.access import governed, masks, predicates
from lancegate.door.access.tables import OpenTable
from lancegate.engine.reads import scans
from lancegate.engine.reads.scans import Rows
from lancegate.engine.versions import differences
from lancegate.engine.versions.differences import Effort, Identity, Side


class TwoVersions:
    """``columns`` maps the later name of each column to compare to its earlier one."""

    def __init__(self, before: OpenTable, after: OpenTable, columns: Mapping[str, str]) -> None:
        before.expect(Action.SELECT)
        after.expect(Action.SELECT)
        after.expect_history()
        self._tables, self._names = (before, after), list(columns)
        self._sides = _side(before, list(columns.values())), _side(after, self._names)

    def compare(self, identity: Identity, effort: Effort) -> RowChanges:
        before, after = self._tables
        # A row filter may mean something else, or nothing, under another schema.
        is_alike = before.schema.equals(after.schema) and self._sides[0].row_filter == self._sides[1].row_filter
        trust_files = not after.is_filtered or (is_alike and len(self._names) == len(after.schema))
        with predicates.hiding_row_values(after):
            return differences.compare(*self._sides, identity, effort, str(settings.SPOOL), trust_files=trust_files)

    def samples(self, pairs: Sequence[RowPair]) -> Samples:
        """Read these row pairs, all of one kind of change. A pair is left out if the row filter hides either row."""
        found = [_take(table, [pair[side] for pair in pairs]) for side, table in enumerate(self._tables)]
        old, new = differences.side_by_side(pairs, found)
        changed = []
        if len(old) and len(new):
            changed = [[self._names[at] for at in row] for row in differences.changed_columns(*self._sides, old, new)]
        before, after = (
            pa.Table.from_batches([governed._masked(table, rows.drop_columns([scans.ADDRESS]))]) if len(rows) else None
            for table, rows in zip(self._tables, (old, new), strict=True)
        )
        return Samples(before, after, changed)


def _side(table: OpenTable, columns: list[str]) -> Side:
    rules = table._rules
    return Side(
        table._snapshot,
        columns,
        rules.row_filter,
        lambda name, values: masks.masked_values(values, rules.masks, (name,)),
    )


def _take(table: OpenTable, ids: list[int | None]) -> pa.RecordBatch:
    rows = Rows(table._rules.row_filter, [each for each in ids if each is not None])
    with predicates.hiding_row_values(table):
        reader = scans.read(table._snapshot, rows, table.schema.names, with_row_id=True, with_row_address=True)
        return pa.concat_batches([*reader] or [pa.RecordBatch.from_pylist([], reader.schema)])
