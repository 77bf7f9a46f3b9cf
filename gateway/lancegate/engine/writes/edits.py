"""Gathers deletions, changed rows and new rows, and commits them as one version.

Lance's own update and merge load the blobs of each row that they touch, take no author, and commit before the result
can be held to a row filter. Hence these steps, which are the ones that it takes itself.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import lance
import pyarrow as pa
import pyarrow.compute as pc
from lance.fragment import FragmentMetadata, RowIdSequence, write_fragments

from lancegate.core.arrow.columns import contains_blob, is_blob
from lancegate.core.arrow.conforming import writable_field
from lancegate.core.arrow.spools import spooled
from lancegate.core.errors import ConcurrentModification, InvalidInput
from lancegate.core.expressions.quoting import quote_column
from lancegate.engine.failures import translated
from lancegate.engine.format import internals, leftovers
from lancegate.engine.fragments import OFFSET_BITS, nested_fields
from lancegate.engine.reads.scans import ADDRESS, ROW_ID
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes import datasets, kept_blobs, primary_keys, transactions
from lancegate.engine.writes.unique_keys import NewKeys

PLACE = pa.schema([(ROW_ID, pa.uint64()), (ADDRESS, pa.uint64())])  # how a batch says which rows it changes

_ROWS, _BLOB_ROWS = 8192, 8  # how many are read at once to be written again, without blobs and with
_OFFSET_BITS = pa.scalar(OFFSET_BITS, pa.uint64())
_OFFSET_MASK = pa.scalar(2**OFFSET_BITS - 1, pa.uint64())


def take(snapshot: Snapshot, row_ids: pa.Array, columns: Sequence[str]) -> pa.Table:
    """These rows, in this order. A blob column gives descriptors."""
    if not columns:
        return pa.table({ROW_ID: row_ids}).select([])
    with translated():
        return internals.take_rows(snapshot.dataset, row_ids.to_pylist(), columns)


def with_place(values: pa.RecordBatch, place: pa.RecordBatch) -> pa.RecordBatch:
    for field in PLACE:
        values = values.append_column(field, place[field.name])
    return values


def in_slices(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for start in range(0, len(batch), rows):
            yield batch.slice(start, rows)


class Edit:
    """Use it in a ``with`` block, which removes the new data files unless they were committed.

    It commits nothing that would repeat a primary key.
    """

    def __init__(self, snapshot: Snapshot, spool_folder: Path, external_bases: Sequence[str]) -> None:
        self._snapshot, self._spool_folder, self._external_bases = snapshot, spool_folder, external_bases
        self._dataset = snapshot.own_dataset()
        self._deleted: dict[int, list[pa.Array]] = defaultdict(list)  # offsets, by fragment
        self._patched: dict[int, FragmentMetadata] = {}
        self._patched_offsets: dict[int, bytes] = {}
        self._patched_fields: set[int] = set()
        self._rewritten_fields: set[int] = set()
        self._new: list[FragmentMetadata] = []
        self._appends = False
        self._counts = {"inserted": 0, "updated": 0, "deleted": 0}
        self._uncommitted_files: list[str] = []
        self._keys = NewKeys(snapshot.schema, spool_folder)
        self._leaving: list[pa.Array] = []  # the addresses of rows that are deleted or get another key

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._keys.close()
        leftovers.remove_data_files(self._snapshot, self._uncommitted_files)

    def delete(self, addresses: pa.Array) -> int:
        self._remove(addresses)
        if self._keys.key:
            self._leaving.append(addresses)
        return self._count("deleted", len(addresses))

    def _count(self, kind: str, rows: int) -> int:
        self._counts[kind] += rows
        return rows

    def _remove(self, addresses: pa.Array) -> None:
        fragment_ids = pc.shift_right(addresses, _OFFSET_BITS)
        for fragment_id in fragment_ids.unique():
            in_fragment = addresses.filter(pc.equal(fragment_ids, fragment_id))
            self._deleted[fragment_id.as_py()].append(pc.bit_wise_and(in_fragment, _OFFSET_MASK).cast(pa.uint32()))

    def append(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, ingest: bool = False) -> int:
        self._appends = True
        written = self._write(schema, self._keys.passing(batches), ingest)
        return self._count("inserted", sum(each.physical_rows for each in written))

    def change(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, ingest: bool = False) -> int:
        """Give rows new values in the columns of ``schema``. Each batch holds those and the columns of ``PLACE``."""
        if set(schema.names) & set(self._keys.key.columns):
            batches = map(self._noting_keys, batches)
        if any(map(contains_blob, self._snapshot.schema)) and not any(map(contains_blob, schema)):
            return self._count("updated", self._patch(schema, batches))
        return self._count("updated", self._rewrite(schema, batches, ingest))

    def patch(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> int:
        """As ``change``, but no row moves and no other column is written. Each batch needs only the rows' addresses."""
        if set(schema.names) & set(self._keys.key.columns):
            raise InvalidInput("A column of the primary key cannot be filled in place.")
        return self._count("updated", self._patch(schema, batches))

    @property
    def has_patches(self) -> bool:
        return bool(self._patched)

    def _noting_keys(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Only a key that changes is new, so a row whose key the table already repeats can still be edited."""
        key = self._keys.key
        old = take(self._snapshot, batch[ROW_ID], key.columns)
        new = key.of(pa.table({name: (batch if name in batch.schema.names else old)[name] for name in key.columns}))
        if len(batch):
            differs = primary_keys.differ(key.of(old), new)
            self._keys.add(new.filter(differs))
            self._leaving.append(batch[ADDRESS].filter(differs))
        return batch

    def commit(self, author: str, properties: Mapping[str, str] | None = None) -> int:
        leaving = pa.chunked_array(self._leaving, pa.uint64()).combine_chunks()
        self._keys.check_last(self._snapshot, (lambda found: pc.is_in(found, leaving)) if len(leaving) else None)
        with transactions.writing():
            transaction = lance.Transaction(
                self._dataset.version, self._operation(), transaction_properties=dict(properties or {})
            )
        # Only a lost race proves the files unused: after a failure of storage, nobody knows whether the commit stands.
        files, self._uncommitted_files = self._uncommitted_files, []
        try:
            return transactions.commit(self._dataset, transaction, author, self._counts)
        except ConcurrentModification:
            self._uncommitted_files = files
            raise

    def _write(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], ingest: bool) -> list[FragmentMetadata]:
        with datasets.feeding(schema, filter(len, batches)) as rows:
            fragments: list[FragmentMetadata] = write_fragments(rows, self._dataset, **datasets.blob_options(ingest))
        self._new += fragments
        self._uncommitted_files += [file.path for fragment in fragments for file in fragment.files]
        return fragments

    def _rewrite(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], ingest: bool) -> int:
        whole = pa.schema(map(writable_field, self._snapshot.schema))
        kept = [field for field in whole if field.name not in schema.names]
        if nested := [field.name for field in kept if contains_blob(field) and not is_blob(field)]:
            raise InvalidInput(f"To change a blob in this table, give the column {nested[0]!r} too.")
        row_ids: list[pa.Array] = []

        def whole_rows() -> Iterator[pa.RecordBatch]:
            for batch in in_slices(batches, _BLOB_ROWS if any(map(is_blob, kept)) else _ROWS):
                old = take(self._snapshot, batch[ROW_ID], [field.name for field in kept])
                columns = {name: batch[name] for name in schema.names}
                for field in kept:
                    columns[field.name] = old[field.name].combine_chunks()
                    if is_blob(field):
                        columns[field.name] = kept_blobs.cells(
                            self._snapshot, field, batch[ADDRESS], columns[field.name], self._external_bases, ingest
                        )
                self._remove(batch[ADDRESS])
                row_ids.append(batch[ROW_ID])
                yield pa.RecordBatch.from_arrays([columns[name] for name in whole.names], schema=whole)

        fragments = self._write(whole, whole_rows(), ingest)
        if self._dataset.has_stable_row_ids:
            remaining = pa.chunked_array(row_ids, pa.uint64())
            for fragment in fragments:
                own, remaining = remaining[: fragment.physical_rows], remaining[fragment.physical_rows :]
                fragment.row_id_meta = RowIdSequence(own.to_pylist()).to_inline_metadata()
        changed = (self._dataset.lance_schema.field(quote_column(name)) for name in schema.names)
        self._rewritten_fields.update(field.id() for field in nested_fields(changed))
        return sum(map(len, row_ids))

    def _patch(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> int:
        """Each fragment gets a new file for these columns, and its other files are not even read."""
        keyed = schema.append(PLACE.field(ADDRESS))
        holding: dict[int, list[int]] = defaultdict(list)  # for each fragment, the batches with rows of it
        count = 0
        with spooled(keyed, (batch.select(keyed.names) for batch in batches), self._spool_folder) as spool:
            for number, batch in enumerate(spool):
                count += len(batch)
                for fragment_id in pc.shift_right(batch[ADDRESS], _OFFSET_BITS).unique().to_pylist():
                    holding[fragment_id].append(number)
            for fragment_id, numbers in holding.items():
                in_fragment = pc.shift_right(pc.field(ADDRESS), _OFFSET_BITS) == pa.scalar(fragment_id, pa.uint64())
                self._patch_fragment(fragment_id, keyed, (spool.batch(each).filter(in_fragment) for each in numbers))
        return count

    def _patch_fragment(self, fragment_id: int, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        fragment = self._fragment(fragment_id)
        with datasets.feeding(schema, batches) as rows:
            patched, fields, offsets = fragment.update_columns(rows, left_on=ADDRESS, with_offsets=True)
        old_files = {file.path for file in fragment.metadata.files}
        self._uncommitted_files += [file.path for file in patched.files if file.path not in old_files]
        self._patched[fragment_id], self._patched_offsets[fragment_id] = patched, offsets
        self._patched_fields.update(fields)

    def _fragment(self, fragment_id: int) -> Any:
        return self._dataset.get_fragment(fragment_id)

    def _changed_fragments(self) -> tuple[dict[int, FragmentMetadata], list[int]]:
        """The changed fragments that remain, by id, and the ids of the fragments that are removed entirely."""
        changed, removed = dict(self._patched), []
        for fragment_id, pieces in self._deleted.items():
            fragment = self._fragment(fragment_id)
            offsets = itertools.chain.from_iterable(piece.to_pylist() for piece in pieces)
            rest = None if sum(map(len, pieces)) == fragment.count_rows() else fragment.delete_rows(offsets)
            if rest is None:
                removed.append(fragment_id)
            else:
                changed.setdefault(fragment_id, rest).deletion_file = rest.deletion_file
        return changed, removed

    def _operation(self) -> lance.LanceOperation.BaseOperation:
        changed, removed = self._changed_fragments()
        if self._appends and not (changed or removed):
            return lance.LanceOperation.Append(self._new)
        if not (self._new or self._patched):
            return lance.LanceOperation.Delete(list(changed.values()), removed, predicate="")
        return lance.LanceOperation.Update(
            removed_fragment_ids=removed,
            updated_fragments=list(changed.values()),
            new_fragments=self._new,
            fields_modified=sorted(self._patched_fields),
            fields_for_preserving_frag_bitmap=sorted(self._rewritten_fields),
            update_mode="rewrite_columns" if self._patched else "rewrite_rows",
            updated_fragment_offsets=self._patched_offsets or None,
        )
