"""Names for tables that clients write themselves. No function here writes or removes a file."""

import os
from collections.abc import Mapping

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, TableNotFound, on_failure
from lancegate.core.names import TableRef, check_new_part
from lancegate.door.access import decisions
from lancegate.door.access.commits import Change
from lancegate.door.catalogs import bases, lifecycle, locating, polaris_entries, renaming, reserving, stores
from lancegate.door.derived import view_guards
from lancegate.engine.catalogs import discovery
from lancegate.engine.snapshots import has_versions
from lancegate.engine.storage.locations import Location, from_lance
from lancegate.records.catalog import addresses, registry, roots
from lancegate.records.catalog.models import Catalog, Table


def _require(caller: Caller, ref: TableRef, detail: str) -> Catalog:
    decisions.require(caller, Action.CREATE_TABLE, ref, detail=detail)
    decisions.require(caller, Action.DIRECT_STORAGE, ref, unrestricted=True, detail=detail)
    return reserving.writable_catalog(caller, Action.CREATE_TABLE, ref)


def declare_table(
    caller: Caller, ref: TableRef, location: str | None = None, properties: Mapping[str, str] | None = None
) -> str:
    """Reserve a name and a location, which is returned. The table is there once its first version is."""
    catalog = _require(caller, ref, "declare")
    with reserving.holding_name(ref):
        reserving.claim_name(catalog, ref)
        if location is None:
            record = reserving.reserve(catalog, ref, properties)
            with on_failure(record.delete), polaris_entries.adding(catalog, ref, record.uri, properties):
                registry.set_state([record.id], Table.State.DECLARED)
            return stores.address_of(record)
        folder = _checked_folder(catalog, location)
        if folder.files.exists():
            raise InvalidInput(f"{folder.uri} already exists. Register it, if it is a table.", field="location")
        with reserving.holding_folders(catalog):
            if addresses.is_within(folder.uri, catalog.root) and not folder.uri.endswith(discovery.SUFFIX):
                _check_no_namespaces_folder(caller, catalog, ref, roots.stored_path(catalog, folder.uri))
            return _name(catalog, ref, folder, Table.State.DECLARED, properties, [])


def _check_no_namespaces_folder(caller: Caller, catalog: Catalog, ref: TableRef, path: str) -> None:
    """Refuse a folder that a namespace needs: under the root, a suffixless folder holds that namespace's tables."""
    inside = TableRef(catalog.name, tuple(path.split("/")), ref.name)
    advice = f"Choose another location, or end it in {discovery.SUFFIX}."
    if path in (discovery.ELSEWHERE, discovery.MANIFEST) or catalog.namespaces.filter(full_name=str(inside.namespace)):
        raise InvalidInput(f"The folder {path} is for other tables. {advice}", field="location")
    # Credentials for the folder would outlast a drop, and could reach the tables of a namespace created later.
    if stores.role_of(catalog) and not decisions.may(caller, Action.DIRECT_STORAGE, inside, unrestricted=True):
        reason = f"The folder {path} could come to hold the tables of {inside.namespace}. {advice}"
        decisions.refuse(caller, Action.DIRECT_STORAGE, ref, reason, "declare")


def declared_location(caller: Caller, ref: TableRef) -> str | None:
    """The location of a declared, unwritten table. None for any other table, or if the caller may not see it."""
    record = registry.find_table(ref)
    return location(caller, ref) if record is not None and record.state == Table.State.DECLARED else None


def location(caller: Caller, ref: TableRef) -> str | None:
    """Where the table with this name is, for a caller who may know."""
    record = registry.find_table(ref)
    if record is None or not decisions.may(caller, Action.DIRECT_STORAGE, ref, unrestricted=True):
        return None
    decisions.note_read(caller, Action.DIRECT_STORAGE, ref, "location")
    return stores.address_of(record)


