"""Clones tables, and knows which clones would break if a table's files went."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput, TableNotFound, TableUnreadable
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access import commits, decisions, tables, unaudited, whole_table
from lancegate.door.access.commits import Change
from lancegate.door.catalogs import bases, locating, reserving, stores
from lancegate.door.people import carrying, lineage
from lancegate.door.versions import authors
from lancegate.engine.format.paths import TREE
from lancegate.engine.snapshots import has_versions
from lancegate.engine.storage.locations import from_lance, is_s3
from lancegate.engine.writes import datasets
from lancegate.records.catalog.addresses import is_within
from lancegate.records.catalog.models import Catalog, Clone, DroppedTable, Table
from lancegate.records.lineage import origins
from lancegate.records.lineage.models import Origin


@dataclass(frozen=True)
class Dependent:
    """A shallow clone, and the version whose files it reads, if that is known."""

    table: Table
    branch: str | None
    version: int | None

    @property
    def is_dropped(self) -> bool:
        return self.table.state == Table.State.DROPPED

    @property
    def name(self) -> str:
        return str(self.table.dropped if self.is_dropped else self.table)


def clone_table(
    caller: Caller, source: TableRef, target: TableRef, at: At = LATEST, *, shallow: bool = True, exist_ok: bool = False
) -> None:
    """A shallow clone copies no data, and goes on reading its source's files."""
    decisions.require(caller, Action.CREATE_TABLE, target, detail=f"clone from {source}")
    table = tables.open_table(caller, source, Action.SELECT, unrestricted=True, detail=f"clone to {target}")
    catalog = reserving.writable_catalog(caller, Action.CREATE_TABLE, target)
    if shallow and stores.root_of(catalog).s3 != stores.location_of(table.record).s3:
        raise InvalidInput("A shallow clone needs the same store and keys as its source. Make a deep clone instead.")
    with reserving.holding_name(target):
        if exist_ok and locating.exists(target):
            return
        with commits.write_lock(table, Change.CLONE) as current, reserving.new_table(caller, catalog, target) as record:
            snapshot = whole_table.snapshot(cloned := current.moved_to(at))
            carrying.carry(record.id, carrying.of_every_column(cloned))
            if shallow:
                inherited = Clone.objects.filter(table_id=table.id).values_list("source_id", "branch", "version")
                for source_id, branch, version in [(table.id, snapshot.branch, snapshot.version), *inherited]:
                    Clone.objects.create(table=record, source_id=source_id, branch=branch, version=version)
            else:
                origins.note(record.id, [table.id], Origin.Kind.CLONE)
            datasets.clone(snapshot, stores.location_of(record), shallow=shallow)
            lineage.pass_on(current.record, snapshot, record)
        made = unaudited.open_table(caller, target, Action.CREATE_TABLE)
        authors.record(made, made.version)


def source_at(caller: Caller, location: str) -> TableRef:
    """The name of the table at a location. One that the caller may not clone answers as if there were none."""
    uri = from_lance(location) or ""
    path = uri.rstrip("/") if is_s3(uri) else os.path.normpath(uri)
    for catalog in Catalog.objects.all():
        paths = (path, path.removeprefix(f"{catalog.root}/"))
        for table in catalog.tables.filter(path__in=paths, state=Table.State.PRESENT):
            if table.uri == path and decisions.may(caller, Action.SELECT, table.ref, unrestricted=True):
                return table.ref
    decisions.refuse(caller, Action.SELECT, None, "The source is not the location of a table that they may clone.")


def readers(record: Table) -> list[Dependent]:
    """The shallow clones that read this table's files: those made or registered here, and those found in manifests."""
    links = Clone.objects.filter(source_id=record.id).select_related("table__catalog")
    found = [Dependent(link.table, link.branch, link.version) for link in links]
    is_dropped = record.state == Table.State.DROPPED
    uri = (stores.root_of(record.catalog) / (record.dropped.origin if is_dropped else record.path)).uri
    others = Table.objects.filter(reads_from__0__isnull=False).exclude(sources__source_id=record.id)
    # A new table may occupy a dropped one's folder, and clones outside the trash then belong to the new table.
    for other in (others.filter(state=Table.State.DROPPED) if is_dropped else others).select_related("catalog"):
        for root, version in other.reads_from or ():
            if is_within(root, uri) and other != record:
                found.append(Dependent(other, root.removeprefix(uri).removeprefix(f"/{TREE}/") or None, version))
    return sorted((each for each in found if _is_alive(each.table)), key=lambda each: each.name)


def _is_alive(clone: Table) -> bool:
    if clone.state == Table.State.DROPPED:
        return clone.dropped.stage != DroppedTable.Stage.PURGING
    return clone.state != Table.State.RELEASED and has_versions(stores.location_of(clone))


def discover_clones(catalog: Catalog) -> None:
    """Find the clones that other programs and servers have made on this catalog's store. Call before deleting files."""
    for each in Catalog.objects.all():
        if each.store == catalog.store:
            with suppress(TableUnreadable):
                locating.find_new(each)
            for record in each.tables.filter(reads_from__isnull=True, state=Table.State.PRESENT):
                learn(record)


def learn(record: Table) -> None:
    """Fill in ``reads_from`` from the table's manifests. Sources are fixed at creation, so this is done only once."""
    if record.reads_from is None:
        with suppress(TableNotFound, TableUnreadable):
            Table.objects.filter(id=record.id).update(reads_from=bases.sources_of(record))


def check_none_depend(record: Table, besides: Collection[UUID] = (), *, for_good: bool = False) -> None:
    """Raise if shallow clones read the table's files. Clones in the trash count only for a purge (``for_good``)."""
    found = [each for each in readers(record) if each.table.id not in besides]
    if names := ", ".join(dict.fromkeys(each.name for each in found if not each.is_dropped)):
        raise Conflict(f"{record} cannot be dropped while shallow clones read its files. Drop {names} first.")
    if for_good and (names := ", ".join(dict.fromkeys(each.name for each in found))):
        raise Conflict(
            f"The table cannot be purged while shallow clones in the trash need its files. Purge {names} first."
        )
