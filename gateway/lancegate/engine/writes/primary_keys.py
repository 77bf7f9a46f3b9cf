"""A table's primary key: its columns, their values in a form that compares, and the rows that have given keys."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import lance
import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.column_paths import join_path
from lancegate.core.arrow.columns import child_fields, plain_type, primary_key
from lancegate.core.expressions.quoting import all_of
from lancegate.engine.failures import translated
from lancegate.engine.format import internals
from lancegate.engine.reads import keys
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.versions import fingerprints
from lancegate.engine.writes import transactions

Path = tuple[str, ...]

ROWS_AT_ONCE = 2**21
INDEX_FROM_ROWS = 100_000  # in a smaller table, reading the key's columns is as quick
_FEW = 32
_LOOKUP_LIMIT = 10_000


def _paths(fields: list[pa.Field]) -> Iterator[tuple[Path, pa.Field]]:
    by_name = {field.name: field for field in fields}
    yield from (((name,), by_name[name]) for name in primary_key(pa.schema(fields)))
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from (((field.name, *path), leaf) for path, leaf in _paths(child_fields(field.type)))


class Key:
    """A table's primary key, which is falsy if it has none. Its parts are columns, or fields of structs.

    A table of keys has one column for each part, in order, named by its number.
    """

    def __init__(self, schema: pa.Schema) -> None:
        self.parts = dict(_paths(list(schema)))
        self.columns = list(dict.fromkeys(path[0] for path in self.parts))
        self._names = [str(number) for number in range(len(self.parts))]

    def __bool__(self) -> bool:
        return bool(self.parts)

    def __str__(self) -> str:
        return ", ".join(map(".".join, self.parts))

    def of(self, rows: pa.Table | pa.RecordBatch) -> pa.Table:
        parts = (reduce(pc.struct_field, path[1:], rows[path[0]]) for path in self.parts)
        return pa.table([comparable(part) for part in parts], self._names)

    def read(self, dataset: lance.LanceDataset, **options: Any) -> Iterator[pa.Table]:
        """The keys of a table's rows, with ``ADDRESS``, in large pieces. ``options`` go to Lance's scanner."""
        with translated():
            scanner = dataset.scanner(columns=self.columns, with_row_address=True, batch_size=2**16, **options)
            for rows in gathered(scanner.to_batches(), ROWS_AT_ONCE):
                yield self.of(rows).append_column(ADDRESS, rows[ADDRESS])

    def holders(self, dataset: lance.LanceDataset, wanted: pa.Table) -> Iterator[pa.Table]:
        """The key and the address of each row that has one of these keys."""
        if len(wanted):
            for found in self.read(dataset, **self._narrowing(dataset, wanted)):
                yield found.filter(is_among(found.select(self._names), wanted))

    def _narrowing(self, dataset: lance.LanceDataset, wanted: pa.Table) -> dict[str, Any]:
        """Scan options that narrow the search. A list costs some 25 µs a value, and a range costs by the rows in it."""
        usable = {
            name: field
            for name, (path, field) in zip(self._names, self.parts.items(), strict=True)
            if len(path) == 1 and can_be_looked_up(field)
        }
        is_large = len(wanted) > _FEW and dataset.count_rows() >= INDEX_FROM_ROWS
        ascends = is_large and self._ascends(dataset, wanted, usable)
        if len(wanted) <= _FEW or (is_large and not ascends and len(wanted) <= _LOOKUP_LIMIT):
            lists = (keys.key_filter(field, keys.key_values(wanted[name].unique())) for name, field in usable.items())
            return {"filter": all_of(*lists)}
        ranges = (keys.range_filter(field, wanted[name]) for name, field in usable.items())
        return {"filter": all_of(*ranges), "use_scalar_index": ascends}

    def _ascends(self, dataset: lance.LanceDataset, wanted: pa.Table, names: Iterable[str]) -> bool:
        """Whether some part of all these keys comes after the last row's, as with counters and times."""
        with translated():
            last = self.of(dataset.take([dataset.count_rows() - 1], self.columns))
        return any(pc.greater(pc.min(wanted[name]), last[name][0]).as_py() for name in names)

    def count_repeats(self, dataset: lance.LanceDataset) -> int:
        """How many rows have the key of an earlier one."""
        return sum(len(piece) - len(distinct(piece)) for piece in self.in_order(dataset))

    def in_order(self, dataset: lance.LanceDataset) -> Iterator[pa.Table]:
        """Lance sorts the keys, spilling to disk if it must. Each piece begins with the last key of the one before."""
        last: list[pa.Table] = []
        for piece in self.read(dataset, order_by=list(map(join_path, self.parts))):
            yield pa.concat_tables([*last, piece.select(self._names)])
            last = [piece.select(self._names)[-1:]]


