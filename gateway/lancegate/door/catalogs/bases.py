"""Keeps a manifest that a client wrote from turning the catalog's keys on other tables' files."""

from lancegate.core.errors import TableUnreadable
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.storage.locations import from_lance
from lancegate.records.catalog.addresses import is_within
from lancegate.records.catalog.models import Table


def check(record: Table, snapshot: Snapshot) -> None:
    """Only where credentials are vended. Elsewhere, whoever writes to storage has keys of their own."""
    if "s3.roleArn" not in record.catalog.options:
        return
    places = [from_lance(base.path) for base in snapshot.dataset.base_paths().values()]
    if outside := [place for place in places if not _is_under(place, [record.uri, *record.catalog.external_bases])]:
        sources = [source.uri for source in Table.objects.filter(clones__table=record).select_related("catalog")]
        if not all(_is_under(place, sources) for place in outside):
            raise TableUnreadable(
                "The table refers to files outside its own location. If it is a shallow clone that was made elsewhere, "
                "deregister it and register it again."
            )


def _is_under(place: str | None, allowed: list[str]) -> bool:
    return place is not None and ".." not in place.split("/") and any(is_within(place, each) for each in allowed)
