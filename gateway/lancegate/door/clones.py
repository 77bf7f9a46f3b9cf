"""Clones tables, and knows which clones would break if a table's files went."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from uuid import UUID

from lancegate.catalog.models import Catalog, Clone, Table
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door import authors, commits, decisions, locating, reserving, stores, tables
from lancegate.door.commits import Change
from lancegate.door.tables import OpenTable
from lancegate.engine import writes
from lancegate.engine.snapshots import has_versions
from lancegate.engine.storage import from_lance, is_s3


@dataclass(frozen=True)
class Dependent:
    """A shallow clone, and the version whose files it reads. That is unknown for a clone that was made elsewhere."""

    name: str
    branch: str | None
    version: int | None


def clone_table(
    caller: Caller, source: TableRef, target: TableRef, at: At = LATEST, *, shallow: bool = True, exist_ok: bool = False
) -> None:
    """A shallow clone copies no data, and goes on reading its source's files."""
    decisions.require(caller, Action.CREATE_TABLE, target, detail=f"clone from {source}")
    table = tables.open_table(caller, source, Action.SELECT, whole=True, detail=f"clone to {target}")
    catalog = reserving.writable_catalog(caller, Action.CREATE_TABLE, target)
    if shallow and stores.root_of(catalog).s3 != locating.location_of(table._record).s3:
        raise InvalidInput("A shallow clone needs the same store and keys as its source. Make a deep clone instead.")
    with reserving.holding_name(target):
        if exist_ok and locating.exists(target):
            return
        with commits.turn(table, Change.REFERENCE) as current, reserving.new_table(caller, catalog, target) as record:
            snapshot = locating.snapshot_of(current._record, at)
            record.renamed_columns = current._record.renamed_columns
            record.save(update_fields=["renamed_columns"])
            if shallow:
                inherited = Clone.objects.filter(table_id=table.id).values_list("source_id", "branch", "version")
                for source_id, branch, version in [(table.id, snapshot.branch, snapshot.version), *inherited]:
                    Clone.objects.create(table=record, source_id=source_id, branch=branch, version=version)
            writes.clone(snapshot, locating.location_of(record), shallow=shallow)
        made = tables._open_unrecorded(caller, target, Action.CREATE_TABLE, LATEST)
        authors.record(made, made.version)


def source_at(caller: Caller, location: str) -> TableRef:
    """The name of the table at a location. One that the caller may not clone answers as if there were none."""
    uri = from_lance(location) or ""
    path = uri.rstrip("/") if is_s3(uri) else os.path.normpath(uri)
    for catalog in Catalog.objects.all():
        paths = (path, path.removeprefix(f"{catalog.root}/"))
        for table in catalog.tables.filter(path__in=paths, state=Table.State.PRESENT):
            if table.uri == path and decisions.may(caller, Action.SELECT, table.ref, whole=True):
                return table.ref
    decisions.refuse(caller, Action.SELECT, None, "The source is not the location of a table that they may clone.")


def dependents(table: OpenTable) -> list[Dependent]:
    return _dependents(table.id, ())


def _dependents(table_id: UUID, besides: Collection[UUID]) -> list[Dependent]:
    links = Clone.objects.filter(source_id=table_id).exclude(table__state=Table.State.RELEASED)
    return [
        Dependent(str(link.table), link.branch, link.version)
        for link in links.select_related("table__catalog").order_by("table__full_name")
        if link.table_id not in besides and has_versions(locating.location_of(link.table))
    ]


def check_none_depend(record: Table, besides: Collection[UUID] = ()) -> None:
    if names := list(dict.fromkeys(each.name for each in _dependents(record.id, besides))):
        raise Conflict(
            f"{record} cannot be dropped while shallow clones read its files. Drop {', '.join(names)} first."
        )
