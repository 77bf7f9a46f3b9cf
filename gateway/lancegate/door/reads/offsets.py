"""Row offsets under a row filter. They number only the visible rows, so they have no gaps."""

import re
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.lexer import tokenize
from lancegate.core.expressions.tokens import Kind
from lancegate.door.access.governed import VisibleRows
from lancegate.door.access.tables import OpenTable
from lancegate.engine.reads.scans import ROW_ID

ROW_OFFSET = "_rowoffset"
_TAKE = re.compile(r"\(*`?_rowoffset`?(?:in\(([0-9]+(?:,[0-9]+)*+)\)|==?([0-9]+))\)*", re.IGNORECASE)


class VisibleOffsets:
    def __init__(self, table: OpenTable) -> None:
        self._table = table

    @cached_property
    def _row_ids(self) -> pa.Array:
        return VisibleRows(self._table).scan([], with_row_id=True).stream().read_all()[ROW_ID].combine_chunks()

    def rows_taken_by(self, where: str | None) -> VisibleRows | None:
        """The rows that ``_rowoffset IN (…)`` names, or None for a filter that has nothing to do with offsets."""
        if where is None or ROW_OFFSET not in where.lower():
            return None
        tokens = tokenize(where)
        if not any(each.kind in (Kind.WORD, Kind.BACKTICKED) and each.value.lower() == ROW_OFFSET for each in tokens):
            return None
        if not (take := _TAKE.fullmatch("".join(token.text for token in tokens))):
            raise InvalidInput(f"Under a row filter, {ROW_OFFSET} can only be used alone, as {ROW_OFFSET} IN (…).")
        numbers = [int(text) for text in (take[1] or take[2]).split(",") if len(text) < 20]
        offsets = pa.array([number for number in numbers if number < len(self._row_ids)], pa.int64())
        return VisibleRows(self._table).with_ids(self._row_ids.take(offsets).to_pylist())

    def added_to(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.append_column(ROW_OFFSET, pc.index_in(batch[ROW_ID], self._row_ids).cast(pa.uint64()))
