"""Propagates tags and masks to values that the server copies or computes. It checks no permission, so do that first.

Call ``carry`` before the commit that exposes the values. If the commit fails, a column just has needless labels.
"""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from uuid import UUID

import pyarrow as pa
from django.db import connection, transaction

from lancegate.core import computed
from lancegate.core.actions import Mask
from lancegate.core.arrow.columns import is_blob
from lancegate.core.lineage import is_within, overlaps
from lancegate.core.processes import changes, locks
from lancegate.door.access import metadata
from lancegate.door.access.tables import OpenTable
from lancegate.door.people import labels
from lancegate.records.iam import principals
from lancegate.records.labels.models import ColumnOrigin, ColumnTag

LOCK = "column labels"  # no other lock is taken under it


@dataclass(frozen=True)
class Flow:
    """A column of a table, or a field of a struct, from which values come."""

    table: OpenTable
    path: tuple[str, ...]
    is_copy: bool = True  # the values are copied unchanged, not computed by an expression

    @property
    def field(self) -> pa.Field:
        field = self.table.schema.field(self.path[0])
        for name in self.path[1:]:
            field = field.type.field(name)
        return field

    def inside(self, name: str) -> set["Flow"]:
        """The flows that the named field inside these values comes from."""
        names = [
            each.name for each in _children(self.field) if self.is_copy and each.name.casefold() == name.casefold()
        ]
        return {replace(self, path=(*self.path, each)) for each in names} or {replace(self, is_copy=False)}


Flows = Sequence[tuple[pa.Field, Collection[Flow]]]  # each column that is written, with where its values come from


def of_every_column(table: OpenTable) -> Flows:
    return [(field, [Flow(table, (field.name,))]) for field in table.schema]


def _children(field: pa.Field) -> list[pa.Field]:
    return list(field.type) if pa.types.is_struct(field.type) and not is_blob(field) else []


def _leaves(field: pa.Field) -> list[tuple[str, ...]]:
    return [(child.name, *path) for child in _children(field) for path in _leaves(child)] or [()]


def _dotted(path: Iterable[str]) -> str:
    return ".".join(path).casefold()


class _Source:
    def __init__(self, table: OpenTable) -> None:
        self._table = table
        self._masks = {name.casefold(): mask for name, mask in table.masks.items()}

    @cached_property
    def _moved(self) -> dict[str, set[str]]:
        view = metadata.column_lineage(self._table)
        return {name: view.names_of(name) for name in view.lineage.moved_names}

    @cached_property
    def computed(self) -> Collection[str]:
        return computed.declared(self._table.stored_schema)

    def mask_on(self, name: str) -> Mask | None:
        return next((mask for outer, mask in self._masks.items() if is_within(name, outer)), None)

    def aliases(self, path: tuple[str, ...]) -> set[str]:
        """The names under which a mask or tag covers this path: its names in any version, and those of its inputs."""
        inputs = computed.made_from(self._table.stored_schema, path[0]) if path[0] in self.computed else ()
        own = {_dotted(path), *(each.casefold() for each in inputs)}
        moved = (
            name for name, names in self._moved.items() if any(is_within(each, one) for each in names for one in own)
        )
        return own.union(moved)


def _origins(table_id: UUID, flows: Flows) -> Iterator[ColumnOrigin]:
    """Yield an origin for each flow, or each field of a copied struct. Values read as redacted or null get none."""
    sources = {table: _Source(table) for table in {flow.table for _, some in flows for flow in some}}
    for field, flow in ((field, flow) for field, some in flows for flow in some):
        table, source, leaves = flow.table, sources[flow.table], _leaves(field)
        keeps_shape = flow.is_copy and leaves == _leaves(flow.field)
        # A value written back to its own column needs no origin, unless a mask on a field or an input covered it.
        keeps_cover = (keeps_shape or not pa.types.is_nested(flow.field.type)) and flow.path[0] not in source.computed
        for leaf in leaves if keeps_shape else [()]:
            column, name = _dotted((field.name, *leaf)), _dotted((*flow.path, *leaf))
            mask = source.mask_on(name)
            if mask not in (Mask.REDACT, Mask.NULL) and not (keeps_cover and (table.id, name) == (table_id, column)):
                yield ColumnOrigin(
                    table_id=table_id,
                    column=column,
                    source_id=table.id,
                    source_name=str(table.ref),
                    source_column=name,
                    aliases=sorted(source.aliases((*flow.path, *leaf))),
                    masked_as=mask or "",
                    is_copy=flow.is_copy,
                )


def carry(table_id: UUID, flows: Flows, *, only_new: bool = False) -> None:
    """Save origins and tags for the flows. ``only_new`` is for automatic reruns, so removed labels stay removed."""
    if not (origins := list(_origins(table_id, flows))):
        return
    with locks.hold(LOCK), transaction.atomic():
        stored = {_key(each): each for each in ColumnOrigin.objects.filter(table_id=table_id)}
        # If two come from the same column, the later (computed) one wins.
        origins.sort(key=lambda each: not each.is_copy)
        wanted = {_key(each): each for each in origins if not (only_new and _key(each) in stored)}
        new = ColumnOrigin.objects.bulk_create(each for key, each in wanted.items() if key not in stored)
        widened = [_widen(stored[key], each) for key, each in wanted.items() if key in stored]
        tags = {source_id: labels.tags_of(source_id) for _, source_id, _ in wanted}
        tagged = add_tags(
            (table_id, each.column, tag)
            for each in origins
            if _key(each) in wanted
            for column, tag in tags[each.source_id]
            if overlaps(column, each.aliases)
        )
        if has_changed := bool(new or any(widened) or tagged):
            changes.announce()
    if has_changed and connection.vendor != "sqlite" and principals.has_any_mask():
        time.sleep(changes.LIFETIME)  # wait until other machines' cached labels have expired


def _key(origin: ColumnOrigin) -> tuple[str, UUID, str]:
    return origin.column, origin.source_id, origin.source_column


def _widen(stored: ColumnOrigin, again: ColumnOrigin) -> bool:
    """Merge a repeated origin into the stored one, so that it covers both copies. Returns whether that changed it."""
    values = {
        "aliases": sorted({*stored.aliases, *again.aliases}),
        "masked_as": min(stored.masked_as, again.masked_as, key=["", *Mask].index),
        "is_copy": stored.is_copy and again.is_copy,
        "inherits_masks": True,
    }
    is_news = any(getattr(stored, name) != value for name, value in values.items())
    return is_news and bool(ColumnOrigin.objects.filter(pk=stored.pk).update(**values))


def add_tags(wanted: Iterable[tuple[UUID, str, str]]) -> bool:
    """Add tags, and pass new ones on to derived columns. Returns whether any was new. The caller must hold ``LOCK``."""
    waiting, added = set(wanted), False
    while waiting:
        present = ColumnTag.objects.filter(table_id__in={table_id for table_id, _, _ in waiting})
        new = waiting - set(present.values_list("table_id", "column", "tag"))
        ColumnTag.objects.bulk_create(ColumnTag(table_id=each, column=column, tag=tag) for each, column, tag in new)
        waiting, added = set(), added or bool(new)
        for table_id in {table_id for table_id, _, _ in new}:
            view, copies = labels.known_view(table_id), list(ColumnOrigin.objects.filter(source_id=table_id))
            for column, tag in ((column, tag) for each, column, tag in new if each == table_id):
                names = view.names_of(column)
                reached = (each for each in copies if any(overlaps(name, each.aliases) for name in names))
                waiting |= {(each.table_id, each.column, tag) for each in reached}
    return added
