"""Finds the tables under a catalog's root, and keeps the database's names in step. It checks no permission."""

import logging
import threading
import time
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future
from contextlib import suppress
from uuid import UUID

from django.conf import settings
from django.db import connection

from lancegate.core.errors import InvalidInput, LancegateError, TableNotFound
from lancegate.core.names import NamespaceRef, TableRef, check_new_part
from lancegate.door.catalogs import polaris_entries
from lancegate.door.catalogs.stores import location_of, root_of
from lancegate.engine.catalogs import discovery
from lancegate.engine.format.paths import VERSIONS
from lancegate.engine.snapshots import Snapshot, has_versions
from lancegate.records.catalog import registry
from lancegate.records.catalog.models import Catalog, Table
from lancegate.records.views import registry as view_registry

logger = logging.getLogger(__name__)

# When each catalog's next sweep is due, by catalog id. It is infinite while a sweep is running.
_due: dict[int, float] = {}


def check_namespace_name(name: str) -> None:
    check_new_part(name, "namespace")
    if name.endswith(discovery.SUFFIX) or name == VERSIONS:
        raise InvalidInput(f"{name!r} cannot name a namespace, as its folder would look like a table's.", field="name")


def exists(ref: TableRef) -> bool:
    """Whether the name is taken, by a table that can be read or by one that cannot."""
    record = registry.find_table(ref)
    if record is not None and (record.state == Table.State.DECLARED or has_versions(location_of(record))):
        return True
    return adopt_by_name(ref) is not None


def opened(ref: TableRef, open_it: Callable[[Table], Snapshot]) -> tuple[Table, Snapshot]:
    """Find and open a table. One that another program has just written is found without waiting for a sweep."""
    if (record := registry.find_table(ref)) is not None:
        try:
            snapshot = open_it(record)
        except TableNotFound:
            if record.state == Table.State.PRESENT:
                registry.note_lost([record.id])
        else:
            if record.state != Table.State.PRESENT:
                registry.set_state([record.id], Table.State.PRESENT)
            return record, snapshot
    if (record := adopt_by_name(ref)) is None:
        hint = " It is a plain view, which can only be read, and only with SQL." if view_registry.plain(ref) else ""
        raise TableNotFound(f"There is no table {ref}.{hint}")
    return record, open_it(record)


def adopt_by_name(ref: TableRef) -> Table | None:
    """Look in storage, or in Polaris, for a table of this name that the database does not have yet."""
    catalog = Catalog.objects.filter(name=ref.catalog).first()
    if catalog is None:
        return None
    if catalog.is_polaris:
        record = polaris_entries.follow(catalog, ref)
        return record if record is not None and has_versions(location_of(record)) else None
    for path in discovery.find_table(root_of(catalog), (*ref.path, ref.name), catalog.default_namespace):
        if not catalog.tables.filter(path=path).exists():
            registry.adopt(catalog, [(ref, path)])
        if record := catalog.tables.filter(path=path, full_name=str(ref)).first():
            return record
    return None


def catch_up(catalog: Catalog, within: NamespaceRef | None = None) -> None:
    """Run a sweep that is short enough for a request to wait for.

    On S3 each table costs a call, so this finds new tables, and checks a known one only if it is inside ``within``.
    """
    path = None if within is None else within.path
    sweep(catalog, path if catalog.is_on_s3 else ())


def find_namespace(catalog: Catalog, ref: NamespaceRef) -> None:
    """Record the namespace if another program has created it."""
    if not catalog.is_polaris:
        catch_up(catalog)
    elif polaris_entries.has_namespace(catalog, ref):
        registry.ensure_namespaces(catalog, [ref])


def sweep_in_time(catalog: Catalog, work: Callable[[], None]) -> None:
    """Run ``work``, which includes a full sweep. On Polaris (a call per table) a slow one ends in the background."""
    if not catalog.is_polaris:
        return work()
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except Exception as error:
            logger.warning("Cannot look for tables in the catalog %s: %s", catalog, error)
            outcome.set_exception(error)
        finally:
            connection.close()

    threading.Thread(target=run, name=f"discovery {catalog}", daemon=True).start()
    with suppress(TimeoutError):
        outcome.result(10 * settings.LISTING_WAIT_SECONDS)


