"""Removes files that were written and never committed. Lance's own cleanup would leave them for a week."""

from collections.abc import Iterable
from contextlib import suppress

from lancegate.core.errors import TableUnreadable, Unavailable
from lancegate.engine.snapshots import Snapshot

# The failure that left the files is the one to report, and Lance's cleanup takes what stays.
_FAILURES = (OSError, Unavailable, TableUnreadable)


def remove_index(snapshot: Snapshot, segment_id: str) -> None:
    with suppress(*_FAILURES):
        snapshot.files.delete_folder(f"_indices/{segment_id}")


def remove_data_files(snapshot: Snapshot, names: Iterable[str]) -> None:
    with suppress(*_FAILURES):
        for name in names:
            snapshot.files.delete(f"data/{name}")
            snapshot.files.delete_folder(f"data/{name.removesuffix('.lance')}")  # its large blobs
