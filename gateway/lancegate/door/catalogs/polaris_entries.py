"""Keeps a Polaris catalog's rows in step with the entries that Polaris holds. For other catalogs it does nothing.

Polaris is the source of truth for names. An entry's location is not trusted: anyone who can write to Polaris can set
it, and the server would read it with its own keys.
"""

import functools
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress

from django.db import transaction

from lancegate.core.errors import (
    Conflict,
    InvalidInput,
    LancegateError,
    NamespaceNotEmpty,
    TableExists,
    TableNotFound,
    TableUnreadable,
    Unavailable,
)
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.core.processes import locks
from lancegate.door.catalogs import bases, stores
from lancegate.door.catalogs.renaming import follow_location
from lancegate.engine.catalogs.discovery import MAX_DEPTH
from lancegate.engine.snapshots import has_versions
from lancegate.records.catalog import addresses, polaris, registry, roots
from lancegate.records.catalog.models import Catalog, Table
from lancegate.records.catalog.polaris import LANCE, GenericTable, Path, Polaris, Withheld

logger = logging.getLogger(__name__)

_MARK = {"table_type": LANCE}  # Lance's own Polaris namespace recognizes its tables by this property


def _client(catalog: Catalog) -> Polaris:
    options = catalog.options
    return polaris.connect(
        polaris.Account(
            options["polaris.uri"],
            options["polaris.catalog"],
            options["polaris.client-id"],
            catalog.secrets["polaris.client-secret"],
            options.get("polaris.scope", "PRINCIPAL_ROLE:ALL"),
            options.get("polaris.token-uri"),
            options.get("polaris.realm"),
        )
    )


def _holding(ref: TableRef) -> AbstractContextManager[None]:
    """Held while a name's Polaris entry and its record may differ. Take the name's lock and the write lock first."""
    return locks.hold(f"pointer {ref}", wait_seconds=20)


def probe(catalog: Catalog) -> None:
    if catalog.is_polaris:
        try:
            _client(catalog).check()
        except (polaris.Refused, Unavailable) as error:
            message = error.message.removesuffix(" Try again.")
            raise InvalidInput(message, field=error.field or "polaris.uri") from None


def reconcile(catalog: Catalog, within: Path | None) -> list[NamespaceRef]:
    """Sync the entries that were added, removed or changed within a namespace, and return Polaris's namespaces.

    With None, sync only added and removed names, in all namespaces, which needs no call for a known table.
    """
    client, top = _client(catalog), within or ()
    rows = catalog.tables.filter(full_name__isnull=False).select_related("catalog")
    known = {row.ref: row.uri for row in rows if row.ref.path[: len(top)] == top}
    children = _namespace_tree(client, top)
    paths = {top, *(path for each in children.values() for path in each)} - {()}
    listed: dict[TableRef, str | None] = {}
    for path in sorted(paths):
        with suppress(Withheld):
            for name in client.table_names(path):
                with suppress(InvalidInput, Withheld):  # InvalidInput means that the name is too long
                    ref = TableRef(catalog.name, path, name)
                    is_trusted = within is None and ref in known
                    listed[ref] = known[ref] if is_trusted else _target(ref, client.load(path, name))
    # Known names are synced first, so that a table renamed in Polaris frees its location for the new name.
    changed = [ref for ref in known if known[ref] != listed.get(ref)]
    for ref in changed + [ref for ref, target in listed.items() if target not in (None, known.get(ref))]:
        with suppress(Withheld):
            follow(catalog, ref)

    def is_gone(path: Path) -> bool:
        return any(path[:at] in children and path[: at + 1] not in children[path[:at]] for at in range(len(path)))

    namespaces = [each.ref for each in catalog.namespaces.all() if not is_gone(each.ref.path)]
    for path in paths - {top}:
        with suppress(InvalidInput):
            namespaces.append(NamespaceRef(catalog.name, path))
    return namespaces


def _namespace_tree(client: Polaris, parent: Path) -> dict[Path, set[Path]]:
    """Map each namespace in this subtree to its children, skipping those that Polaris does not let us list."""
    try:
        tree = {parent: client.namespaces(parent)}
    except Withheld:
        if not parent:
            raise
        return {}
    for path in tree[parent]:
        tree |= _namespace_tree(client, path) if len(path) < MAX_DEPTH else {}
    return tree


def has_namespace(catalog: Catalog, ref: NamespaceRef) -> bool:
    return _client(catalog).has_namespace(ref.path)


def follow(catalog: Catalog, ref: TableRef) -> Table | None:
    """Make the row of this name agree with Polaris, and return it."""
    client = _client(catalog)
    rows = catalog.tables.filter(full_name=str(ref))
    if not rows.exists() and _target(ref, client.load(ref.path, ref.name)) is None:
        return None  # avoid taking a lock for a name that does not exist
    with _holding(ref):
        target, record = _target(ref, client.load(ref.path, ref.name)), rows.first()
        if record is not None:
            if record.uri == target:
                return record
            if target is None and record.state == Table.State.MISSING:  # the table may still be being created
                return None
            registry.release(record)
        if target is None:
            return None
        try:
            return _adopt(catalog, ref, target)
        except (InvalidInput, TableUnreadable) as error:
            _log_skipped(ref, error.message)
            return None


def _target(ref: TableRef, table: GenericTable | None) -> str | None:
    if table is None or table.format != LANCE:
        return None
    try:
        return addresses.s3_uri(table.location or "", "location")
    except InvalidInput as error:
        _log_skipped(ref, f"Its base-location cannot be used. {error.message}")
        return None


