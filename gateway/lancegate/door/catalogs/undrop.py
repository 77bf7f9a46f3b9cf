"""Lists the trash, brings tables back from it, and empties it.

A dropped table is visible only to callers who could drop it under the rules on its former name.
"""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from uuid import UUID

from django.db import transaction

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput, NamespaceNotFound, TableExists, TableNotFound
from lancegate.core.names import NamespaceRef, TableRef, check_new_part
from lancegate.core.paging import Page, take_page
from lancegate.door.access import decisions
from lancegate.door.catalogs import clones, listings, locating, renaming, reserving, stores, trash
from lancegate.door.catalogs.trash import Stage
from lancegate.door.derived import views
from lancegate.door.people import labels
from lancegate.engine.snapshots import has_versions
from lancegate.records.catalog import roots
from lancegate.records.catalog.models import Catalog, DroppedTable, Namespace

Which = TableRef | UUID  # a name means the table that was last dropped under it


@dataclass(frozen=True)
class Contents:
    page: Page[DroppedTable]
    tables: int
    size: int
    latest_cascades: set[UUID]  # the tables that ``undrop_namespace`` would bring back


def _is_theirs(caller: Caller, entry: DroppedTable) -> bool:
    """Whether the caller could drop this table. Someone viewing as another user sees that user's trash, read-only."""
    decision = decisions.evaluate(replace(caller, viewed_by=""), Action.DROP_TABLE, entry.ref, unrestricted=True)
    return labels.applied(decision, entry.pk).is_unrestricted


def _newest_first(catalog: str | None = None) -> Iterator[DroppedTable]:
    rows = trash.entries().exclude(stage=Stage.PURGING).order_by("-dropped_at", "-pk")
    return (rows if catalog is None else rows.filter(table__catalog__name=catalog)).iterator()


def list_dropped(caller: Caller, within: NamespaceRef | None = None) -> list[DroppedTable]:
    decisions.note_read(caller, listings.LIST, within, "dropped tables")
    path = list(within.path) if within else []
    found = _newest_first(within.catalog if within else None)
    return [each for each in found if each.name[:-1][: len(path)] == path and _is_theirs(caller, each)]


def contents(caller: Caller, within: NamespaceRef | None, *, after: str = "", limit: int) -> Contents:
    def position(entry: DroppedTable) -> str:
        return f"{entry.dropped_at:%Y%m%d%H%M%S%f}-{entry.pk}"

    found = list_dropped(caller, within)
    page = take_page((each for each in found if not after or position(each) < after), limit, position)
    return Contents(
        page, len(found), sum(each.size or 0 for each in found), {each.pk for each in _of_latest_cascades(found)}
    )


def _of_latest_cascades(found: list[DroppedTable]) -> list[DroppedTable]:
    latest = {each.dropped_with: each.dropped_at for each in reversed(found) if each.dropped_with}
    return [each for each in found if each.dropped_with and each.dropped_at == latest[each.dropped_with]]


def describe(caller: Caller, table_id: UUID) -> DroppedTable:
    decisions.note_read(caller, listings.LIST, None, f"dropped table {table_id}")
    entry = trash.entries().exclude(stage=Stage.PURGING).filter(pk=table_id).first()
    if entry is None or not _is_theirs(caller, entry):
        raise TableNotFound(f"The trash holds no table {table_id}.")
    return entry


def _authorized(caller: Caller, which: Which, detail: str) -> DroppedTable:
    entry = describe(caller, which) if isinstance(which, UUID) else None
    ref = entry.ref if entry else which
    assert isinstance(ref, TableRef)
    decisions.require(caller, Action.DROP_TABLE, ref, unrestricted=True, detail=detail)
    entry = entry or next((each for each in _newest_first(ref.catalog) if tuple(each.name) == ref.parts[1:]), None)
    if entry is None or not _is_theirs(caller, entry):
        raise TableNotFound(f"The trash holds no table {ref}.")
    reserving.writable_catalog(caller, Action.DROP_TABLE, ref)
    return entry


def undrop_table(
    caller: Caller, which: Which, target: TableRef | None = None, *, together: Collection[UUID] = ()
) -> TableRef:
    """Restore a table with its id and history. If it gets a new name, the rules on the old name are extended to it."""
    found = _authorized(caller, which, f"undrop as {target}" if target else "undrop")
    target, catalog = target or found.ref, found.table.catalog
    decisions.require(caller, Action.CREATE_TABLE, target, detail=f"undrop {found.ref}")
    if target.catalog != catalog.name:
        raise InvalidInput("A table can only come back into its own catalog.", field="name")
    if target != found.ref:
        check_new_part(target.name, "table")
        reserving.check_namespace(catalog, target.namespace)
    _require_namespaces(caller, target, f"undrop {found.ref}")
    with reserving.holding_name(target), trash.holding(found.pk) as entry:
        if entry.stage == Stage.PURGING or entry.ref != found.ref:
            raise TableNotFound(f"The trash no longer holds {found.ref}.")
        _check_name(entry, target)
        _check_sources(entry, together)
        entry.returning_as = list(target.parts[1:])
        if entry.stage == Stage.RETURNING:
            trash.set_stage(entry, Stage.RETURNING, entry.table.path)
        else:
            _reserve_place(entry, target)
        trash.bring_back(entry)
    return target


