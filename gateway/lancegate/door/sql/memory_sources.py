"""Sources of a SQL query whose rows are in memory, alone or laid over a table."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core import computed
from lancegate.core.arrow.columns import contains_blob
from lancegate.core.errors import InvalidInput
from lancegate.door.access import governed
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads.scanning import ROW_ID
from lancegate.door.sql.sql_writes import Changes
from lancegate.door.sql.table_sources import Scan, passing, shaped, value_field
from lancegate.engine.sql.sql_conditions import Condition

# Says whether a row with these values in some columns could be wanted, so that the rest need not be worked out.
Wanted = Callable[[pa.Table], list[bool]]

_FIRST_NEW_ID = 2**63  # above any that Lance gives


class Listing:
    """An in-memory source. The callback ``rows`` gets the needed columns and a row test, and may return extra."""

    def __init__(self, schema: pa.Schema, rows: Callable[[list[str], Wanted], pa.Table]) -> None:
        self.schema, self._rows = schema, rows
        self._loaded: pa.Table | None = None

    def load(self, scans: list[tuple[list[str], list[Condition]]]) -> None:
        def wanted(known: pa.Table) -> list[bool]:
            numbered, kept = known.append_column(ROW_ID, pa.arange(0, len(known))).to_batches(), set()
            for _, conditions in scans:
                early = [each for each in conditions if each.columns <= set(known.column_names)]
                kept |= {number for batch in numbered for number in passing(batch, early)[ROW_ID].to_pylist()}
            return [number in kept for number in range(len(known))]

        tested = (name for _, conditions in scans for each in conditions for name in each.columns)
        if scans:
            self._loaded = self._rows([*(name for columns, _ in scans for name in columns), *tested], wanted)

    def read(self, columns: list[str], conditions: list[Condition], limit: int | None) -> Iterator[pa.RecordBatch]:
        assert self._loaded is not None
        for batch in self._loaded.to_batches():
            yield shaped(passing(batch, conditions), pa.schema(map(self.schema.field, columns)))


class Pending:
    """The uncommitted changes of a statement's earlier runs, which later runs see and one commit finally writes."""

    def __init__(self, table: OpenTable) -> None:
        self.table, self.count = table, 0
        self.rows = pa.schema([*map(value_field, table.schema), pa.field(ROW_ID, pa.uint64())]).empty_table()
        self.touched = pa.array([], pa.uint64())  # the table's own rows that were changed or deleted
        self._next_id = _FIRST_NEW_ID
        self._set: dict[str, None] = {}
        self._given: dict[str, None] = {}

    def covers(self, table: OpenTable) -> bool:
        return (table.id, table.at) == (self.table.id, self.table.at)

    def unknown_columns(self) -> set[str]:
        """The columns whose values in ``rows`` must not be read: blobs, and those that only the commit will compute."""
        schema = self.table.schema
        return {each.name for each in schema if contains_blob(each)} | {
            name
            for name in computed.declared(schema)
            if self._next_id > _FIRST_NEW_ID or not computed.made_from(schema, name).isdisjoint(self._set)
        }

    def add(self, changes: Changes) -> None:
        self._remove(changes.deleted)
        self.count += len(changes.deleted)
        if changes.changed is not None:
            new = changes.changed.read_all()
            self._set |= dict.fromkeys(new.drop_columns(ROW_ID).column_names)
            old = self._before(new[ROW_ID].combine_chunks())
            self._remove(new[ROW_ID].combine_chunks())
            self._append(_columns(old) | _columns(new))
        if changes.added is not None:
            new = changes.added.read_all()
            self._given |= dict.fromkeys(new.column_names)
            ids = pa.array(range(self._next_id, self._next_id + len(new)), pa.uint64())
            self._next_id += len(new)
            self._append(_columns(new) | {ROW_ID: ids})

    def changes(self) -> Changes:
        is_new = pc.greater_equal(self.rows[ROW_ID], pa.scalar(_FIRST_NEW_ID, pa.uint64()))
        changed, added = self.rows.filter(pc.invert(is_new)), self.rows.filter(is_new)
        return Changes(
            self.touched.filter(pc.invert(pc.is_in(self.touched, changed[ROW_ID].combine_chunks()))),
            changed.select([*self._set, ROW_ID]).to_reader() if len(changed) else None,
            added.select(list(self._given | self._set)).combine_chunks().to_reader() if len(added) else None,
        )

    def _before(self, ids: pa.Array) -> pa.Table:
        """These rows as they stand now, in this order."""
        parts = [self.rows.filter(is_held := pc.is_in(self.rows[ROW_ID], ids))]
        if len(ids) > (pc.sum(is_held).as_py() or 0):
            unread = ids.filter(pc.invert(pc.is_in(ids, parts[0][ROW_ID].combine_chunks()))).to_pylist()
            names = [each.name for each in self.table.schema if not contains_blob(each)]
            stored = governed.VisibleRows(self.table).with_ids(unread).scan(names, with_row_id=True).stream().read_all()
            parts.append(self._whole(_columns(stored)))
        rows = pa.concat_tables(parts)
        return rows.take(pc.index_in(ids, rows[ROW_ID].combine_chunks()))

    def _whole(self, columns: dict[str, Any]) -> pa.Table:
        count, schema = len(columns[ROW_ID]), self.rows.schema
        values = [columns[f.name].cast(f.type) if f.name in columns else pa.nulls(count, f.type) for f in schema]
        return pa.table(values, schema=schema)

    def _append(self, columns: dict[str, Any]) -> None:
        self.count += len(columns[ROW_ID])
        self.rows = pa.concat_tables([self.rows, self._whole(columns)])
        if self.rows[ROW_ID].num_chunks > 16:
            self.rows = self.rows.combine_chunks()

    def _remove(self, ids: pa.Array) -> None:
        own = ids.filter(pc.less(ids, pa.scalar(_FIRST_NEW_ID, pa.uint64())))
        self.touched = pa.concat_arrays([self.touched, own]).unique()
        if pc.any(is_gone := pc.is_in(self.rows[ROW_ID], ids)).as_py():
            self.rows = self.rows.filter(pc.invert(is_gone))


def _columns(rows: pa.Table) -> dict[str, Any]:
    return dict(zip(rows.column_names, rows.columns, strict=True))


class PendingScan(Scan):
    """A table as it would be if what is pending had been committed."""

    def __init__(self, pending: Pending, table: OpenTable, blob_bytes: Collection[str], **options: bool) -> None:
        super().__init__(table, blob_bytes, **options)
        self._pending, self._stored = pending, Scan(table, blob_bytes, **options | {"with_row_id": True})

    def read(self, columns: list[str], conditions: list[Condition], limit: int | None) -> Iterator[pa.RecordBatch]:
        for batch in self._stored.read(list(dict.fromkeys([*columns, ROW_ID])), conditions, None):
            yield batch.filter(pc.invert(pc.is_in(batch[ROW_ID], self._pending.touched))).select(columns)
        needed = {*columns, ROW_ID, *(name for each in conditions for name in each.columns)}
        unknown = self._pending.unknown_columns() & needed
        schema = pa.schema(each for each in self._stored.schema if each.name in needed - unknown)
        for batch in self._pending.rows.to_batches():
            rows = passing(shaped(batch, schema), [each for each in conditions if unknown.isdisjoint(each.columns)])
            if len(rows) and unknown:
                raise InvalidInput(
                    f"With several rows of parameters, a statement cannot read the column {min(unknown)!r} in a row "
                    "that it has already changed, as that holds blobs or is computed. Run it once for each row."
                )
            if len(rows):
                yield rows.select(columns)
