"""Stores a sink's offsets in the same commit as its rows, and finds them again."""

import json
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import lance
import pyarrow as pa

from lancegate.engine.failures import translated
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.versions.history import COMMITTED_OFFSETS
from lancegate.engine.writes import primary_keys, transactions, unique_keys
from lancegate.engine.writes.edits import Edit


@dataclass(frozen=True)
class Mark:
    sequence: int
    note: dict[str, Any]


class MarkedAppend(Edit):
    """A sink's append. If it begins two on one version, Lance commits only the first, even if our lock was lost."""

    _fence: int

    @property
    def files(self) -> list[str]:
        return [file.path for fragment in self._new for file in fragment.files]

    def make_way(self, rows: pa.Table) -> pa.Table:
        """Delete the table's rows that share a key with ``rows``. Returns the last of ``rows`` for each key."""
        keys = self._keys.key.of(rows)
        for found in unique_keys.holders(self._snapshot, keys):
            self.delete(found[ADDRESS].combine_chunks())
        return rows.filter(primary_keys.is_nth(keys, "max"))

    def commit_marked(self, author: str, sink: uuid.UUID, mark: Mark) -> int:
        self._fence = 2**31 + sink.int % 2**30
        text = json.dumps({"sink": str(sink), "sequence": mark.sequence, "note": mark.note})
        return self.commit(author, {COMMITTED_OFFSETS: text})

    def _operation(self) -> lance.LanceOperation.BaseOperation:
        # Appends never conflict, but two updates that remove the same fragment do. No table has a fragment with an id
        # this high, so nothing is removed, and no other writer is in the way.
        changed, removed = self._changed_fragments()
        return lance.LanceOperation.Update([*removed, self._fence], list(changed.values()), self._new)


def mark_in(noted: transactions.Properties, sink: uuid.UUID) -> Mark | None:
    """The sink's mark in a commit's properties. None if the commit is not this sink's."""
    if str(sink) not in noted.get(COMMITTED_OFFSETS, ""):
        return None
    found = json.loads(noted[COMMITTED_OFFSETS])
    return Mark(found["sequence"], found["note"])


def holds_any(snapshot: Snapshot, files: Collection[str]) -> bool:
    with translated():
        return any(file.path in files for part in snapshot.dataset.get_fragments() for file in part.metadata.files)
