"""Names for tables that clients write themselves. No function here writes or removes a file."""

import os
from collections.abc import Mapping
from pathlib import Path

from django.db import transaction

from lancegate.catalog import registry, roots
from lancegate.catalog.models import Catalog, Clone, Table
from lancegate.core import locks
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, TableNotFound
from lancegate.core.names import LATEST, TableRef, check_new_part
from lancegate.door import catalogs, decisions, lifecycle, locating, reserving
from lancegate.door.commits import Change
from lancegate.engine import discovery, writes
from lancegate.engine.blob_sources import local_path
from lancegate.engine.snapshots import has_versions


def _require(caller: Caller, ref: TableRef, detail: str) -> Catalog:
    decisions.require(caller, Action.CREATE_TABLE, ref, detail=detail)
    decisions.require(caller, Action.DIRECT_STORAGE, ref, whole=True, detail=detail)
    return reserving.writable_catalog(caller, Action.CREATE_TABLE, ref)


def declare_table(
    caller: Caller, ref: TableRef, location: str | None = None, properties: Mapping[str, str] | None = None
) -> str:
    """Reserve a name and a location, which is returned. The table is there once its first version is."""
    catalog = _require(caller, ref, "declare")
    with reserving.holding_name(ref):
        reserving.claim_name(catalog, ref)
        if location is None:
            return reserving.reserve(catalog, ref, Table.State.DECLARED, properties).uri
        with locks.hold(catalogs._ROOTS_LOCK):
            folder = _checked_folder(catalog, location)
            if os.path.lexists(folder):
                raise InvalidInput(f"{folder} already exists. Register it, if it is a table.", field="location")
            if folder.suffix != discovery.SUFFIX:  # any other could later be a namespace's folder, full of tables
                raise InvalidInput(f"The location of a new table must end in {discovery.SUFFIX}.", field="location")
            return _name(catalog, ref, folder, Table.State.DECLARED, properties).uri


def declared_location(caller: Caller, ref: TableRef) -> str | None:
    """Where a table that is only declared will be, for a caller who may know. None for any other."""
    record = registry.find_table(ref)
    return location(caller, ref) if record is not None and record.state == Table.State.DECLARED else None


def location(caller: Caller, ref: TableRef) -> str | None:
    """Where the table with this name is, for a caller who may know."""
    record = registry.find_table(ref)
    if record is None or not decisions.may(caller, Action.DIRECT_STORAGE, ref, whole=True):
        return None
    decisions.note_read(caller, Action.DIRECT_STORAGE, ref, "location")
    return record.uri


def register_table(
    caller: Caller,
    ref: TableRef,
    location: str,
    *,
    replace: bool = False,
    properties: Mapping[str, str] | None = None,
) -> str:
    """Name the table at an absolute path, or at one from the catalog's root. ``replace`` deregisters its namesake."""
    catalog = _require(caller, ref, "register")
    check_new_part(ref.name, "table")
    locating.sweep(catalog)  # a table that another program has just written has a name already
    with reserving.holding_name(ref), locks.hold(catalogs._ROOTS_LOCK):
        holder = registry.find_table(ref) if replace and locating.exists(ref) else None
        if holder is None:
            reserving.claim_name(catalog, ref)
        elif _folder(catalog, location) == Path(holder.uri):
            return holder.uri
        folder = _checked_folder(catalog, location)
        if not has_versions(str(folder)):
            raise InvalidInput(f"There is no Lance table at {location!r}.", field="location")
        sources = _readable_sources(caller, catalog, folder)
        if holder is not None:
            deregister_table(caller, ref)
        with transaction.atomic():
            record = _name(catalog, ref, folder, Table.State.PRESENT, properties)
            for source in sources:
                if not record.sources.filter(source=source).exists():
                    Clone.objects.create(table=record, source=source)
        return record.uri


def deregister_table(caller: Caller, ref: TableRef) -> str | None:
    """Take the name away and leave the files. Returns where they are, to a caller who may know."""
    with lifecycle.parting_with(caller, ref, Change.REMOVE, "deregister") as record:
        folder = location(caller, ref)
        registry.release(record)
    return folder


def _folder(catalog: Catalog, location: str) -> Path:
    path = local_path(location) if location.startswith("file:") or "://" in location else location
    if not path or "\0" in path:
        raise InvalidInput(f"{location!r} is not a folder on the server's disk.", field="location")
    return Path(os.path.realpath(os.path.join(catalog.root, path)))


def _checked_folder(catalog: Catalog, location: str) -> Path:
    folder = _folder(catalog, location)
    is_relative = not location.startswith(("/", "file:"))
    if is_relative and not folder.is_relative_to(catalog.root):
        raise InvalidInput(f"{location!r} leads outside the catalog's root.", field="location")
    roots.check_table_location(folder, catalog)
    return folder


def _readable_sources(caller: Caller, catalog: Catalog, folder: Path) -> list[Table]:
    """A shallow clone shows the rows of its sources, so naming one takes the same right as cloning them."""
    try:
        borrowed = set(writes.borrowed_roots(locating.snapshot_of(Table(catalog=catalog, path=str(folder)), LATEST)))
    except TableNotFound as error:
        raise InvalidInput(f"There is no Lance table at {folder}.", field="location") from error
    named = Table.objects.filter(state=Table.State.PRESENT).select_related("catalog") if borrowed else []
    sources = [table for table in named if any(Path(root).is_relative_to(table.uri) for root in borrowed)]
    for source in sources:
        decisions.require(caller, Action.SELECT, source.ref, whole=True, detail="register a clone")
    return sources


def _name(
    catalog: Catalog, ref: TableRef, folder: Path, state: Table.State, properties: Mapping[str, str] | None
) -> Table:
    """A location that was deregistered gets its id back, and with it what is known of its columns and clones."""
    path = folder.relative_to(catalog.root) if folder.is_relative_to(catalog.root) else folder
    values = {"full_name": str(ref), "namespace_name": str(ref.namespace), "state": state}
    return catalog.tables.update_or_create(path=str(path), defaults={**values, "properties": dict(properties or {})})[0]
