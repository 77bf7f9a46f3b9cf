"""Keeps table names across a detach.

Policies refer to tables by name, so a renamed table must not come back under the name of its folder.
"""

import os
from uuid import UUID

from django.db.models import F

from lancegate.core.names import TableRef
from lancegate.records.catalog import addresses, registry
from lancegate.records.catalog.models import Catalog, Table
from lancegate.records.labels.models import ColumnOrigin, ColumnTag
from lancegate.records.lineage.models import ColumnHistory, DeadLetterSource, DetachedTable, FormerName


def _root(catalog: Catalog) -> str:
    return f"{catalog.store} {catalog.stored_root}"


def remember(catalog: Catalog) -> None:
    """Save the ids and names of a catalog's tables. Call it in the transaction that detaches.

    Tables outside the root are left out, since an attach does not find them.
    """
    tables = catalog.tables.exclude(state=Table.State.DECLARED)
    DetachedTable.objects.filter(table_id__in=tables.values("id")).delete()
    DetachedTable.objects.bulk_create(
        DetachedTable(
            table_id=table.id,
            root=_root(catalog),
            path="" if table.state == Table.State.DROPPED else table.path,
            name=table.ref.parts[1:] if table.full_name else None,
            default_namespace=catalog.default_namespace,
            renamed_columns=table.renamed_columns,
        )
        for table in tables
        if not (os.path.isabs(table.path) or table.path.startswith(addresses.S3))
    )


def bring_back(catalog: Catalog) -> set[UUID]:
    """Restore the saved tables and return their ids.

    Call it in the transaction that attaches, so that discovery never names these locations.
    """
    kept, rows = DetachedTable.objects.filter(root=_root(catalog)), []
    for each in kept.exclude(path=""):
        row = Table(id=each.table_id, catalog=catalog, path=each.path, renamed_columns=each.renamed_columns)
        if each.name is None:
            row.state = Table.State.RELEASED
        else:
            *path, name = each.name
            is_at_top = "/" not in each.path and path == [each.default_namespace]
            ref = TableRef(catalog.name, catalog.default_place.path if is_at_top else tuple(path), name)
            row.full_name, row.namespace_name = str(ref), str(ref.namespace)
        rows.append(row)
    Table.objects.bulk_create(rows, ignore_conflicts=True)
    registry.ensure_namespaces(catalog, {row.ref.namespace for row in rows if row.full_name})
    kept.delete()
    return {row.id for row in rows}


def forget_missing(catalog: Catalog, brought_back: set[UUID]) -> None:
    """Free the names of tables that were deleted while the catalog was detached, so that they do not count as lost."""
    for table in catalog.tables.filter(state=Table.State.MISSING):
        if table.id in brought_back:
            registry.free_name(table)


def remove_leftovers() -> None:
    """Delete the records of tables that are gone for good, unless the masks of a copied column still depend on them."""
    for model in (ColumnOrigin, ColumnTag, ColumnHistory, DeadLetterSource, FormerName):
        rows = model.objects.exclude(table_id__in=Table.objects.values("id"))
        rows = rows.exclude(table_id__in=ColumnOrigin.objects.exclude(source_id=F("table_id")).values("source_id"))
        rows.exclude(table_id__in=DetachedTable.objects.values("table_id")).delete()
