"""Finds the rows that differ between two versions of a table, in bounded memory.

Rows that lie in the same files on both sides are never read. The others are reduced to digests. Equal ones cancel,
which is why a compaction shows as no change, and what is left is matched by key or row id to find the changed rows.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import filterfalse
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.fragment import FragmentMetadata

from lancegate.core.arrow.columns import is_blob
from lancegate.core.diffs import KINDS, SAMPLES, DiffTooLarge, RowChanges, RowPair
from lancegate.engine import fragments
from lancegate.engine.reads import scans
from lancegate.engine.reads.scans import ADDRESS, ROW_ID, Rows
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.versions import blob_digests, fingerprints
from lancegate.engine.versions.fingerprints import DIGEST, Digests, Piles, Records

BATCH_ROWS = 2048
SMALL_BLOB = 2**20
# A scan reads a page whole, and a column that was written as one batch is one page. So a large file is read in parts.
_BYTES_A_SCAN, _IDS_A_SCAN, _FEWEST_IDS_A_SCAN = 32 * 2**20, 2**18, 16
# Digests are slower than the disk, and left to itself Lance would read gigabytes ahead of them.
_LITTLE_AHEAD: dict[str, Any] = {"batch_readahead": 2, "fragment_readahead": 1, "io_buffer_size": 32 * 2**20}

_RECORD = np.dtype([("content", DIGEST), ("identity", DIGEST), ("id", np.uint64), ("is_after", np.bool_)])

BlobSizes = list[set[int]]  # for each compared column, the sizes of the blobs that are worth reading


@dataclass(frozen=True)
class Side:
    """One side of a comparison. ``columns`` pass through ``mask``, and are paired with the other side's by position."""

    snapshot: Snapshot
    columns: Sequence[str]
    row_filter: str | None = None
    mask: Callable[[str, pa.Array], pa.Array] = lambda _, values: values

    @cached_property
    def blobs(self) -> dict[int, blob_digests.BlobColumn]:
        """The blob columns, by position."""
        named = {at: name for at, name in enumerate(self.columns) if is_blob(self.snapshot.schema.field(name))}
        return {at: blob_digests.BlobColumn(self.snapshot, name) for at, name in named.items()}


@dataclass(frozen=True)
class Identity:
    """What makes two rows the same row: some of the compared columns, or a stable row id that both sides know."""

    key: Sequence[int] = ()
    row_ids_below: int | None = None

    def __bool__(self) -> bool:
        return bool(self.key) or self.row_ids_below is not None


@dataclass
class Effort:
    """Counts what is read, reports it, and stops at the limits."""

    max_rows: int | None = None
    max_blob_bytes: int | None = None
    report: Callable[[float], None] = lambda _: None
    rows: int = field(default=0, init=False)
    blob_bytes: int = field(default=0, init=False)

    def spend(self, rows: int = 0, blob_bytes: int = 0) -> None:
        self.rows, self.blob_bytes = self.rows + rows, self.blob_bytes + blob_bytes
        for spent, limit in ((self.rows, self.max_rows), (self.blob_bytes, self.max_blob_bytes)):
            if limit is not None and spent > limit:
                raise DiffTooLarge("There is too much to compare at once. Run a job of the kind diff.")


@dataclass(frozen=True)
class Part:
    """The rows of a fragment, less those that are also in its twin on the other side."""

    fragment: FragmentMetadata
    twin: tuple[Snapshot, FragmentMetadata] | None = None


def compare(
    before: Side, after: Side, identity: Identity, effort: Effort, folder: str, *, trust_files: bool = True
) -> RowChanges:
    """``trust_files`` must be false if a row in the same files could pass one side's filter and not the other's."""
    tally = _Tally(identity)
    _compare(before, after, tally, effort, folder, trust_files)
    return tally.result()


def unequal_rows(before: Side, after: Side, folder: str) -> tuple[fragments.Numbers, fragments.Numbers]:
    """The ids of each side's rows that have no equal on the other, in order."""
    ids = _AllIds()
    _compare(before, after, ids, Effort(), folder, trust_files=True)
    return np.sort(np.concatenate(ids.of_side[False])), np.sort(np.concatenate(ids.of_side[True]))


