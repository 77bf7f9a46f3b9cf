"""Removes files that were written and never committed. Lance's own cleanup would leave them for a week."""

from collections.abc import Iterable
from contextlib import suppress

from lancegate.core.errors import TableUnreadable, Unavailable
from lancegate.engine.format import paths
from lancegate.engine.snapshots import Snapshot

# These are suppressed: the failure that left the files is the one to report, and Lance's cleanup removes the rest.
_FAILURES = (OSError, Unavailable, TableUnreadable)


def remove_index(snapshot: Snapshot, segment_id: str) -> None:
    with suppress(*_FAILURES):
        snapshot.files.delete_folder(paths.index_folder(segment_id))


def remove_data_files(snapshot: Snapshot, names: Iterable[str]) -> None:
    with suppress(*_FAILURES):
        for path in map(paths.data_file, names):
            snapshot.files.delete(path)
            snapshot.files.delete_folder(paths.blob_folder(path))
