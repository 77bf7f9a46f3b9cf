"""Reads rows. Filters and expressions reach this module already checked."""

import functools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import lance
import pyarrow as pa
import pyarrow.compute as pc
from lance.dataset import ColumnOrdering

from lancegate.core.arrow.columns import widened
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import all_of
from lancegate.engine.failures import EvaluationFailed, translated
from lancegate.engine.format import file_versions, sizes
from lancegate.engine.format.internals import serialize_row_addrs
from lancegate.engine.lsm import overlay
from lancegate.engine.reads import parts, sorting
from lancegate.engine.snapshots import Snapshot, once_per_snapshot

ROW_ID = "_rowid"
ROW_ID_FIELD = pa.field(ROW_ID, pa.uint64())
ADDRESS = "_rowaddr"  # the fragment's id in the upper 32 bits, and the row's offset in it below
_FIRST_READ, _BYTES_AT_ONCE = 128, 32 * 2**20  # sorted rows are read by id: this many rows, then this many bytes
SYSTEM_COLUMNS = frozenset({ROW_ID, ADDRESS, "_rowoffset", "_row_created_at_version", "_row_last_updated_at_version"})


@dataclass(frozen=True)
class Rows:
    """Which rows to read: those that pass ``filter`` and, if given, are among ``row_ids`` or in ``allowlist``."""

    filter: str | None = None
    row_ids: Sequence[int] | None = None
    allowlist: bytes | None = None  # from ``passing_rows``
    passing: bytes | None = None  # the rows that pass ``filter``, if ``passing_rows`` knows them. Lance is not told

    def scanner_options(self) -> dict[str, Any]:
        allowlist = self.allowlist if self.row_ids is None else serialize_row_addrs(list(self.row_ids))
        return {"filter": self.filter, "row_addr_allowlist": allowlist}

    def for_legacy_format(self) -> "Rows":
        """Lance's oldest storage format takes no allowlist, and fails if a filter is planned as a lookup by row id."""
        listed = f"{ROW_ID} IN ({', '.join(map(str, self.row_ids))})" if self.row_ids else "false"
        text = self.filter if self.row_ids is None else all_of(self.filter, listed)
        return Rows(f"({text}) IS TRUE" if text is not None and ROW_ID in text else text)


@dataclass(frozen=True)
class Totals:
    """What the manifest says of a version, without reading a data file. Old releases recorded no sizes."""

    rows: int
    size: int | None
    written_at: datetime


def read(
    snapshot: Snapshot,
    rows: Rows,
    columns: Sequence[str] | Mapping[str, str],
    *,
    order: Sequence[tuple[str, bool, bool]] = (),
    **options: Any,
) -> pa.RecordBatchReader:
    """Stream rows. ``order`` holds (column, ascending, nulls first); ``options`` go to Lance's scanner."""
    is_narrow = _has_narrow_keys(snapshot)
    if order and _needs_own_sort(snapshot, order, options):
        return _in_order(snapshot, rows, columns, order, options)
    if is_narrow:
        options["late_materialization"] = False  # late materialization would merge dictionaries that outgrow their keys
    if file_versions.is_legacy(snapshot.dataset):
        rows = rows.for_legacy_format()
        if ROW_ID in (rows.filter or "") and not options.get("with_row_id") and ROW_ID not in columns:
            # In the legacy format, a filter can use row ids only if they are read too.
            wider = read(snapshot, rows, columns, order=order, **options | {"with_row_id": True})
            schema = wider.schema.remove(wider.schema.get_field_index(ROW_ID))
            return pa.RecordBatchReader.from_batches(schema, (batch.drop_columns(ROW_ID) for batch in wider))
    options |= rows.scanner_options() | {
        "columns": dict(columns) if isinstance(columns, Mapping) else list(columns),
        "order_by": [ColumnOrdering(*entry) for entry in order] or None,
    }
    fresh = snapshot.fresh_rows()
    with translated():
        reader = overlay.read(snapshot.dataset, fresh, options) if fresh else parts.reader(snapshot, options)
    schema = widened(reader.schema) if is_narrow else reader.schema

    def batches() -> Iterator[pa.RecordBatch]:
        with translated(EvaluationFailed):
            yield from (_cast(batch, schema) for batch in reader) if is_narrow else reader

    return pa.RecordBatchReader.from_batches(schema, batches())


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Casts only the columns that differ. Arrow's cast does all, and refuses a null struct with required fields."""
    for number, field in enumerate(schema):
        if field != batch.schema.field(number):
            batch = batch.set_column(number, field, batch[number].cast(field.type))
    return batch


@once_per_snapshot
def _has_narrow_keys(snapshot: Snapshot) -> bool:
    return bool(widened(snapshot.schema) != snapshot.schema)