def register_table(
    caller: Caller,
    ref: TableRef,
    location: str,
    *,
    replace: bool = False,
    properties: Mapping[str, str] | None = None,
) -> str:
    """Name the table at an absolute or root-relative path. ``replace`` first deregisters any table with that name."""
    catalog = _require(caller, ref, "register")
    check_new_part(ref.name, "table")
    locating.catch_up(catalog)  # a table that another program has just written has a name already
    with reserving.holding_name(ref):
        holder = registry.find_table(ref) if replace and locating.exists(ref) else None
        if holder is None:
            reserving.claim_name(catalog, ref)
        elif _folder(catalog, location) == holder.uri:
            return stores.address_of(holder)
        folder = _checked_folder(catalog, location)
        if not has_versions(folder):
            raise InvalidInput(f"There is no Lance table at {location!r}.", field="location")
        sources = _readable_sources(caller, catalog, folder.uri)
        if holder is not None:
            deregister_table(caller, ref)
        return _name(catalog, ref, folder, Table.State.PRESENT, properties, sources)


def deregister_table(caller: Caller, ref: TableRef) -> str | None:
    """Take the name away and leave the files. Returns where they are, to a caller who may know."""
    with lifecycle.removing_name(caller, ref, Change.REMOVE, "deregister") as record:
        view_guards.check_none_read(record.id, ref)
        folder = location(caller, ref)
        with polaris_entries.removing(record):
            registry.release(record)
    return folder


def _folder(catalog: Catalog, location: str) -> str:
    if catalog.is_on_s3:
        if location.startswith(("/", "file:")):
            raise InvalidInput("The catalog is on S3, so its tables cannot lie on the server's disk.", field="location")
        return addresses.s3_uri(location if "://" in location else f"{catalog.root}/{location}", "location")
    path = from_lance(location) if location.startswith("file:") or "://" in location else location
    if not path or "\0" in path or path.startswith(addresses.S3):
        raise InvalidInput(f"{location!r} is not a folder on the server's disk.", field="location")
    return os.path.realpath(os.path.join(catalog.root, path))


def _checked_folder(catalog: Catalog, location: str) -> Location:
    uri = _folder(catalog, location)
    is_relative = not (location.startswith(("/", "file:")) or "://" in location)
    if is_relative and not addresses.is_within(uri, catalog.root):
        raise InvalidInput(f"{location!r} leads outside the catalog's root.", field="location")
    polaris_entries.check_allowed(catalog, uri)
    roots.check_table_location(uri, catalog)
    folder = stores.root_of(catalog).at(uri)
    if stores.is_inside_table(folder, catalog.root):
        raise InvalidInput(f"{uri} lies inside another table.", field="location")
    return folder


def _readable_sources(caller: Caller, catalog: Catalog, folder: str) -> list[Table]:
    """The tables that a shallow clone reads. It exposes their rows, so the caller needs the right to clone them."""
    try:
        borrowed = bases.borrowed_roots(catalog, folder)
    except TableNotFound as error:
        raise InvalidInput(f"There is no Lance table at {folder}.", field="location") from error
    named = Table.objects.filter(state=Table.State.PRESENT).select_related("catalog") if borrowed else []
    sources = [table for table in named if any(addresses.is_within(root, table.uri) for root in borrowed)]
    for source in sources:
        decisions.require(caller, Action.SELECT, source.ref, unrestricted=True, detail="register a clone")
    return sources


def _name(
    catalog: Catalog,
    ref: TableRef,
    folder: Location,
    state: Table.State,
    properties: Mapping[str, str] | None,
    sources: list[Table],
) -> str:
    with polaris_entries.adding(catalog, ref, folder.uri, properties), roots.holding():
        roots.check_table_location(folder.uri, catalog)  # again, now that the lock keeps others from being saved
        path = roots.stored_path(catalog, folder.uri)
        renaming.follow_location(catalog, path, ref)
        return stores.address_of(registry.give_name(catalog, ref, path, state, properties, sources))