def _require_namespaces(caller: Caller, ref: TableRef, detail: str) -> None:
    """Require the right to create each namespace of this name that no longer exists."""
    for namespace in ref.namespace.levels:
        if not Namespace.objects.filter(full_name=str(namespace)).exists():
            decisions.require(caller, Action.CREATE_NAMESPACE, namespace, detail=detail)


def _check_name(entry: DroppedTable, target: TableRef) -> None:
    """Raise if the table cannot come back as ``target``. Call it before any file moves."""
    if locating.exists(target):
        raise TableExists(f"The table {target} already exists. Undrop this one under another name.", field="name")
    reserving.check_name_free(entry.table.catalog, target)
    with transaction.atomic():
        renaming.share_rules(entry.ref, target)
        transaction.set_rollback(True)


def _check_sources(entry: DroppedTable, together: Collection[UUID]) -> None:
    if entry.table.reads_from == [] and not entry.table.sources.exists():
        return
    for source in trash.entries().filter(needs_origin=True).exclude(pk__in=list(together)):
        if any(each.table == entry.table for each in clones.readers(source.table)):
            raise Conflict(f"{entry} is a shallow clone of {source}, which is in the trash. Undrop that first.")


def _reserve_place(entry: DroppedTable, target: TableRef) -> None:
    """Reserve the folder to restore into: the old one if it is free and fits the name, or else a new table's."""
    record, catalog = entry.table, entry.table.catalog
    if entry.stage == Stage.ARRIVING:
        if not trash.slot_of(record).is_displaced_at(stores.location_of(record)):
            return trash.set_stage(entry, Stage.RETURNING, record.path)
        trash.take_in(entry, float("inf"))
    if not has_versions(trash.slot_of(record).folder):
        raise TableNotFound(f"The files of {entry} are no longer in the trash.")
    with reserving.holding_folders(catalog):
        if (entry.needs_origin or target == entry.ref) and _is_origin_free(entry, catalog):
            path = entry.origin
        elif entry.needs_origin:
            raise Conflict(
                f"{entry} has branches or shallow clones, so it must go back to its old folder, and another program "
                "has put a table there. Drop that table first."
            )
        else:
            path = reserving.unused_path(catalog, target)
        trash.set_stage(entry, Stage.RETURNING, path)


def _is_origin_free(entry: DroppedTable, catalog: Catalog) -> bool:
    origin = trash.origin_of(entry)
    try:
        if origin.s3 is None and os.path.realpath(origin.uri) != origin.uri:
            return False
        roots.check_table_location(origin.uri, catalog)
    except InvalidInput:
        return False
    # Stray files that a job wrote after the drop must not block a table that works only in its old folder.
    return not (has_versions(origin) if entry.needs_origin else origin.files.exists())


def undrop_namespace(caller: Caller, ref: NamespaceRef) -> list[TableRef]:
    """Restore what the latest cascading drop of this namespace removed, after checking that every table can return."""
    decisions.require(
        caller, *((Action.CREATE_NAMESPACE, ref) if ref.path else (Action.MANAGE_CATALOGS,)), detail="undrop"
    )
    taken = [each for each in _of_latest_cascades(list_dropped(caller, ref)) if each.dropped_with == ref]
    if not taken:
        raise NamespaceNotFound(f"The trash holds no table that was dropped with {ref}.")
    together = {each.pk for each in taken}
    for entry in taken:
        decisions.require(caller, Action.CREATE_TABLE, entry.ref, detail=f"undrop {ref}")
        _require_namespaces(caller, entry.ref, f"undrop {ref}")
        _check_name(entry, entry.ref)
        _check_sources(entry, together)
    taken.sort(key=lambda entry: not entry.needs_origin)  # sources before their clones
    back = [undrop_table(caller, entry.pk, together=together) for entry in taken]
    return back + views.undrop_with(caller, taken[0].table.catalog, ref, taken[0].dropped_at)


def purge_table(caller: Caller, which: Which) -> TableRef:
    """Delete a dropped table's files now."""
    found = _authorized(caller, which, "purge")
    with trash.holding(found.pk) as entry:
        if entry.stage == Stage.RETURNING:
            raise Conflict(f"{entry} is being brought back.")
        clones.check_none_depend(entry.table, for_good=True)
        trash.purge(entry)
    return found.ref
