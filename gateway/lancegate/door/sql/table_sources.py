"""Governed tables as the sources of a SQL query.

Rows pass the row filter and the masks before DataFusion sees them, so no expression of the caller's, failing or not,
ever meets a hidden value.
"""

import functools
import math
import operator
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from django.conf import settings

from lancegate.core import searches
from lancegate.core.actions import Action
from lancegate.core.arrow.columns import contains_blob, is_blob, plain_type, with_optional_fields, with_wide_keys
from lancegate.core.arrow.storing import ready_to_store
from lancegate.core.errors import InvalidInput, Unsupported
from lancegate.core.expressions.quoting import all_of
from lancegate.core.searches import DISTANCE, RELEVANCE, SCORE
from lancegate.door.access import governed, metadata, predicates
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import meaning
from lancegate.door.reads import scanning, search
from lancegate.door.reads.scanning import ROW_ID
from lancegate.door.sql import sql_blobs
from lancegate.engine.fragments import Numbers
from lancegate.engine.sql import execution
from lancegate.engine.sql.execution import Query as Query
from lancegate.engine.sql.execution import QuerySyntaxError as QuerySyntaxError
from lancegate.engine.sql.sql_conditions import Condition
from lancegate.engine.sql.sql_conditions import literal_text as literal_text

_IDS_AT_ONCE = 2**16


