"""Finds versions by time. Each timestamp costs a manifest read, so a long history is bisected."""

import bisect
from datetime import UTC, datetime
from typing import Any

from lancegate.engine.failures import translated
from lancegate.engine.snapshots import Snapshot


class Timeline:
    """The versions that remain on a snapshot's branch, up to its own."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.versions = [number for number in snapshot.versions() if number <= snapshot.version]

    def checked_out(self, version: int) -> Any:
        with translated():
            return self._snapshot.checkout(version)

    def time_of(self, version: int) -> datetime:
        when: datetime = self.checked_out(version).get_version()["timestamp"]
        return when.astimezone(UTC)  # Lance gives naive local time

    def count_until(self, when: datetime) -> int:
        """How many of the versions had been committed by then."""
        return bisect.bisect_right(self.versions, when, key=self.time_of)

    def version_at(self, when: datetime) -> int | None:
        """The version that was latest at ``when``. None if there was none yet, or if a vacuum may have removed it."""
        if not (count := self.count_until(when)):
            return None
        last = self.versions[count - 1]
        return last if last == self._snapshot.version or last + 1 in self.versions else None
