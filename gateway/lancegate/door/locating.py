"""From a name to an open table, and from what lies under a root to names. Nothing here decides."""

import functools
import logging
import os
from uuid import UUID

from django.conf import settings

from lancegate.catalog import registry
from lancegate.catalog.models import Catalog, Table
from lancegate.core.errors import InvalidInput, TableNotFound
from lancegate.core.names import At, NamespaceRef, TableRef
from lancegate.engine import discovery
from lancegate.engine.snapshots import Location, Snapshot, Snapshots, has_versions

logger = logging.getLogger(__name__)


@functools.cache
def _snapshots() -> Snapshots:
    return Snapshots(settings.INDEX_CACHE_BYTES, settings.METADATA_CACHE_BYTES)


def location_of(record: Table) -> Location:
    return Location(record.uri)


def snapshot_of(record: Table, at: At) -> Snapshot:
    return _snapshots().get(location_of(record), at)


def locate(ref: TableRef, at: At) -> tuple[Table, Snapshot]:
    """A table that another program has just written is found at once, without waiting for a sweep."""
    record = registry.find_table(ref)
    if record is not None:
        try:
            snapshot = snapshot_of(record, at)
        except TableNotFound:
            if record.state == Table.State.PRESENT:
                registry.set_state([record.id], Table.State.MISSING)
        else:
            if record.state != Table.State.PRESENT:
                registry.set_state([record.id], Table.State.PRESENT)
            return record, snapshot
    if (record := _adopt_by_name(ref)) is None:
        raise TableNotFound(f"There is no table {ref}.")
    return record, snapshot_of(record, at)


def exists(ref: TableRef) -> bool:
    """Whether the name is taken, by a table that can be read or by one that cannot."""
    record = registry.find_table(ref)
    if record is not None and (record.state == Table.State.DECLARED or has_versions(record.uri)):
        return True
    return _adopt_by_name(ref) is not None


def _adopt_by_name(ref: TableRef) -> Table | None:
    catalog = Catalog.objects.filter(name=ref.catalog).first()
    if catalog is None:
        return None
    for path in discovery.find_table(catalog.root, (*ref.path, ref.name)):
        if not catalog.tables.filter(path=path).exists():
            registry.adopt(catalog, [(ref, path)])
        if record := catalog.tables.filter(path=path, full_name=str(ref)).first():
            return record
    return None


def sweep(catalog: Catalog) -> None:
    """Bring the catalog's rows in step with its root. When nothing has changed, nothing is written."""
    # The rows are read first, so that a table made here meanwhile is not taken for one that has vanished.
    rows = list(catalog.tables.values_list("id", "path", "full_name", "state"))
    found = list(discovery.find_tables(catalog.root))
    paths = {path for _, path in found}
    there = {path for _, path, _, _ in rows if path in paths or has_versions(os.path.join(catalog.root, path))}

    def ids(state: Table.State, *, is_there: bool) -> list[UUID]:
        return [row_id for row_id, path, _, row_state in rows if row_state == state and (path in there) == is_there]

    registry.set_state(ids(Table.State.PRESENT, is_there=False), Table.State.MISSING)
    for state in (Table.State.MISSING, Table.State.DECLARED):
        registry.set_state(ids(state, is_there=True), Table.State.PRESENT)
    if paths:  # an empty root may be a disk that is not mounted
        catalog.tables.filter(id__in=ids(Table.State.RELEASED, is_there=False)[:500]).delete()

    known = {path for _, path, _, _ in rows}
    taken = {name for _, path, name, state in rows if path in there or state == Table.State.DECLARED}
    new = [(ref, path) for name, path in found if path not in known and (ref := _ref(catalog, name))]
    if new := [(ref, path) for ref, path in new if str(ref) not in taken]:
        registry.adopt(catalog, new)
    recorded = [NamespaceRef(catalog.name, path) for path in discovery.find_namespaces(catalog.root)]
    registry.settle_namespaces(catalog, recorded)


def _ref(catalog: Catalog, name: discovery.Name) -> TableRef | None:
    try:
        return TableRef(catalog.name, name[:-1], name[-1])
    except InvalidInput:
        return None


def sweep_all() -> None:
    for catalog in Catalog.objects.all():
        try:
            sweep(catalog)
        except Exception:
            logger.exception("Cannot look for tables in the catalog %s", catalog)
