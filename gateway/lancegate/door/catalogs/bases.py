"""Finds the other tables whose files a table reads, as a shallow clone does."""

from lancegate.core.names import LATEST
from lancegate.door.access import snapshots
from lancegate.engine.catalogs import clones
from lancegate.engine.writes import datasets
from lancegate.records.catalog.models import Catalog, Table


def borrowed_roots(catalog: Catalog, uri: str) -> set[str]:
    """The roots of other tables whose files the table at ``uri`` reads. That table need not have a name yet."""
    return set(datasets.borrowed_roots(snapshots.unchecked(Table(catalog=catalog, path=uri), LATEST)))


def sources_of(record: Table) -> object:
    """The tables whose files this one reads, in the form that ``Table.reads_from`` stores."""
    return clones.sources_of(snapshots.unchecked(record, LATEST))