def sweep(catalog: Catalog, within: discovery.Name | None = ()) -> None:
    """Bring the catalog's rows in step with its root, or its Polaris. When nothing has changed, nothing is written.

    Known tables are checked only under the namespace path ``within``, or not at all if it is None.
    """

    def is_checked(name: str | None) -> bool:
        if not within:
            return within is not None
        return name is not None and TableRef.parse(name).path[: len(within)] == within

    root = root_of(catalog)
    if catalog.is_polaris:
        recorded = polaris_entries.reconcile(catalog, within)
    else:
        recorded = [NamespaceRef(catalog.name, path) for path in discovery.find_namespaces(root)]
    # The rows are read first, so that a table made here meanwhile is not taken for one that has vanished.
    every_row = list(catalog.tables.values_list("id", "path", "full_name", "state"))
    trusted = {path for _, path, name, state in every_row if state != Table.State.MISSING and not is_checked(name)}
    rows = [row for row in every_row if row[1] not in trusted]
    found = [] if catalog.is_polaris else list(discovery.find_tables(root, catalog.default_namespace, trusted))
    paths = {path for _, path in found}
    outside_trash = (path for _, path, _, state in rows if state != Table.State.DROPPED)
    there = {path for path in outside_trash if path in paths or has_versions(root / path)}

    def ids(state: Table.State, *, is_there: bool) -> list[UUID]:
        return [row_id for row_id, path, _, row_state in rows if row_state == state and (path in there) == is_there]

    registry.note_lost(ids(Table.State.PRESENT, is_there=False))
    for state in (Table.State.MISSING, Table.State.DECLARED):
        registry.set_state(ids(state, is_there=True), Table.State.PRESENT)
    if paths or (catalog.is_polaris and there):  # an empty root may be a disk that is not mounted
        catalog.tables.filter(id__in=ids(Table.State.RELEASED, is_there=False)[:500]).delete()

    known, held = {path for _, path, _, _ in every_row}, there | trusted
    taken = {name for _, path, name, state in every_row if path in held or state == Table.State.DECLARED}
    _adopt(catalog, [(name, path) for name, path in found if path not in known], taken)
    registry.sync_namespaces(catalog, recorded)


def find_new(catalog: Catalog) -> None:
    """The part of a sweep that adopts tables. It asks nothing about known ones, so it is quick on S3 too."""
    if not catalog.is_polaris:
        known = dict(catalog.tables.values_list("path", "full_name"))
        found = discovery.find_tables(root_of(catalog), catalog.default_namespace, besides=known)
        _adopt(catalog, found, set(known.values()))


def _adopt(catalog: Catalog, found: Iterable[tuple[discovery.Name, str]], taken: Container[str | None]) -> None:
    if new := [(ref, path) for name, path in found if (ref := _ref(catalog, name)) and str(ref) not in taken]:
        registry.adopt(catalog, new)


def _ref(catalog: Catalog, name: discovery.Name) -> TableRef | None:
    try:
        return TableRef(catalog.name, name[:-1], name[-1])
    except InvalidInput:
        return None


def sweep_all() -> None:
    """Each catalog on S3 is swept at its own interval and on a thread of its own, so a slow store delays no other."""
    for catalog in Catalog.objects.all():
        if not catalog.is_on_s3:
            _try_to_sweep(catalog)
        elif _due.get(catalog.pk, 0) <= time.monotonic():
            _due[catalog.pk] = float("inf")
            threading.Thread(target=_sweep_in_thread, args=[catalog], name=f"discovery {catalog}", daemon=True).start()


def _sweep_in_thread(catalog: Catalog) -> None:
    try:
        _try_to_sweep(catalog)
    finally:
        _due[catalog.pk] = time.monotonic() + settings.S3_DISCOVERY_SECONDS
        connection.close()


def _try_to_sweep(catalog: Catalog) -> None:
    try:
        sweep(catalog)
    except LancegateError as error:
        logger.warning("Cannot look for tables in the catalog %s: %s", catalog, error.message)
    except Exception:
        logger.exception("Cannot look for tables in the catalog %s", catalog)
