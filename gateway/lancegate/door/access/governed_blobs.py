"""Locates blobs under the caller's rules: only those of visible rows, in unmasked columns."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.actions import Action
from lancegate.core.arrow.column_paths import split_path
from lancegate.core.errors import Conflict, Forbidden
from lancegate.core.expressions.quoting import all_of
from lancegate.door.access import predicates
from lancegate.door.access.tables import OpenTable
from lancegate.door.blobs import disk_cache
from lancegate.engine.blobs import blob_maps
from lancegate.engine.blobs.blob_sources import Source
from lancegate.engine.format.blob_locator import Locator
from lancegate.engine.reads import keys, scans


class Cell(NamedTuple):
    name: Hashable  # the row's value in the column ``named_by``
    locate: Callable[[], Source | None]  # returns None if the cell is null


class BlobsByKey:
    def __init__(self, table: OpenTable, column: str, key: pa.Field, named_by: pa.Field) -> None:
        self._present: BlobsByKey | None = BlobsByKey(table._present, column, key, named_by) if table._present else None
        if self._present is None:
            table.expect(Action.SELECT)
        self._path = split_path(column, table.schema.names)
        for name in (self._path[0], *({key.name, named_by.name} - {scans.ROW_ID})):
            table.clear_field(name)
        self._table, self._key, self._named_by = table, key, named_by
        self._locator = Locator(table._snapshot, column, table.record.catalog.external_bases)

    def cells(self, values: set[Hashable], *, may_map: bool = True) -> dict[Hashable, list[Cell]]:
        """Return up to two cells for each key value. A second is enough to show that the key is not unique."""
        cells = self._cells(values, may_map)
        if self._present is None:
            return cells
        present = self._present.cells(values)
        names = {value: found[0].name for value, found in present.items() if found}
        return {each: [Cell(names.get(each), partial(_unchanged, cells[each], present[each]))] for each in values}

    def _cells(self, values: set[Hashable], may_map: bool) -> dict[Hashable, list[Cell]]:
        cells: dict[Hashable, list[Cell]] = defaultdict(list)
        undecided = set(values)
        with predicates.hiding_row_values(self._table):
            for batch in self._rows_with(values, may_map):
                addresses, column = batch[scans.ADDRESS].to_pylist(), batch[self._path[0]]
                for name in self._path[1:]:
                    column = pc.struct_field(column, [name])
                found = keys.key_values(batch[self._key.name])
                described = column.to_pylist() if pa.types.is_struct(column.type) else None  # else it holds bytes
                named = found if self._named_by is self._key else keys.key_values(batch[self._named_by.name])
                for row, value in enumerate(found):
                    if value in undecided:
                        cell = described[row] if described else column[row].as_py()
                        locate = partial(self._locate, addresses[row], cell)
                        cells[value].append(Cell(named[row], locate))
                        if len(cells[value]) > 1:
                            undecided.remove(value)
                if not undecided:
                    break
        return cells

    def _locate(self, address: int, cell: Any) -> Source | None:
        return disk_cache.read_through(self._table.record, self._table._snapshot, self._locator.locate(address, cell))

    def _rows_with(self, values: set[Hashable], may_map: bool) -> Iterable[pa.RecordBatch]:
        snapshot, rules = self._table._snapshot, self._table._rules
        also = () if self._named_by is self._key else (self._named_by.name,)
        cells = blob_maps.Cells(self._path[0], self._key, rules.row_filter, also)
        if may_map and rules.is_steady and (mapped := blob_maps.look_up(snapshot, cells, values)) is not None:
            return mapped
        if self._key.name == scans.ROW_ID:
            wanted = scans.Rows(rules.row_filter, cast(list[int], list(values)))
        else:
            wanted = scans.Rows(all_of(rules.row_filter, keys.key_filter(self._key, values)))
        scanned: Iterable[pa.RecordBatch] = cells.read(snapshot, wanted, late_materialization=True)
        return scanned


def _unchanged(earlier: list[Cell], present: list[Cell]) -> Source | None:
    """Return the blob if it is the same in both versions. Missing, deleted and changed rows all raise one error."""
    if earlier and present:
        then, now = earlier[0].locate(), present[0].locate()
        if (then and then.identity) == (now and now.identity):
            return now
    raise Forbidden(
        f"That row has changed or moved since this version, which needs {Action.READ_HISTORY}. Run the query again."
    )


def by_row_id(table: OpenTable, column: str, row_ids: list[int], *, may_map: bool = False) -> list[Source | None]:
    """Locate the blobs of these visible rows. A masked column gives nulls.

    ``may_map`` allows a cached map of the column's blobs. It is off by default, since building one would count against
    a SQL query's memory.
    """
    table.expect(Action.SELECT)
    if column not in table.clear_schema.names:
        return [None] * len(row_ids)
    cells = BlobsByKey(table, column, scans.ROW_ID_FIELD, scans.ROW_ID_FIELD).cells(set(row_ids), may_map=may_map)
    if not all(map(cells.get, row_ids)):
        raise Conflict("Your row filter has stopped admitting a row while it was read. Run the query again.")
    try:
        return [cells[row_id][0].locate() for row_id in row_ids]
    except Forbidden as error:
        table.refuse(error.message)
