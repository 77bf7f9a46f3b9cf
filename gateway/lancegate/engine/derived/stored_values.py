"""Reads what a computed column is made from, and puts one column in another's place."""

import hashlib
from collections.abc import Iterator, Sequence

import lance
import numpy as np
import pyarrow as pa
from lance.fragment import FragmentMetadata

from lancegate.core.expressions.quoting import quote_column
from lancegate.engine import fragments
from lancegate.engine.format import internals
from lancegate.engine.fragments import Numbers
from lancegate.engine.reads import keys, scans
from lancegate.engine.reads.scans import ADDRESS, ROW_ID
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes import edits, primary_keys, transactions


def marks(snapshot: Snapshot, columns: Sequence[str], salt: bytes) -> Iterator[tuple[FragmentMetadata, str]]:
    """Each fragment, with a hash that stays the same for as long as its values in these columns do."""
    fields = fragments.nested_fields(snapshot.dataset.lance_schema.field(quote_column(name)) for name in columns)
    ids = [field.id() for field in fields]
    for fragment in fragments.of(snapshot):
        places = fragments.places(fragment)
        parts = fragment.id, fragment.physical_rows, [(each, places.get(each)) for each in ids]
        yield fragment, hashlib.sha256(salt + repr((parts, fragments.overlays(fragment))).encode()).hexdigest()


def is_written(snapshot: Snapshot, fragment: FragmentMetadata, column: str) -> bool:
    """False if no file of the fragment holds the column, which is then null in every row."""
    fields = fragments.nested_fields([snapshot.dataset.lance_schema.field(quote_column(column))])
    return bool(fragment.overlays) or any(field.id() in fragments.places(fragment) for field in fields)


def rows_at(
    snapshot: Snapshot, fragment: FragmentMetadata, offsets: Numbers, columns: Sequence[str], at_once: int
) -> Iterator[pa.Table]:
    """Reads the live rows at these offsets, in order, with their ids and addresses. Blobs come as descriptors."""
    live = fragments.live_rows(snapshot, fragment)
    wanted = live.filter(np.isin(fragments.offsets_of(live[ADDRESS]), offsets))
    for places in edits.in_slices(wanted.combine_chunks().to_batches(), at_once):
        rows = edits.take(snapshot, places[ROW_ID], columns)
        yield rows.append_column(ROW_ID, places[ROW_ID]).append_column(ADDRESS, places[ADDRESS])


def passing(snapshot: Snapshot, fragment: FragmentMetadata, where: str | None) -> Numbers:
    """The offsets of the rows that pass a checked filter."""
    if where is None:
        return fragments.live_offsets(snapshot, fragment)
    options = fragments.scan_options(snapshot, [fragment.id])
    found = scans.read(snapshot, scans.Rows(where), [], with_row_address=True, **options).read_all()
    return fragments.offsets_of(found[ADDRESS])


def put_in_place(snapshot: Snapshot, new: str, old: pa.Field, author: str) -> int:
    """In one commit, drop the column ``old`` and give the column ``new`` its name, position and metadata."""
    schema = internals.with_column_in_place(snapshot.dataset, new, old.name, old.metadata or {})
    transaction = lance.Transaction(snapshot.version, lance.LanceOperation.Project(schema))
    return transactions.commit(snapshot.own_dataset(), transaction, author)


def by_key(snapshot: Snapshot, wanted: pa.Table, column: str) -> pa.Array:
    """The column's value for each primary key, fresh rows included. Null where no row has it or lookups are slow."""
    key, kind = wanted.schema.field(0), snapshot.schema.field(column).type
    if not primary_keys.can_be_looked_up(key) or wanted[0].null_count:
        return pa.nulls(len(wanted), kind)
    rows = scans.Rows(keys.key_filter(key, set(keys.key_values(wanted[0]))))
    asked = [repr(each) for each in wanted.to_pylist()]
    places, values = dict.fromkeys(asked, 0), [pa.nulls(1, kind)]
    for batch in scans.read(snapshot, rows, [*wanted.column_names, column]):
        for place, found in enumerate(map(repr, batch.drop_columns(column).to_pylist())):
            if found in places:
                places[found] = len(values)
                values.append(batch[column].take([place]).cast(kind))
    return pa.concat_arrays(values).take([places[each] for each in asked])
