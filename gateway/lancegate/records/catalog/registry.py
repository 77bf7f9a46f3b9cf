"""Looks names up, and keeps the rows in step with what lies under each root."""

import logging
from collections.abc import Iterable, Mapping
from itertools import chain
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from lancegate.core.errors import NamespaceNotFound
from lancegate.core.names import DEFAULT_CATALOG, DEFAULT_NAMESPACE, NamespaceRef, TableRef
from lancegate.core.processes import changes
from lancegate.records.catalog.models import Catalog, Clone, Namespace, Table
from lancegate.records.lineage.models import FormerName

logger = logging.getLogger(__name__)

NAMED = (Table.State.PRESENT, Table.State.DECLARED)  # the states in which a table holds on to its name


def get_catalog(name: str) -> Catalog:
    catalog = Catalog.objects.filter(name=name).first()
    if catalog is None:
        raise NamespaceNotFound(f"There is no catalog {name!r}.")
    return catalog


@changes.cached_until_change
def _default_place(catalog: str) -> NamespaceRef:
    name = Catalog.objects.filter(name=catalog).values_list("default_namespace", flat=True).first()
    return NamespaceRef(catalog, (name or DEFAULT_NAMESPACE,))


def with_default(ref: NamespaceRef) -> NamespaceRef:
    """The namespace itself or, for a bare catalog, its default namespace. The catalog ``lance`` needs no query."""
    if ref.path:
        return ref
    return (
        NamespaceRef(ref.catalog, (DEFAULT_NAMESPACE,))
        if ref.catalog == DEFAULT_CATALOG
        else _default_place(ref.catalog)
    )


def table_in(place: NamespaceRef, name: str) -> TableRef:
    return TableRef(place.catalog, with_default(place).path, name)


def is_default(ref: NamespaceRef) -> bool:
    return ref == with_default(NamespaceRef(ref.catalog))


@changes.cached_until_change
def find_table(ref: TableRef) -> Table | None:
    """The row that holds this name. It is cached and shared, so load your own copy to change it."""
    return Table.objects.select_related("catalog").filter(full_name=str(ref)).first()


def load_tables(ids: Iterable[UUID]) -> None:
    """Fill the cache of ``find_table`` for these tables, in one query."""
    rows = Table.objects.select_related("catalog").filter(id__in=list(ids), full_name__isnull=False)
    find_table.fill(lambda: {row.ref: row for row in rows})


@transaction.atomic
def adopt(catalog: Catalog, found: Iterable[tuple[TableRef, str]]) -> None:
    """Give each location its name, unless the location or the name is already spoken for."""
    rows = [
        Table(catalog=catalog, full_name=str(ref), namespace_name=str(ref.namespace), path=path) for ref, path in found
    ]
    names = {row.full_name for row in rows}
    for gone in catalog.tables.filter(state=Table.State.MISSING):
        if gone.full_name in names:
            free_name(gone)
    Table.objects.bulk_create(rows, ignore_conflicts=True)
    ensure_namespaces(catalog, {NamespaceRef.parse(row.namespace_name) for row in rows})
    changes.announce()


@transaction.atomic
def give_name(
    catalog: Catalog,
    ref: TableRef,
    path: str,
    state: Table.State,
    properties: Mapping[str, str] | None = None,
    sources: Iterable[Table] = (),
) -> Table:
    """Register a location under a name. A deregistered one gets back its id, and so its column history and clones."""
    values = {"full_name": str(ref), "namespace_name": str(ref.namespace), "state": state}
    record, _ = catalog.tables.update_or_create(path=path, defaults={**values, "properties": dict(properties or {})})
    for source in sources:
        if not record.sources.filter(source=source).exists():
            Clone.objects.create(table=record, source=source)
    ensure_namespaces(catalog, [ref.namespace])
    return record


def free_name(gone: Table) -> None:
    """Let another location have a missing table's name. If the table was renamed, its folder stays spoken for."""
    *path, name = gone.path.removesuffix(".lance").split("/")
    if (tuple(path) or gone.catalog.default_place.path, name) == (gone.ref.path, gone.ref.name):
        gone.delete()
    else:
        release(gone)


def release(table: Table) -> None:
    """Take a table's name away, and keep discovery from giving its location another."""
    if table.full_name:
        FormerName.objects.update_or_create(table_id=table.id, defaults={"name": table.ref.parts[1:]})
    table.full_name, table.state = None, Table.State.RELEASED
    table.save(update_fields=["full_name", "state"])


def ensure_namespaces(catalog: Catalog, refs: Iterable[NamespaceRef]) -> None:
    rows = [
        Namespace(catalog=catalog, full_name=str(ref), parent_name=str(ref.parent), discovered=True)
        for ref in _with_ancestors(refs)
    ]
    Namespace.objects.bulk_create(rows, ignore_conflicts=True)


def _with_ancestors(refs: Iterable[NamespaceRef]) -> set[NamespaceRef]:
    return {level for ref in refs for level in ref.levels}


def set_state(ids: list[UUID], state: Table.State) -> None:
    for start in range(0, len(ids), 500):
        Table.objects.filter(id__in=ids[start : start + 500], full_name__isnull=False).update(state=state, lost_at=None)
        changes.announce()


def note_lost(ids: list[UUID]) -> None:
    """Mark these tables as missing, because their files have vanished."""
    for start in range(0, len(ids), 500):
        rows = Table.objects.filter(id__in=ids[start : start + 500], state=Table.State.PRESENT)
        for table in rows.select_related("catalog"):
            logger.warning("The files of the table %s are missing from %s", table, table.uri)
        rows.update(state=Table.State.MISSING, lost_at=timezone.now(), reads_from=None)
        changes.announce()


def sync_namespaces(catalog: Catalog, recorded: Iterable[NamespaceRef]) -> None:
    """Keep the namespaces that were made here, are recorded in storage or hold a table, and no others."""

    def wanted() -> set[NamespaceRef]:
        holding = catalog.tables.filter(state__in=NAMED).values_list("namespace_name", flat=True).distinct()
        made = catalog.namespaces.filter(discovered=False).values_list("full_name", flat=True)
        return _with_ancestors([*always, *map(NamespaceRef.parse, chain(holding, made))])

    always = [ref for ref in recorded if str(ref) not in catalog.dropped_namespaces]
    always.append(catalog.default_place)
    existing = set(catalog.namespaces.values_list("full_name", flat=True))
    if existing == set(map(str, wanted())):
        return
    with transaction.atomic():
        keep = wanted()
        ensure_namespaces(catalog, keep)
        for name in existing - set(map(str, keep)):
            catalog.namespaces.filter(full_name=name, discovered=True).delete()