class Scan:
    """One reference to a table in a query. ``blob_bytes`` names the blob columns whose bytes the statement asks for.

    ``for_copying`` says that the rows will be stored, where a descriptor in place of a blob would lose data.
    """

    def __init__(
        self, table: OpenTable, blob_bytes: Collection[str], *, with_row_id: bool = False, for_copying: bool = False
    ) -> None:
        table.expect(Action.SELECT)
        self.table, self._for_copying = table, for_copying
        self._partition: tuple[list[int], Callable[[float], None]] | None = None
        self._is_streamed = False
        self._row_ids: Numbers | None = None
        self._blobs = {field.name for field in table.schema if is_blob(field)}
        self._blob_bytes = self._blobs & set(blob_bytes)
        self._nested_blobs = {field.name for field in table.schema if contains_blob(field)} - self._blobs
        self.schema = pa.schema(
            [*map(self._field, table.schema), *([pa.field(ROW_ID, pa.uint64())] if with_row_id else [])]
        )

    def keep_to(self, fragment_ids: list[int], on_progress: Callable[[float], None]) -> None:
        """Read only these fragments, of a table that is pinned to its version."""
        self._partition = fragment_ids, on_progress

    def stream(self, row_ids: Numbers | None = None) -> None:
        """Read in batches of bounded size and, if they are given, only the base table's rows with these ids."""
        self._is_streamed, self._row_ids = True, row_ids

    def _field(self, field: pa.Field) -> pa.Field:
        if field.name in self._blobs:
            return sql_blobs.blob_field(field.name, as_bytes=field.name in self._blob_bytes)
        if field.name in self._nested_blobs:
            field = scanning.scan(self.table, columns=[field.name], limit=0).schema.field(0)
        return with_optional_fields(with_wide_keys(field)).remove_metadata()

    def pushed(self, conditions: list[Condition]) -> tuple[str | None, list[Condition]]:
        """The filter that Lance is given, and the conditions that are tested afterwards."""
        if self._row_ids is not None:
            return None, conditions
        plain = {*self.table.clear_schema.names, ROW_ID} - self._blobs - self._nested_blobs
        texts, rest = [], []
        for condition in conditions:
            if condition.text and condition.columns and condition.columns <= plain and self._is_safe(condition.text):
                texts.append(condition.text)
            else:
                rest.append(condition)
        if len(texts) > 1 and not self._is_safe(str(all_of(*texts))):  # together they exceed a limit on filters
            return None, conditions
        return all_of(*texts), rest

    def _is_safe(self, text: str) -> bool:
        with suppress(InvalidInput):
            return predicates.check_filter(self.table, text).is_harmless or not self.table.is_filtered
        return False

    def explain(self, columns: list[str], conditions: list[Condition], limit: int | None) -> str:
        """Lance's plan for this read, which shows any index that it uses."""
        where, rest = self.pushed(conditions)
        stored = [name for name in columns if name != ROW_ID]
        query = searches.Query(stored, where, limit=None if rest else limit, with_row_id=not stored)
        return f"{self.table.ref}, version {self.table.version}\n{search.explain(self.table, query)}"

    def read(self, columns: list[str], conditions: list[Condition], limit: int | None) -> Iterator[pa.RecordBatch]:
        where, rest = self.pushed(conditions)
        tested = {name for condition in rest for name in condition.columns}
        needed = [name for name in self.schema.names if name in columns or name in tested]
        if self._for_copying and (nested := self._nested_blobs.intersection(columns)):
            raise Unsupported(f"SQL cannot copy the column {min(nested)!r}, which has blobs inside it.")
        early, late = self._blob_bytes & tested, self._blob_bytes.intersection(columns) - tested
        schema = pa.schema([self.schema.field(name) for name in columns])
        if self._blobs.intersection(needed) and ROW_ID not in self.schema.names:
            self.table = scanning.drained(self.table)  # blobs are found by their rows' places in the base table
        for batch in self._rows(needed, where, None if rest else limit):
            for piece in self._with_bytes(self._with_links(batch), early):
                passed = passing(piece, rest)[:limit]
                for complete in self._with_bytes(passed, late):
                    yield shaped(complete, schema)
                if limit is not None and not (limit := limit - passed.num_rows):
                    return

    def _rows(
        self, needed: list[str], where: str | None, limit: int | None
    ) -> Iterator[pa.RecordBatch] | pa.RecordBatchReader:
        if not needed and limit is None and self._partition is None and self._row_ids is None:
            return _empty_rows(scanning.count(self.table, where))
        stored = [name for name in needed if name != ROW_ID and name not in self._blob_bytes]
        with_row_id = not stored or ROW_ID in needed or not self._blobs.isdisjoint(needed)
        if self._partition is not None:
            return self._rows_of_partition(stored, where, with_row_id)
        if self._is_streamed and limit is None:
            return self._streamed_rows(stored, where, with_row_id)
        assert self._row_ids is None
        return scanning.scan(self.table, columns=stored, where=where, limit=limit, with_row_id=with_row_id)

    def _streamed_rows(self, columns: list[str], where: str | None, with_row_id: bool) -> Iterator[pa.RecordBatch]:
        rows, ids = governed.VisibleRows(scanning.drained_for(self.table, where), where), self._row_ids
        starts = range(0, 0 if ids is None else len(ids), _IDS_AT_ONCE)
        for part in [rows] if ids is None else (rows.with_ids(ids[at : at + _IDS_AT_ONCE].tolist()) for at in starts):
            yield from part.scan(columns, with_row_id=with_row_id, streaming=True).stream()

    def _rows_of_partition(self, columns: list[str], where: str | None, with_row_id: bool) -> Iterator[pa.RecordBatch]:
        assert self._partition is not None
        fragment_ids, on_progress = self._partition
        rows = governed.VisibleRows(self.table, where)
        counts, done = metadata.fragment_rows_for_planning(self.table), 0
        total = sum(counts[number] for number in fragment_ids)
        on_progress(0)
        for batch in rows.scan(columns, with_row_id=with_row_id, fragment_ids=fragment_ids).stream():
            yield batch
            done += len(batch)
            on_progress(0 if self.table.is_filtered else done / max(total, 1))  # the ratio would count hidden rows

    def _with_links(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for position, name in enumerate(batch.schema.names):
            if name in self._blobs:
                batch = batch.set_column(position, name, sql_blobs.links(self.table, name, batch[name], batch[ROW_ID]))
        return batch

    def _with_bytes(self, batch: pa.RecordBatch, columns: set[str]) -> Iterator[pa.RecordBatch]:
        return sql_blobs.with_bytes(self.table, batch, sorted(columns)) if columns else iter([batch])


class Hits(Scan):
    """The result of a search. Conditions narrow its hits, and never change which rows it finds."""

    def __init__(
        self,
        table: OpenTable,
        blob_bytes: Collection[str],
        query: searches.Query,
        rerank: meaning.Rerank | None = None,
        **options: bool,
    ) -> None:
        super().__init__(table, blob_bytes, **options)
        kinds = {DISTANCE: query.nearest, SCORE: query.text, RELEVANCE: rerank or (query.nearest and query.text)}
        self._rerank = rerank
        self._query, self._scores = query, [name for name, is_given in kinds.items() if is_given]
        own = [field for field in self.schema if field.name not in self._scores]
        self.schema = pa.schema([*own, *(pa.field(name, pa.float32()) for name in self._scores)])

    def pushed(self, conditions: list[Condition]) -> tuple[str | None, list[Condition]]:
        return None, conditions

    def explain(self, columns: list[str], conditions: list[Condition], limit: int | None) -> str:
        return f"{self.table.ref}, version {self.table.version}\n{search.explain(self.table, self._asking(columns))}"

    def _asking(self, columns: list[str]) -> searches.Query:
        stored = [name for name in columns if name not in {ROW_ID, *self._scores, *self._blob_bytes}]
        return replace(self._query, columns=[*stored, *self._scores], with_row_id=True)

    def _rows(self, needed: list[str], where: str | None, limit: int | None) -> pa.RecordBatchReader:
        return meaning.run(self.table, self._asking(needed), self._rerank)


def _empty_rows(count: int) -> Iterator[pa.RecordBatch]:
    step = 2**16
    for start in range(0, count, step):
        yield pa.record_batch({"row": pa.nulls(min(step, count - start))})


def passing(batch: pa.RecordBatch, conditions: list[Condition]) -> pa.RecordBatch:
    if not conditions:
        return batch
    # PyArrow compares no extension types.
    plain = [each.storage if isinstance(each, pa.ExtensionArray) else each for each in batch.columns]
    test = functools.reduce(operator.and_, (each.test for each in conditions))
    passed = pa.table(plain, batch.schema.names).filter(test).combine_chunks().to_batches()
    return passed[0] if passed else batch[:0]


def shaped(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if not schema:
        return batch.select([])
    return pa.RecordBatch.from_arrays([_as_source(batch[field.name], field.type) for field in schema], schema=schema)


def _as_source(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast to ``kind`` and normalize NaNs. DataFusion sorts a negative NaN first, and unequal to other NaNs."""
    values = values if values.type == kind else values.cast(kind)
    if pa.types.is_struct(kind) and kind.num_fields:
        children = [_as_source(child, field.type) for child, field in zip(values.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=values.is_null())
    if kind in (pa.float32(), pa.float64()) and pc.any(is_nan := pc.is_nan(values)).as_py():
        return pc.if_else(is_nan, pa.scalar(math.nan, kind), values)
    return values


def value_field(field: pa.Field) -> pa.Field:
    """The column as ``cast`` fills it. Which values may be null is checked when they are written."""
    return pa.field(field.name, pa.large_binary() if is_blob(field) else with_optional_fields(field).type)


def cast(values: pa.Array, field: pa.Field) -> pa.Array:
    """The values as those of this column, by SQL's rules. A blob column takes plain bytes."""
    kind = value_field(field).type
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    storage = ready_to_store(values.storage if isinstance(values, pa.ExtensionArray) else values, field)
    try:
        return execution.cast(storage, plain_type(kind), settings.SQL_MEMORY_BYTES).cast(kind)
    except (InvalidInput, pa.ArrowException) as error:
        raise InvalidInput(f"A value does not fit the column {field.name!r}: {error}") from error