def _needs_own_sort(snapshot: Snapshot, order: Sequence[sorting.Ordering], options: Mapping[str, Any]) -> bool:
    """Whether we must sort instead of Lance, which breaks ties differently for each limit, puts some NaNs first, and
    cannot merge dictionaries with narrow keys."""
    if options.get("nearest") or options.get("full_text_query"):
        return False
    if options.get("limit") is not None or options.get("offset") or _has_narrow_keys(snapshot):
        return True
    return any(map(pa.types.is_floating, plan_expressions(snapshot.schema, _sort_keys(order)).types))


def _sort_keys(order: Sequence[sorting.Ordering]) -> dict[str, str]:
    return {f"_lancegate_sort_{number}": sorting.expression(path) for number, (path, *_) in enumerate(order)}


def _in_order(
    snapshot: Snapshot,
    rows: Rows,
    columns: Sequence[str] | Mapping[str, str],
    order: Sequence[sorting.Ordering],
    options: dict[str, Any],
) -> pa.RecordBatchReader:
    """Sorts the keys alone, and then reads the rows that are asked for."""
    offset, limit = options.pop("offset", None) or 0, options.pop("limit", None)
    end = None if limit is None else offset + limit
    keys = read(snapshot, rows, _sort_keys(order), with_row_id=True)
    schema = read(snapshot, Rows(), columns, limit=0, **options).schema

    def row_ids() -> pa.Array:
        if not any(map(pa.types.is_nested, keys.schema.types)):
            return sorting.first_row_ids(keys, order, end)
        # PyArrow sorts no lists. With no limit, Lance gives the same order each time.
        whole = read(snapshot, rows, [], order=order, with_row_id=True).read_all()
        return whole[ROW_ID].combine_chunks()[:end]

    def batches() -> Iterator[pa.RecordBatch]:
        with translated(EvaluationFailed):
            wanted = row_ids()[offset:]
            count = _FIRST_READ
            with_ids: dict[str, Any] = options | {"with_row_id": True}
            while len(wanted):
                part, wanted = wanted[:count], wanted[count:]
                found = read(snapshot, Rows(None, part.to_pylist()), columns, **with_ids)
                table = found.read_all()
                places = pc.index_in(part, table[ROW_ID].combine_chunks())
                yield from table.take(places).select(schema.names).to_batches()
                count = max(min(8 * count, count * _BYTES_AT_ONCE // max(table.nbytes, 1)), 1)

    return pa.RecordBatchReader.from_batches(schema, batches())


def count(snapshot: Snapshot, filter: str | None) -> int:
    fresh = snapshot.fresh_rows()
    with translated(EvaluationFailed):
        return overlay.count(snapshot.dataset, fresh, filter) if fresh else parts.count(snapshot, filter)


def totals(snapshot: Snapshot) -> Totals:
    with translated():
        version: Any = snapshot.dataset.get_version()
    written_at = version["timestamp"].astimezone(UTC)  # Lance gives naive local time
    return Totals(count(snapshot, None), sizes.total(snapshot), written_at)


def field_ids(snapshot: Snapshot) -> dict[str, int]:
    """Lance's id of each top-level column, which a rename leaves as it is."""
    return {field.name(): field.id() for field in snapshot.dataset.lance_schema.fields()}


def plan_filter(schema: pa.Schema, filter: str) -> None:
    """Raise unless the filter is a boolean over these columns. It is tried on an empty table, so reveals no row."""
    with translated():
        _empty_table(schema.serialize().to_pybytes()).scanner(filter=filter).explain_plan()


def syntax_problem(filter: str) -> str | None:
    """Why the filter would not parse on any table."""
    try:
        plan_filter(pa.schema([]), filter)
    except InvalidInput as error:
        return error.message if "sql parser error" in str(error.__cause__) else None
    return None


def plan_expressions(schema: pa.Schema, expressions: Mapping[str, str]) -> pa.Schema:
    """The types of these expressions over these columns, found as ``plan_filter`` does."""
    with translated():
        scanner = _empty_table(schema.serialize().to_pybytes()).scanner(columns=dict(expressions), with_row_id=True)
        return pa.schema([scanner.projected_schema.field(name) for name in expressions])


@functools.lru_cache(maxsize=256)
def _empty_table(serialized_schema: bytes) -> lance.LanceDataset:
    schema = pa.ipc.read_schema(pa.py_buffer(serialized_schema)).remove_metadata()
    # Legacy blob columns cannot be made in today's format, and Lance needs at least one column.
    fields = [field if isinstance(field.type, pa.BaseExtensionType) else field.remove_metadata() for field in schema]
    nothing = pa.RecordBatchReader.from_batches(pa.schema(fields or [pa.field(uuid.uuid4().hex, pa.int8())]), [])
    return lance.write_dataset(nothing, f"memory://{uuid.uuid4().hex}")
