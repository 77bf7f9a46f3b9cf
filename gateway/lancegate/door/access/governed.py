"""The first way to reach data: scans, searches and counts, with the caller's row filter and masks applied."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.arrow import dictionaries
from lancegate.core.arrow.column_paths import split_path
from lancegate.core.expressions.quoting import quote_column
from lancegate.core.processes import visits
from lancegate.core.searches import DISTANCE, SCORE, Nearest, TextQuery, leaves
from lancegate.door.access import masks, predicates
from lancegate.door.access.tables import OpenTable
from lancegate.engine import fragments
from lancegate.engine.reads import held_columns, passing_rows, scans, searches, text_search
from lancegate.engine.snapshots import Snapshot

# Column names, or a mapping from each name to its own quoted form or to an expression that ``predicates`` has checked.
Columns = Sequence[str] | Mapping[str, str]
Order = Sequence[tuple[str, bool, bool]]  # column, ascending, nulls first


def count(table: OpenTable, where: str | None = None) -> int:
    rows = VisibleRows(table, where)._rows
    if rows.row_ids is not None:
        return len(rows.row_ids)
    with predicates.hiding_row_values(table):
        return scans.count(table._snapshot, rows.filter)


class VisibleRows:
    """The rows that the caller may see and that pass ``where``. ``at_most`` lets a scan in table order stop early."""

    def __init__(
        self, table: OpenTable, where: str | None = None, *, at_most: int | None = None, deadline: float | None = None
    ) -> None:
        table.expect(Action.SELECT)
        self._table = table
        self._asked = predicates._asked_rows(table, where, at_most, deadline)

    @property
    def _rows(self) -> scans.Rows:
        return predicates._within_row_filter(self._table, self._asked)

    def _passing(self) -> passing_rows.PassingRows | None:
        rules = self._table._rules
        if rules.row_filter is None or not rules.is_steady or self._asked.row_ids is not None:
            return None
        return passing_rows.of(self._table._snapshot, rules.row_filter)

    def _to_search(self) -> scans.Rows:
        passing = self._passing()
        return self._rows if passing is None else scans.Rows(self._asked.filter, allowlist=passing.allowlist)

    def with_ids(self, row_ids: Sequence[int]) -> "VisibleRows":
        """The visible rows that have these ids, in place of those that pass ``where``."""
        chosen = copy.copy(self)
        chosen._asked = scans.Rows(None, row_ids)
        return chosen

    def scan(
        self,
        columns: Columns,
        order: Order = (),
        *,
        offset: int = 0,
        limit: int | None = None,
        with_row_id: bool = False,
        fragment_ids: list[int] | None = None,
        streaming: bool = False,
    ) -> "Read":
        snapshot, rows = self._table._snapshot, self._rows
        options: dict[str, Any] = {"offset": offset or None, "limit": limit, "with_row_id": with_row_id}
        if fragment_ids is not None:
            options |= fragments.scan_options(snapshot, fragment_ids)
        is_whole = streaming and limit is None and fragment_ids is None and self._asked.filter is None
        if is_whole and (passing := self._passing()):
            rows = scans.Rows(rows.filter, passing=passing.allowlist)
            options |= searches.ALL_THEN_FILTER if passing.are_scattered else {}
        return self._read(snapshot, rows, columns, order, options | (searches.STREAMING if streaming else {}))

    def search_vector(
        self,
        columns: Columns,
        order: Order,
        nearest: Nearest,
        vector: Sequence[Any],
        *,
        limit: int | None,
        with_row_id: bool,
        fast_search: bool,
    ) -> "Read":
        self._expect_unmasked(nearest.column)
        option = searches.nearest_option(self._table._snapshot, nearest, vector, limit)
        options = {"nearest": option, **_search_options(with_row_id, fast_search)}
        return self._read(self._table._snapshot, self._to_search(), columns, order, options)

    def search_text(
        self,
        columns: Columns,
        order: Order,
        query: TextQuery,
        tokenizer_for: Callable[[str], dict[str, Any]],
        *,
        limit: int | None,
        with_row_id: bool,
        fast_search: bool,
    ) -> "Read":
        """``tokenizer_for`` gives the index parameters with which a column that has no index is searched."""
        for leaf in leaves(query):
            self._expect_unmasked(leaf.column)
        limit = None if limit is None else searches.at_most_all_rows(self._table._snapshot, limit)
        searched, text = text_search.prepare(self._table._snapshot, query, tokenizer_for)
        options = {**text, "limit": limit, **_search_options(with_row_id, fast_search)}
        return self._read(searched, self._to_search(), columns, order, options)

    def _read(
        self, snapshot: Snapshot, rows: scans.Rows, columns: Columns, order: Order, options: dict[str, Any]
    ) -> "Read":
        """Build a ``Read``. Masks apply by name, so each output must be a column's own name or a checked expression."""
        known = {*self._table.schema.names, *scans.SYSTEM_COLUMNS, DISTANCE, SCORE}
        for name in columns:
            text = columns[name] if isinstance(columns, Mapping) else None
            is_own_name = name in known and (text is None or text == quote_column(name))
            if not (is_own_name or isinstance(text, predicates._Checked)):
                self._table.refuse(f"{name!r} is neither a column nor a checked expression.")
        for name, *_ in order:
            self._expect_unmasked(name)
        return Read(self._table, snapshot, rows, columns, options | {"order": order})

    def _expect_unmasked(self, path: str | None) -> None:
        """Refuse a masked column. Also refuse None, since Lance would then choose a column itself."""
        if path is None:
            self._table.refuse("A search must name its column.")
        if self._table._rules.masks:
            self._table.clear_field(split_path(path, self._table.schema.names)[0])


