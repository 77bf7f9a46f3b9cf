"""Compares two versions of a table as one caller sees them: the row filter and the masks hold on both sides."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache
from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.columns import contains_blob, is_blob, primary_key, type_name
from lancegate.core.diffs import ColumnChange, ColumnShape, Outline, RowChanges, RowPair
from lancegate.core.errors import InvalidInput, VersionNotFound
from lancegate.core.names import At, TableRef
from lancegate.core.versions import Point
from lancegate.door.access import masks, predicates
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import scanning
from lancegate.door.versions.history import moved_to, point_of
from lancegate.engine import fragments
from lancegate.engine.reads import scans
from lancegate.engine.reads.scans import ROW_ID, Rows
from lancegate.engine.versions import differences, history, references
from lancegate.engine.versions.differences import Effort, Identity, Side

# Paging through samples must not compare the rows again for each page.
_compared: LRUCache[object, RowChanges] = LRUCache(32)
_lock = threading.Lock()


@dataclass(frozen=True)
class Samples:
    """Rows of one kind, with their row ids. Changed rows are on both sides, in the same order."""

    before: pa.Table | None
    after: pa.Table | None
    changed_columns: list[list[str]]  # for each changed row, by their later names


def open_comparison(caller: Caller, ref: TableRef, before: At, after: At, key: Sequence[str] = ()) -> "Comparison":
    tables = [scanning.drained(open_table(caller, ref, Action.SELECT, at, detail="diff")) for at in (before, after)]
    return Comparison(*(moved_to(table, point_of(table).at) for table in tables), key=key)


class Comparison:
    """``key`` names columns of the later side. The default is the primary key, or else stable row ids."""

    def __init__(self, before: OpenTable, after: OpenTable, *, key: Sequence[str] = ()) -> None:
        before._expect(Action.SELECT)
        after._expect(Action.SELECT)
        self.before, self.after = before, after
        self._names = _same_columns(before, after)
        # A column whose type changed has no values in common.
        self.compared = {new: old for new, old in self._names.items() if _kind(before, old) == _kind(after, new)}
        self._sides = _side(before, list(self.compared.values())), _side(after, list(self.compared))
        self._key = tuple(self._checked_key(key) if key else self._default_key())

    @property
    def possible_keys(self) -> list[str]:
        """The columns that are on both sides, unmasked and free of blobs."""
        old, new = (table._rules.clear_schema for table in (self.before, self.after))
        return [each.name for each in new if self.compared.get(each.name) in old.names and not contains_blob(each)]

    def _checked_key(self, key: Sequence[str]) -> Sequence[str]:
        for name in key:
            if contains_blob(self.after.clear_field(name)) or name not in self.compared:
                raise InvalidInput(
                    f"{name!r} must be on both sides, with one type and no blob, to be a key.", field="key"
                )
            self.before.clear_field(self.compared[name])
        return key

    def _default_key(self) -> Sequence[str]:
        key = primary_key(self.after.schema)
        return key if set(key) <= set(self.possible_keys) else ()

    @cached_property
    def _identity(self) -> Identity:
        if self._key:
            return Identity(key=[list(self.compared).index(name) for name in self._key])
        if not all(side.snapshot.dataset.has_stable_row_ids for side in self._sides):
            return Identity()
        try:
            return Identity(row_ids_below=fragments.next_row_id(moved_to(self.after, self._ancestor().at)._snapshot))
        except VersionNotFound:
            return Identity()

    def _ancestor(self) -> Point:
        """The last version that both sides come from."""
        branches = references.branches(self.after._snapshot)

        def lineage(point: Point) -> dict[str | None, int]:
            earlier = lineage(branches[point.branch].fork) if point.branch in branches else {}
            return {point.branch: point.version, **earlier}

        one, other = lineage(point_of(self.before)), lineage(point_of(self.after))
        line = next((line for line in one if line in other), None)
        return Point(line, min(one.get(line, 0), other.get(line, 0)))

    @cached_property
    def outline(self) -> Outline:
        before, after = self.before, self.after
        columns = [ColumnChange(None, _shape(field)) for field in after.schema if field.name not in self._names]
        columns += [ColumnChange(_shape(f), None) for f in before.schema if f.name not in self._names.values()]
        pairs = [
            (before._snapshot.schema.field(old), after._snapshot.schema.field(new)) for new, old in self._names.items()
        ]
        columns += [ColumnChange(_shape(old), _shape(new)) for old, new in pairs if not old.equals(new)]
        metadata = [(before.schema, after.schema), *pairs]
        old_indexes, new_indexes = (
            {(each.name, each.type): each for each in history.indexes(side.snapshot)} for side in self._sides
        )
        matched_by: Literal["key", "row_id", "content"] = (
            "key" if self._key else "row_id" if self._identity else "content"
        )
        return Outline(
            before=point_of(before),
            after=point_of(after),
            columns=columns,
            metadata_changed=any((old.metadata or {}) != (new.metadata or {}) for old, new in metadata),
            added_indexes=[index for name, index in new_indexes.items() if name not in old_indexes],
            removed_indexes=[index for name, index in old_indexes.items() if name not in new_indexes],
            matched_by=matched_by,
            key=self._key,
        )

    def rows(self) -> RowChanges:
        """Raises ``DiffTooLarge`` if a request should not wait for it."""
        rules = [(side.snapshot.serial, side.row_filter) for side in self._sides]
        key = (*rules, *(frozenset(table.masks.items()) for table in (self.before, self.after)), self._key)
        with _lock:
            changes = _compared.get(key)
        if changes is None:
            changes = self._compare(Effort(settings.DIFF_MAX_ROWS, settings.DIFF_MAX_BLOB_BYTES))
            if self.before._rules.is_steady and self.after._rules.is_steady:
                with _lock:
                    _compared[key] = changes
        return changes

    def rows_without_limit(self, report: Callable[[float], None]) -> RowChanges:
        # The share that is done is a share of all rows, hidden ones too.
        return self._compare(Effort(report=(lambda _: report(0)) if self.after.is_filtered else report))

    def _compare(self, effort: Effort) -> RowChanges:
        # A row filter may mean something else, or nothing, under another schema.
        is_alike = (
            self.before.schema.equals(self.after.schema) and self._sides[0].row_filter == self._sides[1].row_filter
        )
        with predicates.hiding_row_values(self.after):
            return differences.compare(
                *self._sides,
                self._identity,
                effort,
                str(settings.SPOOL),
                trust_files=not self.after.is_filtered or (is_alike and len(self.compared) == len(self.after.schema)),
            )

    def samples(self, pairs: Sequence[RowPair]) -> Samples:
        """The rows with these ids, of one kind. One that the caller cannot see on either side is left out."""
        found = [
            self._take(table, [pair[side] for pair in pairs]) for side, table in enumerate((self.before, self.after))
        ]
        known = [set(rows[ROW_ID].to_pylist()) | {None} for rows in found]
        pairs = [pair for pair in pairs if pair[0] in known[0] and pair[1] in known[1]]
        old, new = (_in_order(rows, [pair[side] for pair in pairs]) for side, rows in enumerate(found))
        names, changed = list(self.compared), []
        if len(old) and len(new):
            changed = [[names[at] for at in row] for row in differences.changed_columns(*self._sides, old, new)]
        before, after = (
            pa.Table.from_batches([table._governed(rows.drop_columns([scans.ADDRESS]))]) if len(rows) else None
            for table, rows in ((self.before, old), (self.after, new))
        )
        return Samples(before, after, changed)

    def _take(self, table: OpenTable, ids: list[int | None]) -> pa.RecordBatch:
        rows = Rows(table._rules.row_filter, [each for each in ids if each is not None])
        with predicates.hiding_row_values(table):
            reader = scans.read(table._snapshot, rows, table.schema.names, with_row_id=True, with_row_address=True)
            return pa.concat_batches([*reader] or [pa.RecordBatch.from_pylist([], reader.schema)])


def _in_order(rows: pa.RecordBatch, ids: list[int | None]) -> pa.RecordBatch:
    return rows.take(pc.index_in(pa.array(ids, pa.uint64()).drop_null(), rows[ROW_ID]))


def _side(table: OpenTable, columns: list[str]) -> Side:
    rules = table._rules
    return Side(
        table._snapshot,
        columns,
        rules.row_filter,
        lambda name, values: masks.masked_values(values, rules.masks, (name,)),
    )


def _same_columns(before: OpenTable, after: OpenTable) -> dict[str, str]:
    """For each column on both sides, its later name and its earlier one. A rename keeps Lance's id of the column."""
    old, new = scans.field_ids(before._snapshot), scans.field_ids(after._snapshot)
    renamed = {number: name for name, number in old.items() if name not in new}
    return {
        name: name if name in old else renamed[number]
        for name, number in new.items()
        if name in old or number in renamed
    }


def _kind(table: OpenTable, name: str) -> object:
    field = table._snapshot.schema.field(name)
    return field.type, is_blob(field)


def _shape(field: pa.Field) -> ColumnShape:
    return ColumnShape(field.name, type_name(field), field.nullable)