@functools.lru_cache(1024)
def _log_skipped(ref: TableRef, reason: str) -> None:
    """Logs once, not at every sweep."""
    logger.warning("The Polaris table %s is passed over: %s", ref, reason)


def check_allowed(catalog: Catalog, uri: str) -> None:
    allowed = catalog.options.get("polaris.allowed-locations") or [addresses.bucket_of(catalog.root)]
    if catalog.is_polaris and not any(addresses.is_within(uri, outer) for outer in (catalog.root, *allowed)):
        raise InvalidInput(f"{uri} is outside the warehouse and polaris.allowed-locations.", field="location")


def _adopt(catalog: Catalog, ref: TableRef, uri: str) -> Table | None:
    """Register the table at ``uri``. If there is none yet, skip it: a drop would delete whatever else lies there."""
    check_allowed(catalog, uri)
    roots.check_table_location(uri, catalog)
    location = stores.root_of(catalog).at(uri)
    if not has_versions(location):
        return None
    if stores.is_inside_table(location, catalog.root):
        raise InvalidInput(f"{uri} lies inside another table.")
    sources = _sources(catalog, uri)
    with roots.holding(), transaction.atomic():
        roots.check_table_location(uri, catalog)
        follow_location(catalog, path := roots.stored_path(catalog, uri), ref)
        return registry.give_name(catalog, ref, path, Table.State.PRESENT, sources=sources)


def _sources(catalog: Catalog, uri: str) -> list[Table]:
    """The tables that a shallow clone at ``uri`` reads. It exposes their rows, so they must be in this catalog."""
    try:
        borrowed = bases.borrowed_roots(catalog, uri)
    except TableNotFound:
        return []
    sources = []
    for root in borrowed:
        if not addresses.is_within(root := addresses.s3_uri(root, "location"), uri):
            near = roots.tables_near(root, catalog)
            owners = [each for each in near if each.catalog == catalog and addresses.is_within(root, each.uri)]
            if not owners:
                raise InvalidInput(f"{uri} reads the files of a table that is not in this catalog.")
            sources += owners
    return sources


def check_free(catalog: Catalog, ref: TableRef) -> None:
    """Raise if Polaris has the name, as it may for a table of another format or one that discovery skipped."""
    if catalog.is_polaris and _client(catalog).load(ref.path, ref.name) is not None:
        raise TableExists(f"Polaris already has a table by the name {ref}, which cannot be used here.")


@contextmanager
def adding(catalog: Catalog, ref: TableRef, uri: str, properties: Mapping[str, str] | None) -> Iterator[None]:
    """Create the Polaris entry, then run the block that records it. If the block fails, the entry is removed."""
    if not catalog.is_polaris:
        yield
        return
    with _holding(ref), _created(catalog, ref, GenericTable(LANCE, uri, {**(properties or {}), **_MARK})):
        yield


@contextmanager
def _created(catalog: Catalog, ref: TableRef, table: GenericTable) -> Iterator[None]:
    client = _client(catalog)
    try:
        client.create(ref.path, ref.name, table)
        yield
    except TableExists:
        raise
    except BaseException:
        with suppress(LancegateError):  # the entry may exist even if ``create`` failed, when only its reply was lost
            if _target(ref, client.load(ref.path, ref.name)) == table.location:
                client.drop(ref.path, ref.name)
        raise


@contextmanager
def removing(record: Table) -> Iterator[None]:
    """Remove the Polaris entry and then run the block, so that nothing is deleted if Polaris is down or refuses."""
    if not record.catalog.is_polaris:
        yield
        return
    with _holding(record.ref):
        _own_entry(record)
        _client(record.catalog).drop(record.ref.path, record.ref.name)
        yield


@contextmanager
def renaming(record: Table, target: TableRef) -> Iterator[None]:
    """Polaris cannot rename a generic table. The new entry comes first, so the table is never without one."""
    catalog, old = record.catalog, record.ref
    if not catalog.is_polaris:
        yield
        return
    with _holding(old), _holding(target):
        with _created(catalog, target, _own_entry(record)):
            yield
        try:
            _client(catalog).drop(old.path, old.name)
        except LancegateError as error:
            logger.error("%s is now %s, but its old entry is still in Polaris: %s", old, target, error.message)


def _own_entry(record: Table) -> GenericTable:
    table = _client(record.catalog).load(record.ref.path, record.ref.name)
    if table is None or _target(record.ref, table) != record.uri:
        registry.release(record)
        raise Conflict(f"In Polaris, {record.catalog} no longer has that table by that name. Nothing was changed.")
    return table


def add_namespace(catalog: Catalog, ref: NamespaceRef, properties: Mapping[str, str]) -> None:
    if catalog.is_polaris:
        _client(catalog).create_namespace(ref.path, properties)


def check_nothing_else(catalog: Catalog, refs: Iterable[NamespaceRef], tables: Collection[TableRef]) -> None:
    """Polaris would refuse to drop a namespace that holds more than these tables."""
    ours = {(table.path, table.name) for table in tables}
    for ref in refs if catalog.is_polaris and tables else ():
        client = _client(catalog)
        if client.holds_iceberg(ref.path) or any((ref.path, name) not in ours for name in client.table_names(ref.path)):
            raise NamespaceNotEmpty(f"In Polaris, {ref} holds what is not a Lance table. Nothing was dropped.")


def remove_namespace(catalog: Catalog, ref: NamespaceRef) -> None:
    if catalog.is_polaris:
        _client(catalog).drop_namespace(ref.path)
