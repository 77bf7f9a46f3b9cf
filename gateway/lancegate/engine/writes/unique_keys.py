"""Refuses a commit that would repeat a primary key, which Lance itself does not enforce."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import lance
import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import PRIMARY_KEY
from lancegate.core.arrow.spools import PREFIX, compacted
from lancegate.core.errors import ConcurrentModification, Conflict
from lancegate.engine.failures import translated
from lancegate.engine.format import freshness
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes import key_hashes, primary_keys
from lancegate.engine.writes.primary_keys import Key

BYTES_IN_MEMORY = 64 * 2**20

IsLeaving = Callable[[pa.ChunkedArray], pa.ChunkedArray]  # by address: whether the commit takes a row's key away


class RepeatedKey(Conflict):
    """``discreet`` is the message without the key's value."""

    def __init__(self, key: Key, found: pa.Table, how: str) -> None:
        value = ", ".join(repr(str(column[0]))[1:-1][:200] for column in found.columns[: len(key.parts)])
        super().__init__(f"The primary key ({key}) = ({value}) {how}. Nothing was written.")
        self.discreet = f"A primary key ({key}) {how}. Nothing was written."


class NewKeys(ExitStack):
    """The keys that one commit adds. Use it in a ``with`` block: those that do not fit in memory wait on disk."""

    def __init__(self, schema: pa.Schema, folder: Path | str) -> None:
        super().__init__()
        self.key, self._folder = Key(schema), folder
        self._held: list[pa.Table] = []
        self._size = 0
        self._spilled: lance.LanceDataset | None = None

    def add(self, keys: pa.Table) -> None:
        if len(keys):
            self._held.append(keys)
            self._size += keys.nbytes
        if self._size > BYTES_IN_MEMORY:
            self._spill()

    def passing(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The same batches of new rows, whose keys are added on the way."""
        for batch in batches:
            if self.key:
                self.add(self.key.of(compacted(batch, self.key.columns)))
            yield batch

    def _spill(self) -> None:
        keys = pa.concat_tables(self._held).combine_chunks()
        keys = keys.cast(
            pa.schema(pa.field(each.name, each.type, False, {PRIMARY_KEY: "true"}) for each in keys.schema)
        )
        with translated():
            if self._spilled is None:
                folder = self.enter_context(tempfile.TemporaryDirectory(prefix=PREFIX, dir=self._folder))
                self._spilled = lance.write_dataset(keys, folder)
            else:
                self._spilled.insert(keys)
        self._held, self._size = [], 0

    def _pieces(self) -> Iterable[pa.Table]:
        """The keys in pieces, such that any duplicated key appears at least twice in one piece."""
        if self._spilled is None:
            return [pa.concat_tables(self._held).combine_chunks()] if self._held else []
        if self._held:
            self._spill()
        return Key(self._spilled.schema).in_order(self._spilled)

    def check(self, snapshot: Snapshot | None = None, is_leaving: IsLeaving | None = None) -> None:
        """Raises if the keys repeat each other, or that of a row which the table keeps."""
        for keys in self._pieces():
            if len(keys) > 1 and len(primary_keys.distinct(keys)) < len(keys):
                again = keys.filter(pc.invert(primary_keys.is_nth(keys, "min")))
                raise RepeatedKey(self.key, again, "would be in more than one row")
            for found in () if snapshot is None else holders(snapshot, keys):
                if len(found := found if is_leaving is None else found.filter(pc.invert(is_leaving(found[ADDRESS])))):
                    raise RepeatedKey(self.key, found, "is already in the table")

    def check_last(self, snapshot: Snapshot, is_leaving: IsLeaving | None = None) -> None:
        """As ``check``, just before a commit. Lance would rebase it on another program's without checking keys."""
        if (self._held or self._spilled is not None) and _has_moved(snapshot):
            if is_leaving is not None:
                raise ConcurrentModification("Another program changed the table meanwhile. Try again.")
            with translated():
                snapshot = Snapshot(snapshot.location, snapshot.at, snapshot.dataset.session())
            if Key(snapshot.schema).parts != self.key.parts:
                raise ConcurrentModification("Another program changed the table's columns meanwhile. Try again.")
        self.check(snapshot, is_leaving)


def _has_moved(snapshot: Snapshot) -> bool:
    if snapshot.location.s3 is None:
        return freshness.has_successor(snapshot.manifests)
    with translated():
        return snapshot.dataset.latest_version != snapshot.version


def holders(snapshot: Snapshot, keys: pa.Table) -> Iterator[pa.Table]:
    """The key and the address of each row that has one of these keys. Fresh rows must have been drained."""
    key = Key(snapshot.schema)
    with key_hashes.narrowed(snapshot, key, keys) as suspects:
        found = list(key.holders(snapshot.dataset, suspects))
    return iter(found)


def are_new(snapshot: Snapshot, keys: pa.Table) -> pa.Array:
    """For each key, whether neither the table nor an earlier one of them has it."""
    held = pa.concat_tables([keys[:0], *(found.drop_columns(ADDRESS) for found in holders(snapshot, keys))])
    return pc.and_not(primary_keys.is_nth(keys, "min"), primary_keys.is_among(keys, held))


def unique(schema: pa.Schema, batches: Iterable[pa.RecordBatch], folder: Path) -> Iterator[pa.RecordBatch]:
    """Passes on all the rows of a new or overwritten table, and raises before the end if a primary key repeats."""
    with NewKeys(schema, folder) as keys:
        yield from keys.passing(batches)
        keys.check()
