"""Checks rows on their way into a table against the caller's row filter and masks, and the rules for blob URIs."""

import functools
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow import conforming, row_streams
from lancegate.core.arrow.columns import primary_key
from lancegate.core.arrow.conforming import Reference, VetReference
from lancegate.core.arrow.row_streams import Batches
from lancegate.core.arrow.spools import compacted
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, NotFound
from lancegate.core.expressions.quoting import quote_column
from lancegate.core.names import TableRef
from lancegate.door.access import decisions, predicates, rules
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import stores
from lancegate.door.derived import computing
from lancegate.engine.blobs.blob_sources import vetted_file
from lancegate.engine.failures import EvaluationFailed
from lancegate.engine.reads import scratch
from lancegate.engine.writes import merges, unique_keys
from lancegate.records.catalog.models import Catalog
from lancegate.records.iam.evaluator import Decision

OUTSIDE_FILTER = "A row would lie outside the row filter."
HIDDEN_KEY = "A primary key belongs to a row outside the row filter."
_CHECKED_AT_ONCE = 16 * 2**20  # bytes


def reference_vetter(caller: Caller, ref: TableRef, catalog: Catalog, ingest: bool = False) -> VetReference:
    """Return a check for blob URIs. ``ingest`` skips it, for the server's own spool files. No request can set it."""
    if ingest:
        return lambda uri, position, size: (uri, position, size)

    @functools.cache
    def require_storage() -> None:
        decisions.require(caller, Action.DIRECT_STORAGE, ref, unrestricted=True, detail="write a blob's URI")

    def vet(uri: str, position: int | None, size: int | None) -> Reference:
        require_storage()
        try:
            file = vetted_file(uri, position or 0, size or 0, catalog.external_bases, stores.root_of(catalog).s3)
        except (NotFound, ValueError) as error:
            raise InvalidInput(f"The blob at {uri[:200]!r} is not there, or is shorter than its row says.") from error
        if size == 0 and file.size:
            raise InvalidInput("A blob's size cannot be 0, which Lance reads as the whole file. Give empty data.")
        is_whole = not position and size is None
        return file.reference, None if is_whole else file.start, None if is_whole else file.size

    return vet


def for_table(
    table: OpenTable, rows: pa.RecordBatchReader, schema: pa.Schema | None = None, *, ingest: bool = False
) -> Batches:
    """The rows in the table's types, or in those of ``schema``, with every blob URI vetted.

    Computed columns are left out. They may be given only as nulls.
    """
    vet = reference_vetter(table.caller, table.ref, table.record.catalog, ingest)
    schema = table.stored_schema if schema is None else schema
    return computing.without_computed(row_streams.conformed(rows, schema, vet), schema)


def with_computed(table: OpenTable, rows: pa.Table) -> pa.Table:
    """Add computed columns to rows written without an ``Editor``. The result may hold values the caller cannot see."""
    computer = computing.Computer(table, table._snapshot)
    whole = computer.adding(Batches.of(rows), reusing=True).read_all()
    computer.finish()
    return whole


def insertable(table: OpenTable, rows: Batches) -> Batches:
    """Wrap the rows in a stream that raises, before it ends, if one fails the row filter or has a hidden row's key."""
    conforming.check_complete(rows.schema, table.stored_schema)
    if not table.is_filtered:
        return rows
    tested = [name for name in filter_columns(table) if name in rows.schema.names]
    key = primary_key(table.stored_schema)

    def batches() -> Iterator[pa.RecordBatch]:
        # Each check costs a few milliseconds however small the batch, so small batches are checked together.
        waiting, size, keys = [], 0, []
        for batch in rows:
            waiting.append(batch.select(tested))
            if key:
                keys.append(compacted(batch, key))
            if (size := size + batch.nbytes) >= _CHECKED_AT_ONCE:
                check_inside_filter(table, pa.Table.from_batches(waiting))
                waiting, size = [], 0
            yield batch
        if waiting:
            check_inside_filter(table, pa.Table.from_batches(waiting))
        if keys:
            check_no_hidden_keys(table, pa.Table.from_batches(keys))

    return Batches(rows.schema, batches())


def filter_columns(table: OpenTable) -> list[str]:
    return _columns_in(table._rules.row_filter or "", table.stored_schema)


def _columns_in(row_filter: str, schema: pa.Schema) -> list[str]:
    """Every column that the filter may name, and perhaps a few more."""
    text = row_filter.casefold()
    return [name for name in schema.names if quote_column(name)[1:-1].casefold() in text]


def _all_pass(rows: pa.Table, schema: pa.Schema, row_filter: str) -> bool:
    """Whether every row passes the filter. Absent columns count as null, and an evaluation error counts as failing."""
    if not (count := len(rows)):
        return True
    tested = pa.table({"": pa.nulls(count)}).select([])
    for name in _columns_in(row_filter, schema):
        field = rows.schema.field(name) if name in rows.column_names else conforming.writable_field(schema.field(name))
        tested = tested.append_column(field, rows[name] if name in rows.column_names else pa.nulls(count, field.type))
    try:
        return bool(pc.all(scratch.passing(tested, row_filter)).as_py())
    except EvaluationFailed:
        return False


def check_inside_filter(table: OpenTable, rows: pa.Table) -> None:
    row_filter = table._rules.row_filter
    if row_filter is not None and not _all_pass(rows, table.stored_schema, row_filter):
        table.refuse(OUTSIDE_FILTER)


def check_no_hidden_keys(table: OpenTable, rows: pa.Table) -> None:
    """Refuse a hidden row's primary key. Lance does not enforce keys, so the new row could displace the hidden one."""
    key = primary_key(table.stored_schema)
    if not (table.is_filtered and key and len(rows)):
        return
    wanted = rows.select(key)
    with predicates.hiding_row_values(table):
        taken = len(merges.matches(table._snapshot, wanted))
        if taken and taken != len(merges.matches(table._snapshot, wanted, table._rules.row_filter)):
            table.refuse(HIDDEN_KEY)


def check_unmasked(table: OpenTable, names: Sequence[str]) -> None:
    """A masked column can be inserted, but not updated."""
    for name in names:
        table.clear_field(name)


def inside_filter(caller: Caller, ref: TableRef, decision: Decision, rows: Batches) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a new table, which has no handle yet. Refuses any row outside the decision's row filter."""
    row_filter = rules.row_filter_for(decision, rows.schema)
    for batch in rows:
        if row_filter is not None and not _all_pass(pa.table(batch), rows.schema, row_filter):
            decisions.refuse(caller, Action.CREATE_TABLE, ref, OUTSIDE_FILTER)
        yield batch


def check_upsert(table: OpenTable, rows: pa.Table) -> None:
    """Apply a merge's checks to whole rows bound for the MemWAL, against both the base table and its fresh rows."""
    check_inside_filter(table, rows)
    check_no_hidden_keys(table, rows)
    if table.masks and len(merges.matches(table._snapshot, rows.select(primary_key(table.stored_schema)))):
        check_unmasked(table, computed.given_schema(rows.schema).names)


def keys_are_new(table: OpenTable, keys: pa.Table) -> pa.Array:
    """For each primary key, whether an insert would accept it. This reveals no more than trying the insert would."""
    table.expect(Action.INSERT)
    return unique_keys.are_new(table._snapshot, keys)
