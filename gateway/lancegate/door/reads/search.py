"""Scans, and vector, text and hybrid searches, under the caller's row filter and masks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.lexer import tokenize
from lancegate.core.processes.deadlines import check_deadline
from lancegate.core.searches import DISTANCE, DOC_INDEX, QUERY_INDEX, RELEVANCE, SCORE, Nearest, Query
from lancegate.door.access import predicates
from lancegate.door.access.governed import Columns, Read, VisibleRows
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads import projections, scanning, search_targets
from lancegate.door.reads.offsets import ROW_OFFSET, VisibleOffsets
from lancegate.door.upkeep import tokenizers
from lancegate.engine.reads import filters, held_columns, searches
from lancegate.engine.reads.scans import ROW_ID

# Reciprocal rank fusion gives a row 1 / (RRF_K + rank) for each list that it is in. LanceDB uses the same constant.
RRF_K = 60
_NO_LIMIT = 2**62


def hold_columns() -> None:
    """Enable this process's in-memory cache of the columns that searches and scans return."""
    held_columns.set_size(settings.SEARCH_CACHE_BYTES)


def run(table: OpenTable, query: Query, *, deadline: float | None = None) -> pa.RecordBatchReader:
    """Stream the result. A vector search adds ``_distance``, a text search ``_score``, a hybrid one
    ``_relevance_score``, and several vectors ``query_index``. A blob column gives descriptors, never bytes."""
    return _Search(table, query, deadline).results()


def explain(table: OpenTable, query: Query, *, analyze: bool = False, verbose: bool = False) -> str:
    """A plan shows filters and row counts, so it is only for an unrestricted caller."""
    if table.is_restricted:
        table.refuse(f"A query plan needs {Action.SELECT} with no row filter and no mask.")
    reads = _Search(scanning.drained(table), query, None).reads()
    return "\n".join(each.plan(analyze=analyze, verbose=verbose) for each in reads)


def filter_rows(rows: pa.Table, where: str) -> pa.Table:
    """Apply a caller's filter to rows that they may already see, such as a job's log."""
    return searches.filter_in_memory(rows, filters.filter_text(rows.schema, tokenize(where)))