def _compare(before: Side, after: Side, tally: "_Tally", effort: Effort, folder: str, trust_files: bool) -> None:
    removed, added = _unshared(before, after) if trust_files else (_all_parts(before), _all_parts(after))
    identity = tally.identity
    if not (removed and added):
        for side, parts in ((before, removed), (after, added)):
            for batch in read(side, parts, []):
                tally.note_unmatched(np.asarray(batch[ROW_ID]), is_after=side is after)
                effort.report(0)
        return
    if effort.max_rows is not None and before.row_filter is None and after.row_filter is None:
        known = sum(part.fragment.num_rows for part in (*removed, *added) if part.twin is None)
        Effort(effort.max_rows).spend(known)
    at_most = sum(part.fragment.num_rows for part in (*removed, *added))
    sizes = [one & other for one, other in zip(blob_sizes(before, removed), blob_sizes(after, added), strict=True)]
    with (
        Piles(at_most, _RECORD, _both, folder) as by_both,
        Piles(at_most, _RECORD, itemgetter("content"), folder) as by_content,
        Piles(at_most, _RECORD, itemgetter("identity"), folder) as by_identity,
    ):
        # Of several equal rows, each is first matched with itself. Equal rows have equal keys, but not equal ids.
        first = by_content if identity.key or not identity else by_both
        for side, far, parts in ((before, after, removed), (after, before, added)):
            for batch in read(side, parts, side.columns):
                columns = comparable(side, far, batch, sizes, effort)
                first.add(_records(columns, batch[ROW_ID], identity, is_after=side is after))
                effort.report(min(effort.rows / at_most, 1))
        _match(by_both, by_content, by_identity, tally, effort)


def _all_parts(side: Side) -> list[Part]:
    return [Part(fragment) for fragment in fragments.of(side.snapshot)]


def _unshared(before: Side, after: Side) -> tuple[list[Part], list[Part]]:
    old, new = _by_files(before), _by_files(after)

    def only(own: dict[Hashable, FragmentMetadata], others: dict[Hashable, FragmentMetadata], far: Side) -> list[Part]:
        parts = []
        for files, fragment in own.items():
            if (twin := others.get(files)) is None:
                parts.append(Part(fragment))
            elif fragments.deletions(twin) not in (None, fragments.deletions(fragment)):
                parts.append(Part(fragment, (far.snapshot, twin)))
        return parts

    return only(old, new, after), only(new, old, before)


def _by_files(side: Side) -> dict[Hashable, FragmentMetadata]:
    """The fragments, keyed by the files that hold the compared columns, so changes to other columns are ignored."""
    top = {each.name(): each for each in side.snapshot.dataset.lance_schema.fields()}
    ids = [each.id() for each in fragments.nested_fields(top[name] for name in side.columns)]
    found: dict[Hashable, FragmentMetadata] = {}
    for fragment in fragments.of(side.snapshot):
        places = fragments.places(fragment)
        stored = tuple((number, places.get(number)) for number in ids)
        files = stored, fragments.overlays(fragment)
        found[files if places.keys() & ids and files not in found else object()] = fragment
    return found


