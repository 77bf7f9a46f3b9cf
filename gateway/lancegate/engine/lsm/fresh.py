"""Reads a table's fresh rows from storage, in any process, as a small dataset to lay over the base."""

import hashlib
import threading
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import lance
import pyarrow as pa
import pyarrow.compute as pc
from lance.fragment import RowIdSequence, write_fragments

from lancegate.core.arrow.columns import primary_key
from lancegate.core.errors import Unavailable
from lancegate.core.expressions.quoting import all_of
from lancegate.engine.format.internals import serialize_row_addrs
from lancegate.engine.format.memwal import TOMBSTONE, MemWal
from lancegate.engine.lsm.merging import newest, reading_state, stored_rows
from lancegate.engine.reads.keys import key_filter

_ROW_ID = "_rowid"
# Fresh rows take ids and addresses far above any that a base table reaches, and still below 2**63.
_FIRST_ROW_ID = 2**62
_FRAGMENT_ID = 2**31 - 1
# Planning a filter costs about as much for each key that it lists as scanning this many keys does.
_ROWS_PER_LISTED_KEY = 500


@dataclass(frozen=True)
class Layer:
    """The fresh rows up to one position in each shard's log."""

    schema: pa.Schema
    ends: Mapping[str, int]
    rows: pa.Table  # the newest row of each key, tombstones included, with row ids
    replaced: frozenset[int]  # the ids of the base rows that have those keys

    @cached_property
    def blocklist(self) -> bytes | None:
        return serialize_row_addrs(list(self.replaced)) if self.replaced else None

    @cached_property
    def live(self) -> pa.Table:
        return self.rows.filter(pc.invert(self.rows[TOMBSTONE])) if pc.any(self.rows[TOMBSTONE]).as_py() else self.rows

    @cached_property
    def dataset(self) -> lance.LanceDataset:
        """The live rows as an in-memory dataset, so that Lance filters and searches them just as it does the base."""
        nothing = pa.Table.from_batches([], self.schema)
        dataset = lance.write_dataset(nothing, f"memory://{uuid.uuid4().hex}", enable_stable_row_ids=True)
        if not self.live.num_rows:
            return dataset
        rows = self.live.select(self.schema.names).cast(self.schema)
        (fragment,) = write_fragments(rows, dataset, mode="append", max_rows_per_file=2**31)
        fragment.id = _FRAGMENT_ID
        fragment.row_id_meta = RowIdSequence(self.live[_ROW_ID].combine_chunks()).to_inline_metadata()
        return lance.LanceDataset.commit(dataset, lance.LanceOperation.Append([fragment]), read_version=dataset.version)


class FreshRows:
    """The fresh rows over one version, loaded on first use. Requests that only write never load them."""

    def __init__(self, memwal: MemWal, earlier: Layer | None = None) -> None:
        self.memwal = memwal
        self._earlier = earlier
        self._layer: Layer | None = None
        self._asked = False
        self._lock = threading.Lock()

    def layer(self) -> Layer | None:
        """None when there are no fresh rows."""
        with self._lock:
            if self._layer is None:
                self._asked = True
                with reading_state():
                    self._layer, self._earlier = _load(self.memwal, self._earlier), None
        return self._layer if self._layer.rows.num_rows else None

    def is_current(self) -> bool:
        """Whether ``layer`` will hold every write that has been acknowledged by now."""
        if (layer := self._layer) is None:
            return not self._asked
        try:
            shards = self.memwal.shards()
            return not any(self.memwal.entry_facts(shard, layer.ends.get(shard, 0) + 1) for shard in shards)
        except OSError:
            return False

    def renewed(self) -> "FreshRows":
        return FreshRows(self.memwal, self._layer or self._earlier)


def _load(memwal: MemWal, earlier: Layer | None) -> Layer:
    """Reads the fresh rows. Given an earlier layer on the same base it reads only newer entries, which is safe because
    entries stay until the base has moved past them."""
    schema = memwal.dataset.schema
    ends = dict(earlier.ends) if earlier else {}
    parts: list[pa.Table] = []
    try:
        for shard in memwal.shards():
            if shard in ends:
                entries = memwal.entries(shard, ends[shard])
            else:
                manifest = memwal.manifest(shard)
                parts += (memwal.read_generation(shard, each) for each in memwal.pending(shard, manifest))
                ends[shard], entries = manifest.replay_after, memwal.tail(shard, manifest)
            for position, rows in entries:
                ends[shard] = position
                parts.append(rows)
    finally:
        _check_not_collected(memwal)
    added = stored_rows(schema, parts)
    if not added.num_rows:
        if earlier:
            return Layer(schema, ends, earlier.rows, earlier.replaced)
        return Layer(schema, ends, added.append_column(_ROW_ID, pa.array([], pa.uint64())), frozenset())
    added = newest(schema, added)
    keys = added.select(primary_key(schema))
    added, replaced = added.append_column(_ROW_ID, _row_ids(keys)), _base_row_ids(memwal.dataset, keys)
    if earlier is not None:
        added, replaced = newest(schema, pa.concat_tables([earlier.rows, added])), earlier.replaced | replaced
    return Layer(schema, ends, added.combine_chunks(), replaced)


def _check_not_collected(memwal: MemWal) -> None:
    """Raises if this version is so far superseded that the generations and entries it needs may have been deleted."""
    if memwal.dataset.latest_version == memwal.dataset.version:
        return
    latest = MemWal.of(memwal.dataset.checkout_version(memwal.dataset.latest_version), memwal.location)
    is_complete = (
        latest is not None and latest.root == memwal.root and latest.dataset.schema.equals(memwal.dataset.schema)
    )
    for shard in memwal.shards():
        manifest = memwal.manifest(shard)
        expected = manifest.current_generation - 1 - memwal.watermarks.get(shard, 0)
        is_complete &= len(memwal.pending(shard, manifest)) >= expected
    if not is_complete:
        raise Unavailable("The table changed while it was being opened. Try again.")


def _row_ids(keys: pa.Table) -> pa.Array:
    """Row ids hashed from the keys, so that an id from one request finds the same row in the next, in any process."""
    rows = zip(*(column.to_pylist() for column in keys.columns), strict=True)
    digests = (hashlib.blake2b(repr(row).encode(), digest_size=8).digest() for row in rows)
    return pa.array([_FIRST_ROW_ID | int.from_bytes(digest) >> 2 for digest in digests], pa.uint64())


def _base_row_ids(dataset: lance.LanceDataset, keys: pa.Table) -> frozenset[int]:
    candidates = None
    if keys.num_rows * _ROWS_PER_LISTED_KEY < dataset.count_rows():
        candidates = all_of(*(key_filter(field, keys[field.name].unique().to_pylist()) for field in keys.schema))
    found: set[int] = set()
    scanner = dataset.scanner(columns=keys.column_names, filter=candidates, with_row_id=True, batch_size=2**19)
    for batch in scanner.to_batches():
        matches = pa.table(batch).join(keys, keys.column_names, join_type="left semi", use_threads=False)
        found.update(matches[_ROW_ID].to_pylist())
    return frozenset(found)
