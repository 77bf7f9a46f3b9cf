"""Finds versions by time. Each time costs a manifest, so a long history is bisected rather than read."""

import bisect
import hashlib
import time
from datetime import UTC, datetime
from typing import Any

from lancegate.engine.failures import translated
from lancegate.engine.format.freshness import CLOCK_GRAIN_NS, file_state
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.storage.locations import Location


class Timeline:
    """The versions that remain on a snapshot's branch, up to its own."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        with translated():
            numbers = sorted(ref["version"] for ref in snapshot.dataset.version_refs())
        self.versions = [number for number in numbers if number <= snapshot.version]

    def checked_out(self, version: int) -> Any:
        with translated():
            return self._snapshot.dataset.checkout_version((self._snapshot.branch, version))

    def time_of(self, version: int) -> datetime:
        when: datetime = self.checked_out(version).get_version()["timestamp"]
        return when.astimezone(UTC)  # Lance gives naive local time

    def count_until(self, when: datetime) -> int:
        """How many of the versions had been committed by then."""
        return bisect.bisect_right(self.versions, when, key=self.time_of)


def change_mark(location: Location) -> str:
    """Text that stays the same until main gains or loses a version, tag or branch. Empty if that cannot be told."""
    if location.s3 is not None:
        marks = [(path, facts.mark) for folder in ("_versions", "_refs") for path, facts in location.files.walk(folder)]
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:32] if marks else ""
    states = [
        file_state(f"{location.uri}/{folder}") for folder in ("_versions", "_refs/tags", "_refs/branches", "data")
    ]
    is_settled = all(state is None or time.time_ns() - state[2] > CLOCK_GRAIN_NS for state in states)
    return repr(states) if states[0] and is_settled else ""