def read(side: Side, parts: Sequence[Part], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """These columns of the visible rows of the parts, with each row's id and address."""

    def scan(some: list[FragmentMetadata], row_ids: list[int] | None) -> pa.RecordBatchReader:
        return scans.read(
            side.snapshot,
            Rows(side.row_filter, row_ids),
            columns,
            fragments=[side.snapshot.dataset.get_fragment(fragment.id) for fragment in some],
            with_row_id=True,
            with_row_address=True,
            batch_size=BATCH_ROWS if columns else 2**16,
            **_LITTLE_AHEAD,
        )

    def is_read_at_once(part: Part) -> bool:
        return part.twin is None and (not columns or fragments.size(part.fragment) <= _BYTES_A_SCAN)

    if small := [part.fragment for part in parts if is_read_at_once(part)]:
        yield from scan(small, None)
    for part in filterfalse(is_read_at_once, parts):
        ids, fragment = _row_ids(side.snapshot, part), part.fragment
        fitting = _BYTES_A_SCAN * fragment.physical_rows // max(fragments.size(fragment), 1) if columns else _IDS_A_SCAN
        step = min(max(fitting, _FEWEST_IDS_A_SCAN), _IDS_A_SCAN)
        for start in range(0, len(ids), step):
            yield from scan([fragment], ids[start : start + step].tolist())


def _row_ids(snapshot: Snapshot, part: Part) -> fragments.Numbers:
    live = fragments.live_rows(snapshot, part.fragment)
    ids = np.asarray(live[ROW_ID])
    if part.twin is None:
        return ids
    return ids[~np.isin(fragments.offsets_of(live[ADDRESS]), fragments.live_offsets(*part.twin))]


def blob_sizes(side: Side, parts: Sequence[Part]) -> BlobSizes:
    sizes: dict[str, set[int]] = {name: set() for name in side.columns}
    if blobs := [side.columns[position] for position in side.blobs]:
        for batch in read(side, parts, blobs):
            for name in blobs:
                sizes[name] |= blob_digests.sizes(side.mask(name, batch[name]))
    return list(sizes.values())


def comparable(side: Side, far: Side | None, batch: pa.RecordBatch, sizes: BlobSizes, effort: Effort) -> list[pa.Array]:
    """The compared columns of a batch, masked, and with nothing in them that changes when a row is only moved."""
    columns = []
    effort.spend(len(batch))
    for position, name in enumerate(side.columns):
        values = side.mask(name, batch[name])
        if blobs := side.blobs.get(position):
            twin = far.blobs[position] if far else None
            values = blobs.contents(values, batch[ADDRESS], sizes[position], twin, partial(effort.spend, 0))
        else:
            values = blob_digests.as_sizes(side.snapshot.schema.field(name), values)
        columns.append(values)
    return columns


def _records(columns: list[pa.Array], row_ids: pa.Array, identity: Identity, *, is_after: bool) -> Records:
    records = np.zeros(len(row_ids), _RECORD)
    records["content"] = fingerprints.digests(columns, len(row_ids))
    records["id"], records["is_after"] = np.asarray(row_ids), is_after
    if identity.key:
        records["identity"] = fingerprints.digests([columns[position] for position in identity.key], len(row_ids))
    elif identity:
        # After a fork both lines give the same ids to different rows, so later ids are marked with their side.
        marks = np.where(records["id"] < (identity.row_ids_below or 0), 0, 1 + is_after).astype(np.uint64)
        records["identity"] = np.column_stack([records["id"], marks]).view(DIGEST).ravel()
    return records


def side_by_side(pairs: Sequence[RowPair], found: Sequence[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """The rows that were found on each side, in the order of the pairs. A pair that lacks a row is left out."""
    known = [set(rows[ROW_ID].to_pylist()) | {None} for rows in found]
    pairs = [pair for pair in pairs if pair[0] in known[0] and pair[1] in known[1]]
    ids = (pa.array([pair[side] for pair in pairs], pa.uint64()).drop_null() for side in (0, 1))
    return [rows.take(pc.index_in(own, rows[ROW_ID])) for rows, own in zip(found, ids, strict=True)]


def changed_columns(before: Side, after: Side, old: pa.RecordBatch, new: pa.RecordBatch) -> list[list[int]]:
    """For each pair of rows that are known to differ, the positions of the columns in which they do."""
    sizes = [set[int]() for _ in before.columns]
    for position in before.blobs:
        sizes[position] = {size for size in blob_digests.sizes(old[before.columns[position]]) if size <= SMALL_BLOB}
    pairs = zip(
        comparable(before, after, old, sizes, Effort()), comparable(after, before, new, sizes, Effort()), strict=True
    )
    unequal = [fingerprints.digests([one], len(old)) != fingerprints.digests([other], len(new)) for one, other in pairs]
    # If nothing else differs, it is a large blob that kept its size.
    return [[at for at, rows in enumerate(unequal) if rows[row]] or list(before.blobs) for row in range(len(old))]


def _both(records: Records) -> Digests:
    return np.column_stack([records["content"], records["identity"]]).view("S32").ravel()


def _match(by_both: Piles, by_content: Piles, by_identity: Piles, tally: "_Tally", effort: Effort) -> None:
    for piles, later in ((by_both, by_content), (by_content, by_identity)):
        for old, new, _, _ in piles.matched("is_after"):
            if tally.identity:
                later.add(np.concatenate([old, new]))
            else:
                tally.note_unmatched(old["id"], is_after=False)
                tally.note_unmatched(new["id"], is_after=True)
            effort.report(1)
    for removed, added, old, new in by_identity.matched("is_after"):
        tally.note("changed", old["id"], new["id"])
        tally.note_unmatched(removed["id"], is_after=False)
        tally.note_unmatched(added["id"], is_after=True)
        effort.report(1)


class _Tally:
    """Counts rows of each kind, and keeps those with the lowest ids as samples."""

    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self._counts = dict.fromkeys(KINDS, 0)
        self._samples = {kind: np.empty((0, 2), np.uint64) for kind in self._counts}

    def note_unmatched(self, ids: fragments.Numbers, *, is_after: bool) -> None:
        self.note("added" if is_after else "removed", ids, ids)

    def note(self, kind: str, before: fragments.Numbers, after: fragments.Numbers) -> None:
        self._counts[kind] += len(before)
        known = np.concatenate([self._samples[kind], np.column_stack([before, after])])
        self._samples[kind] = known[np.argsort(known[:, 0], kind="stable")[:SAMPLES]]

    def result(self) -> RowChanges:
        ids = {kind: samples.tolist() for kind, samples in self._samples.items()}
        return RowChanges(
            **self._counts,
            samples={
                "added": [(None, after) for _, after in ids["added"]],
                "changed": [(before, after) for before, after in ids["changed"]],
                "removed": [(before, None) for before, _ in ids["removed"]],
            },
        )


class _AllIds(_Tally):
    def __init__(self) -> None:
        super().__init__(Identity())
        self.of_side = {False: [fragments.NO_ROWS], True: [fragments.NO_ROWS]}

    def note_unmatched(self, ids: fragments.Numbers, *, is_after: bool) -> None:
        self.of_side[is_after].append(ids)