def _search_options(with_row_id: bool, fast_search: bool) -> dict[str, Any]:
    """The filter goes before the search, so that hidden rows take no place among the results."""
    return {"prefilter": True, "fast_search": fast_search or None, "with_row_id": with_row_id}


@dataclass(frozen=True)
class Read:
    """A scan or a search that has passed the checks, and has not yet run."""

    _table: OpenTable
    _snapshot: Snapshot
    _rows: scans.Rows
    _columns: Columns
    _options: dict[str, Any]

    def stream(self) -> pa.RecordBatchReader:
        """Run the read and mask its batches. A blob column gives descriptors, never bytes."""
        table = self._table
        visits.note_scan()
        with predicates.hiding_row_values(table):
            reader = held_columns.read(self._snapshot, self._rows, self._columns, self._options)
            reader = reader or scans.read(self._snapshot, self._rows, self._columns, **self._options)

        def batches() -> Iterator[pa.RecordBatch]:
            with predicates.hiding_row_values(table):
                for batch in reader:
                    visits.check_wanted()
                    yield _masked(table, batch)

        return pa.RecordBatchReader.from_batches(_masked_schema(table, reader.schema), batches())

    def plan(self, *, analyze: bool, verbose: bool) -> str:
        """A plan shows filters and row counts, so it is only for an unrestricted caller."""
        self._table._expect_to_read_everything()
        plan = searches.plan(
            self._snapshot, self._rows, self._columns, analyze=analyze, verbose=verbose, **self._options
        )
        return plan if self._table.sees_locations else searches.without_locations(plan)


def _masked_schema(table: OpenTable, schema: pa.Schema) -> pa.Schema:
    return pa.schema([masks.masked_field(f, table._rules.masks, (f.name,)) for f in schema], schema.metadata)


def _masked(table: OpenTable, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Mask a batch whose columns have the table's own names. Blank blob URIs unless the caller may see locations."""
    if table.is_filtered or not table.reads_history:  # a dictionary also has the values of hidden and deleted rows
        batch = dictionaries.trimmed(batch, table.schema)
    hides_uris = any(map(masks.holds_uris, batch.schema.types)) and not table.sees_locations
    if not (table._rules.masks or hides_uris):
        return batch
    columns = [masks.masked_values(batch[name], table._rules.masks, (name,)) for name in batch.schema.names]
    if hides_uris:
        columns = [masks.without_blob_uris(column) for column in columns]
    return pa.RecordBatch.from_arrays(columns, schema=_masked_schema(table, batch.schema)) if columns else batch