class _Search:
    def __init__(self, table: OpenTable, query: Query, deadline: float | None) -> None:
        table.expect(Action.SELECT)
        texts = query.columns.values() if isinstance(query.columns, Mapping) else query.columns or ()
        table = scanning.drained(table) if query.text else scanning.drained_for(table, query.where, *texts)
        self.table, self.query, self.deadline = table, query, deadline
        self.nearest: Nearest | None = None
        self.vectors: Sequence[Sequence[Any]] = ()
        if query.nearest:
            self.nearest, self.vectors = search_targets.resolve_vectors(table, query.nearest)
        self.text = search_targets.resolve_text(table, query.text) if query.text else None
        self.order = [(search_targets.sort_column(table, name), up, nulls) for name, up, nulls in query.order]
        self.is_hybrid = self.nearest is not None and self.text is not None
        self.scores = [name for name, wanted in ((DISTANCE, self.nearest), (SCORE, self.text)) if wanted]
        if self.is_hybrid and (self.order or len(self.vectors) > 1):
            raise InvalidInput("A hybrid search takes one vector, and its results are ordered by relevance.")
        self.offset = min(query.offset, _NO_LIMIT)
        self.limit = None if query.limit is None or query.limit >= _NO_LIMIT else query.limit
        self.reach = None if self.limit is None else self.offset + self.limit
        self.projection = self._projection()
        self.offsets = VisibleOffsets(table)
        self.counts_offsets = table.is_filtered and (ROW_OFFSET,) in self.projection.outputs.values()
        self.rows, self.postfilter = self._filters()

    def _projection(self) -> projections.Projection:
        scores = [*self.scores, RELEVANCE] if self.is_hybrid else self.scores
        projection = projections.project(self.table, self.query.columns, scores)
        for name in [*scores[-1:], *[ROW_ID] * self.query.with_row_id]:
            projection.outputs.setdefault(name, (name,))
        if len(self.vectors) > 1:
            if QUERY_INDEX in projection.outputs or QUERY_INDEX in projection.to_read():
                raise InvalidInput(f"A search for several vectors adds {QUERY_INDEX}, so it cannot select that name.")
            projection.outputs = {QUERY_INDEX: (QUERY_INDEX,)} | projection.outputs
        return projection

    def _filters(self) -> tuple[VisibleRows, str | None]:
        """The rows to search, and the name of a column that says which of the results to keep, if any does."""
        table, where = self.table, self.query.where
        if table.is_filtered and (taken := self.offsets.rows_taken_by(where)):
            return taken, None
        if self.scores and where is not None and not self.query.prefilter:
            # Lance takes one filter, before or after the search. The row filter must go before, so this one is
            # projected.
            test = predicates.check_as_projection(table, where, [] if self.is_hybrid else self.scores)
            return VisibleRows(table), self.projection.add_expression(test)
        at_most = None if self.scores or self.order else self.reach
        return VisibleRows(table, where, at_most=at_most, deadline=self.deadline), None

    def reads(self) -> Iterator[Read]:
        """A scan, or else a search for each vector and then one for the text."""
        options: dict[str, Any] = {"limit": self.reach, "fast_search": self.query.fast_search}
        if self.nearest:
            for vector in self.vectors:
                columns, with_row_id = self._to_read(DISTANCE)
                yield self.rows.search_vector(
                    columns, self.order, self.nearest, vector, with_row_id=with_row_id, **options
                )
        if self.text:
            columns, with_row_id = self._to_read(SCORE)
            tokenizer_for = partial(tokenizers.with_defaults, self.table)
            yield self.rows.search_text(
                columns, self.order, self.text, tokenizer_for, with_row_id=with_row_id, **options
            )
        if not self.scores:
            columns, with_row_id = self._to_read()
            yield self.rows.scan(
                columns, self.order, offset=self.offset, limit=self.limit, with_row_id=with_row_id, streaming=True
            )

    def _to_read(self, *score: str) -> tuple[Columns, bool]:
        """The columns of one read, and whether it needs row ids."""
        added_here = [ROW_ID, *self.scores, *[RELEVANCE] * self.is_hybrid, *[ROW_OFFSET] * self.counts_offsets]
        added_here += [QUERY_INDEX] * (len(self.vectors) > 1)
        columns = self.projection.to_read(score, added_here)
        asked = (ROW_ID,) in self.projection.outputs.values()
        return columns, asked or self.is_hybrid or self.counts_offsets or not columns

    def _stream(self, read: Read) -> pa.RecordBatchReader:
        check_deadline(self.deadline)
        return read.stream()

    def results(self) -> pa.RecordBatchReader:
        readers = map(self._stream, self.reads())
        first = next(readers)
        if self.is_hybrid:
            fused = _fuse(*(self._kept(each) for each in (first, next(readers))))
            fused = fused.slice(min(self.offset, len(fused)), self.limit)
            return self._finished(fused.schema, fused.to_batches())
        if not self.scores:
            return self._finished(first.schema, first)
        if self.text and DOC_INDEX in first.schema.names and DOC_INDEX not in self.table.schema.names:
            self.projection.outputs.setdefault(DOC_INDEX, (DOC_INDEX,))
        if len(self.vectors) < 2:
            return self._finished(first.schema, self._page(first))
        index = pa.field(QUERY_INDEX, pa.int32(), nullable=False)
        numbered = (
            batch.append_column(index, pa.repeat(pa.scalar(number, pa.int32()), batch.num_rows))
            for number, reader in enumerate(chain([first], readers))
            for batch in self._page(reader)
        )
        return self._finished(first.schema.append(index), numbered)

    def _passing(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.filter(batch[self.postfilter].cast(pa.bool_())) if self.postfilter else batch

    def _kept(self, reader: pa.RecordBatchReader) -> pa.Table:
        return pa.Table.from_batches(map(self._passing, reader), reader.schema)

    def _page(self, reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        """The part of one search's results that the offset and the limit select."""
        seen = 0
        for batch in map(self._passing, reader):
            end = batch.num_rows if self.reach is None else min(max(self.reach - seen, 0), batch.num_rows)
            yield batch.slice(0, end).slice(min(max(self.offset - seen, 0), end))
            seen += batch.num_rows

    def _finished(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatchReader:
        def finish(batch: pa.RecordBatch) -> pa.RecordBatch:
            check_deadline(self.deadline)
            return self.projection.shape(self.offsets.added_to(batch) if self.counts_offsets else batch)

        if self.counts_offsets or not self.projection.leaves_as_is(schema):
            nothing = [pa.nulls(0, field.type) for field in schema]
            schema = finish(pa.RecordBatch.from_arrays(nothing, schema=schema)).schema
        return pa.RecordBatchReader.from_batches(schema, map(finish, batches))


def _fuse(by_vector: pa.Table, by_text: pa.Table) -> pa.Table:
    """Each row once, best first, with the scores that it has of ``_distance`` and ``_score``."""
    places = [_first_places(each[ROW_ID].to_pylist()) for each in (by_vector, by_text)]
    relevance = {
        row_id: sum(1 / (RRF_K + each[row_id] + 1) for each in places if row_id in each) for row_id in chain(*places)
    }
    ranked = sorted(relevance, key=relevance.__getitem__, reverse=True)
    in_vector, in_text = (pa.array([each.get(row_id) for row_id in ranked], pa.int64()) for each in places)
    common = by_vector.drop_columns(DISTANCE)
    both = pa.concat_tables([common, by_text.select(common.schema.names)], promote_options="default")
    sources = [places[0][row_id] if row_id in places[0] else len(common) + places[1][row_id] for row_id in ranked]
    return (
        both.take(pa.array(sources, pa.int64()))
        .append_column(DISTANCE, by_vector[DISTANCE].take(in_vector))
        .append_column(SCORE, by_text[SCORE].take(in_text))
        .append_column(RELEVANCE, pa.array([relevance[row_id] for row_id in ranked], pa.float32()))
    )


def _first_places(row_ids: Sequence[int]) -> dict[int, int]:
    """Each row id's first index. A search of list items returns a row once for each item that matches."""
    places: dict[int, int] = {}
    for at, row_id in enumerate(row_ids):
        places.setdefault(row_id, at)
    return places