def can_be_looked_up(field: pa.Field) -> bool:
    """Whether a filter can find this field's keys. Floats cannot: Lance's filters and indexes tell 0.0 from -0.0."""
    return keys.can_be_key(field) and not pa.types.is_floating(plain_type(field.type))


def gathered(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    """Groups the batches into tables of at least ``rows`` rows each, except the last."""
    held, count = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        if (count := count + len(batch)) >= rows:
            yield pa.Table.from_batches(held)
            held, count = [], 0
    if held:
        yield pa.Table.from_batches(held)


def comparable(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    kind = plain_type(values.type)
    values = values.cast(kind)
    if pa.types.is_floating(kind):
        return pc.add(values.cast(pa.float64()), 0.0)  # -0.0 becomes 0.0
    if pa.types.is_string(kind) or pa.types.is_string_view(kind):
        return values.cast(pa.large_string())
    if pa.types.is_binary(kind) or pa.types.is_binary_view(kind):
        return values.cast(pa.large_binary())
    if pa.types.is_nested(kind):
        whole = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        return pa.array(fingerprints.digests([whole], len(whole)), pa.large_binary())
    return values


def distinct(some: pa.Table) -> pa.Table:
    return some.group_by(some.column_names, use_threads=False).aggregate([])


def _numbered(some: pa.Table) -> pa.Table:
    return some.append_column("row", pa.arange(0, len(some)))


def _mask(count: int, rows: pa.ChunkedArray) -> pa.Array:
    return pc.is_in(pa.arange(0, count), rows.combine_chunks())


def is_among(some: pa.Table, others: pa.Table) -> pa.Array:
    if some.num_columns == 1:
        return pc.is_in(some[0], others[0].combine_chunks()).combine_chunks()
    found = _numbered(some).join(others, some.column_names, join_type="left semi", use_threads=False)
    return _mask(len(some), found["row"])


def is_nth(some: pa.Table, which: str) -> pa.Array:
    """For each key, whether it is the first ("min") or the last ("max") of those that equal it."""
    groups = _numbered(some).group_by(some.column_names, use_threads=False).aggregate([("row", which)])
    return _mask(len(some), groups[f"row_{which}"])


def differ(old: pa.Table, new: pa.Table) -> pa.Array:
    """For each row, whether its key changed. A NaN that stays NaN is unchanged."""

    def changed(one: pa.ChunkedArray, other: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.and_(pc.not_equal(one, other), pc.or_(pc.equal(one, one), pc.equal(other, other)))

    return reduce(pc.or_, map(changed, old.columns, new.columns)).combine_chunks()


def column_to_index(snapshot: Snapshot, indexed: Sequence[str]) -> str | None:
    """The part of the key with the most distinct values, if the table is large and no part has an index yet."""
    key, dataset = Key(snapshot.schema), snapshot.dataset
    names = [path[0] for path, field in key.parts.items() if len(path) == 1 and can_be_looked_up(field)]
    if not names or {*names, *(join_path([name]) for name in names)} & set(indexed):
        return None
    with translated():
        if (count := dataset.count_rows()) < INDEX_FROM_ROWS:
            return None
        sample = dataset.take(list(range(0, count, count // 500)), names) if len(names) > 1 else None
    return names[0] if sample is None else max(names, key=lambda name: len(comparable(sample[name]).unique()))


def drop(snapshot: Snapshot, author: str) -> int:
    """Drops the primary key. Lance refuses to change its metadata, but accepts a projection that leaves that out."""
    dataset = snapshot.own_dataset()
    operation = lance.LanceOperation.Project(internals.without_primary_key(dataset))
    return transactions.commit(dataset, lance.Transaction(snapshot.version, operation), author)
