"""Compares two versions of a table as one caller sees them: the row filter and the masks hold on both sides."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import pyarrow as pa
from cachetools import LRUCache
from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import contains_blob, is_blob, primary_key, type_name
from lancegate.core.caller import Caller
from lancegate.core.diffs import ColumnChange, ColumnShape, Outline, RowChanges, RowPair, Samples
from lancegate.core.errors import InvalidInput, VersionNotFound
from lancegate.core.names import At, TableRef
from lancegate.core.processes import caches
from lancegate.core.versions import Point
from lancegate.door.access import metadata
from lancegate.door.access.governed_diffs import TwoVersions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import scanning
from lancegate.door.versions.history import point_of
from lancegate.engine.versions.differences import Effort, Identity

# Paging through samples must not compare the rows again for each page.
_compared: LRUCache[object, RowChanges] = LRUCache(32)
_lock = threading.Lock()
caches.holds_values_in(_compared, _lock)


def open_comparison(caller: Caller, ref: TableRef, before: At, after: At, key: Sequence[str] = ()) -> "Comparison":
    tables = [scanning.drained(open_table(caller, ref, Action.SELECT, at, detail="diff")) for at in (before, after)]
    return Comparison(*(table.moved_to(point_of(table).at) for table in tables), key=key)


class Comparison:
    """``key`` names columns of the later side. The default is the primary key, or else stable row ids."""

    def __init__(self, before: OpenTable, after: OpenTable, *, key: Sequence[str] = ()) -> None:
        self.before, self.after = before, after
        self._names = _same_columns(before, after)
        # A column whose type changed has no values in common.
        self.compared = {new: old for new, old in self._names.items() if _kind(before, old) == _kind(after, new)}
        self._versions = TwoVersions(before, after, self.compared)
        self._key = tuple(self._checked_key(key) if key else self._default_key())

    @property
    def possible_keys(self) -> list[str]:
        """The columns that are on both sides, unmasked and free of blobs."""
        old, new = (table.clear_schema for table in (self.before, self.after))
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
        if not all(map(metadata.has_stable_row_ids, (self.before, self.after))):
            return Identity()
        try:
            return Identity(row_ids_below=metadata.next_row_id(self.after.moved_to(self._ancestor().at)))
        except VersionNotFound:
            return Identity()

    def _ancestor(self) -> Point:
        """The last version that both sides come from."""
        branches = metadata.branches(self.after)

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
        pairs = [(before.stored_schema.field(old), after.stored_schema.field(new)) for new, old in self._names.items()]
        columns += [ColumnChange(_shape(old), _shape(new)) for old, new in pairs if not old.equals(new)]
        annotated = [(before.schema, after.schema), *pairs]
        old_indexes, new_indexes = (
            {(each.name, each.type): each for each in metadata.index_shapes(side)} for side in (before, after)
        )
        matched_by: Literal["key", "row_id", "content"] = (
            "key" if self._key else "row_id" if self._identity else "content"
        )
        return Outline(
            before=point_of(before),
            after=point_of(after),
            columns=columns,
            metadata_changed=any((old.metadata or {}) != (new.metadata or {}) for old, new in annotated),
            added_indexes=[index for name, index in new_indexes.items() if name not in old_indexes],
            removed_indexes=[index for name, index in old_indexes.items() if name not in new_indexes],
            matched_by=matched_by,
            key=self._key,
        )

    def rows(self) -> RowChanges:
        """Raises ``DiffTooLarge`` if a request should not wait for it."""
        key = (*((table.rows_key, frozenset(table.masks.items())) for table in (self.before, self.after)), self._key)
        with _lock:
            changes = _compared.get(key)
        if changes is None:
            changes = self._versions.compare(
                self._identity, Effort(settings.DIFF_MAX_ROWS, settings.DIFF_MAX_BLOB_BYTES)
            )
            if self.before.has_steady_rows and self.after.has_steady_rows:
                with _lock:
                    _compared[key] = changes
        return changes

    def rows_without_limit(self, report: Callable[[float], None]) -> RowChanges:
        # Progress is a fraction of all rows, hidden ones too.
        return self._versions.compare(
            self._identity, Effort(report=(lambda _: report(0)) if self.after.is_filtered else report)
        )

    def samples(self, pairs: Sequence[RowPair]) -> Samples:
        return self._versions.samples(pairs)


def _same_columns(before: OpenTable, after: OpenTable) -> dict[str, str]:
    """For each column on both sides, its later name and its earlier one. A rename keeps Lance's id of the column."""
    old, new = metadata.field_ids(before), metadata.field_ids(after)
    renamed = {number: name for name, number in old.items() if name not in new}
    return {
        name: name if name in old else renamed[number]
        for name, number in new.items()
        if name in old or number in renamed
    }


def _kind(table: OpenTable, name: str) -> object:
    field = table.stored_schema.field(name)
    return field.type, is_blob(field)


def _shape(field: pa.Field) -> ColumnShape:
    return ColumnShape(field.name, type_name(field), field.nullable)
