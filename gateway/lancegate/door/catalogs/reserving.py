"""Gives a new table its name and its folder. The decision has been made before anything here runs."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress

from django.db import transaction

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import LancegateError, NamespaceNotFound, TableExists
from lancegate.core.names import LATEST, NamespaceRef, TableRef, check_new_part
from lancegate.core.processes import locks
from lancegate.core.versions import MAIN
from lancegate.door.access import decisions, snapshots
from lancegate.door.automation import announcements
from lancegate.door.catalogs import locating, polaris_entries, stores
from lancegate.door.derived import view_guards
from lancegate.door.writes import idempotency
from lancegate.engine.catalogs import discovery
from lancegate.engine.reads import scans
from lancegate.engine.writes import datasets
from lancegate.records.audit import log
from lancegate.records.catalog import registry
from lancegate.records.catalog.models import Catalog, DroppedTable, Namespace, Table
from lancegate.records.jobs.models import Event

logger = logging.getLogger(__name__)


def writable_catalog(caller: Caller, action: Action, ref: TableRef | NamespaceRef) -> Catalog:
    catalog = registry.get_catalog(ref.catalog)
    if catalog.read_only:
        decisions.refuse(caller, action, ref, f"The catalog {ref.catalog!r} is read-only.")
    return catalog


def holding_name(ref: TableRef) -> AbstractContextManager[None]:
    """The lock for whatever gives this name to a table. Take it before that table's write lock."""
    return locks.hold(f"name {ref}")


def holding_folders(catalog: Catalog) -> AbstractContextManager[None]:
    """The lock for choosing a folder under the catalog's root, and recording it."""
    return locks.hold(f"folders {catalog.name}")


def check_namespace(catalog: Catalog, ref: NamespaceRef) -> None:
    """Raise unless the namespace exists, after checking whether another program has just created it."""
    rows = Namespace.objects.filter(full_name=str(ref))
    if ref.path not in ((), catalog.default_place.path) and not rows.exists():
        locating.find_namespace(catalog, ref)
        if not rows.exists():
            raise NamespaceNotFound(f"There is no namespace {ref}.")


def claim_name(catalog: Catalog, ref: TableRef) -> None:
    """Raise unless a table can take this name. Its lock must be held."""
    check_new_part(ref.name, "table")
    check_namespace(catalog, ref.namespace)
    check_name_free(catalog, ref)


def check_name_free(catalog: Catalog, ref: TableRef) -> None:
    if locating.exists(ref):
        raise TableExists(f"The table {ref} already exists.")
    view_guards.check_name_free(ref)
    polaris_entries.check_free(catalog, ref)
    for gone in Table.objects.filter(full_name=str(ref)):
        registry.free_name(gone)


def reserve(catalog: Catalog, ref: TableRef, properties: Mapping[str, str] | None) -> Table:
    """A row for the name, with a folder that no table has or had. It is missing until its state is set."""
    with holding_folders(catalog):
        return Table.objects.create(
            catalog=catalog,
            full_name=str(ref),
            namespace_name=str(ref.namespace),
            path=unused_path(catalog, ref),
            state=Table.State.MISSING,
            properties=dict(properties or {}),
        )


def withdraw(ref: TableRef) -> None:
    """Remove the declaration of a table that has no version yet. The name's lock must be held."""
    for record in Table.objects.filter(full_name=str(ref), state=Table.State.DECLARED):
        with polaris_entries.removing(record):
            record.delete()


def unused_path(catalog: Catalog, ref: TableRef) -> str:
    """Choose a folder for a new table. The caller must hold ``holding_folders``."""
    root, name = stores.root_of(catalog), (*ref.path, ref.name)
    above = ("/".join(ref.path[: depth + 1]) for depth in range(len(ref.path)))
    is_in_table = any(is_path_taken(catalog, folder) for folder in above)  # even a table that has no files yet counts
    paths = discovery.unused_paths(root, name, catalog.default_namespace, elsewhere=is_in_table)
    return next(path for path in paths if not is_path_taken(catalog, path))


def is_path_taken(catalog: Catalog, path: str) -> bool:
    """Whether a table has this path, or a dropped table that can only be restored there reserves it."""
    waiting = DroppedTable.objects.filter(table__catalog=catalog, origin=path, needs_origin=True)
    return catalog.tables.filter(path=path).exists() or waiting.exists()


@contextmanager
def new_table(
    caller: Caller, catalog: Catalog, ref: TableRef, properties: Mapping[str, str] | None = None
) -> Iterator[Table]:
    """The commit path for a table's first version, which the block writes. If that fails, no row or file is left."""
    claim_name(catalog, ref)
    idempotency.forget(caller)  # the name is free, so an earlier try made no table
    record = reserve(catalog, ref, properties)
    event = {"branch": MAIN, "change": "create", "user": caller.user}
    with locks.hold(f"table {record.id}"), announcements.announcing(record, Event.TABLE_COMMITTED, 0, **event):
        try:
            with idempotency.recording(record.id, None, 0, [(caller, None)]):
                yield record
            with polaris_entries.adding(catalog, ref, record.uri, properties), transaction.atomic():
                registry.set_state([record.id], Table.State.PRESENT)
                # Autopilot would copy the files that a shallow clone only borrows.
                Table.objects.filter(id=record.id).update(is_written_here=not record.sources.exists())
                registry.ensure_namespaces(catalog, [ref.namespace])  # it may have been dropped while rows were written
        except BaseException:
            _discard(record)
            raise
    with suppress(LancegateError):
        made = snapshots.unchecked(record, LATEST)
        log.note_commit(str(ref), made.version, scans.count(made, None))


def _discard(record: Table) -> None:
    """Delete a failed table. If its files cannot be removed, its row stays, so that discovery does not adopt them."""
    try:
        datasets.remove(stores.location_of(record))
    except LancegateError as error:
        logger.warning("Cannot remove %s, which was never finished: %s", record.uri, error.message)
        registry.release(record)
    else:
        record.delete()
