"""Removes files that upkeep wrote and never committed. Lance's own cleanup would leave them for a week."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from lancegate.engine.snapshots import Snapshot


def remove_index(snapshot: Snapshot, segment_id: str) -> None:
    shutil.rmtree(Path(snapshot.root, "_indices", segment_id), ignore_errors=True)


def remove_data_files(snapshot: Snapshot, names: Iterable[str]) -> None:
    for name in names:
        file = Path(snapshot.root, "data", name)
        file.unlink(missing_ok=True)
        shutil.rmtree(file.with_suffix(""), ignore_errors=True)  # its large blobs
