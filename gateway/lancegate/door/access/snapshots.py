"""Opens a table's versions with no decision and no handle. pyproject.toml lists who may import this."""

import functools
from collections.abc import Sequence

from django.conf import settings

from lancegate.core.errors import TableUnreadable
from lancegate.core.names import At
from lancegate.core.processes import caches
from lancegate.door.catalogs import stores
from lancegate.engine.snapshots import Snapshot, Snapshots
from lancegate.engine.storage.locations import from_lance
from lancegate.records.catalog.addresses import is_within
from lancegate.records.catalog.models import Table


@functools.cache
def _open_snapshots() -> Snapshots:
    return Snapshots(settings.INDEX_CACHE_BYTES, settings.METADATA_CACHE_BYTES)


caches.holds_values(_open_snapshots.cache_clear)


def snapshot_of(record: Table, at: At) -> Snapshot:
    """Open a version and check its base paths. Each version has its own manifest, so each needs the check."""
    check_bases(record, snapshot := unchecked(record, at))
    return snapshot


def unchecked(record: Table, at: At) -> Snapshot:
    """Open a version without ``check_bases``. Read only its manifest: the data files may be another table's."""
    caches.notice(record.id, record.erased_at)
    caches.note_opened(record.id)
    return _open_snapshots().get(stores.location_of(record), at)


def check_bases(record: Table, snapshot: Snapshot) -> None:
    """Refuse a manifest, perhaps written by a client, that would use the catalog's keys to read other tables' files.

    That matters only where credentials are vended. Elsewhere, whoever writes to storage has keys of their own.
    """
    if "s3.roleArn" not in record.catalog.options:
        return
    check_places(record, [from_lance(base.path) for base in snapshot.dataset.base_paths().values()])


def check_places(record: Table, places: Sequence[str | None], former: Sequence[str] = ()) -> None:
    """Refuse paths outside the table, its clone sources and the catalog's external bases, if credentials are vended.
    ``former`` are the folders that the table and its sources had before they were dropped."""
    own = [record.uri, *former, *record.catalog.external_bases]
    if "s3.roleArn" in record.catalog.options and (outside := [each for each in places if not _is_under(each, own)]):
        sources = [source.uri for source in Table.objects.filter(clones__table=record).select_related("catalog")]
        if not all(_is_under(place, sources) for place in outside):
            raise TableUnreadable(
                "The table refers to files outside its own location. If it is a shallow clone that was made elsewhere, "
                "deregister it and register it again."
            )


def _is_under(place: str | None, allowed: list[str]) -> bool:
    return place is not None and ".." not in place.split("/") and any(is_within(place, each) for each in allowed)
