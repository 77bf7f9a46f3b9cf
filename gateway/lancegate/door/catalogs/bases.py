"""Finds the other tables whose files a table reads, as a shallow clone does."""

from lancegate.core.names import LATEST
from lancegate.door.access import snapshots
from lancegate.engine.catalogs import clones
from lancegate.engine.writes import datasets
from lancegate.records.catalog.models import Catalog, Table


def borrowed_roots(catalog: Catalog, uri: str) -> set[str]:
    """Of the table at this location, which need not have a name yet."""
    return set(datasets.borrowed_roots(snapshots.unchecked(Table(catalog=catalog, path=uri), LATEST)))


def sources_of(record: Table) -> object:
    """As ``Table.reads_from`` stores them."""
    return clones.sources_of(snapshots.unchecked(record, LATEST))
