"""Inserts, overwrites, updates and deletes. Each is one commit, or none."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa
from django.conf import settings

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow import conforming, row_streams
from lancegate.core.arrow.columns import contains_blob, is_binary, is_blob, widened
from lancegate.core.arrow.row_streams import Batches, overlaid
from lancegate.core.arrow.spools import spooled
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput, NotFound, TooLarge
from lancegate.core.expressions.lexer import scan
from lancegate.core.expressions.tokens import Kind
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.processes.batching import Batcher
from lancegate.door.access import commits, decisions, editing, incoming, predicates
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.derived import computing, view_guards
from lancegate.door.people import carrying
from lancegate.door.writes import committing, idempotency
from lancegate.door.writes.committing import Written
from lancegate.engine.reads import scratch
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.writes import datasets as engine
from lancegate.engine.writes import edits

SMALL_BYTES = 2**20
_VALUES_AT_ONCE = 16 * 2**20  # bytes of a given value, repeated for each row

# A filter, or what works one out from the table as it is under the write lock.
Where = str | Callable[[OpenTable], str] | None


def _filter(where: Where, current: OpenTable) -> str | None:
    return where(current) if callable(where) else where


def insert(table: OpenTable, rows: pa.RecordBatchReader, *, ingest: bool = False) -> Written:
    """``ingest`` is as for ``incoming.reference_vetter``.

    Small inserts that one user sends while the table is being written share the next commit, and its syncs.
    """
    table.expect(Action.INSERT)
    if computing.is_slow(table.stored_schema):
        return _apply_spooled(table, Change.ROWS, rows, lambda current, again: _insert(current, again, ingest))
    if not (ingest or table.is_restricted or table.caller.expects.kinds or idempotency.is_recorded(table.caller)):
        rows = row_streams.in_memory_if_small(rows, SMALL_BYTES)
        if isinstance(rows, pa.Table):
            return committing.audited(table, _small_inserts.submit(batching_key(table, rows), (table, rows)))
    return committing.apply(table, Change.ROWS, lambda current: _insert(current, rows, ingest), can_redo=False)


def _apply_spooled(
    table: OpenTable,
    change: Change,
    rows: pa.RecordBatchReader,
    attempt: Callable[[OpenTable, pa.RecordBatchReader], Written],
) -> Written:
    """Spool the rows and commit. They are read once to call a model without the write lock, and again to write."""
    with spooled(rows.schema, row_streams.validated(rows), settings.SPOOL) as spool:
        return committing.apply(
            table, change, lambda current: attempt(current, pa.RecordBatchReader.from_batches(spool.schema, spool))
        )


def batching_key(table: OpenTable, rows: pa.Table) -> Hashable:
    """Unrestricted callers' writes with the same key can share a commit, made through any one of their handles."""
    caller = table.caller
    return table.id, table.ref, table.at, caller.user, caller.key_id, rows.schema.serialize().to_pybytes()


def _insert_together(inserts: list[tuple[OpenTable, pa.Table]]) -> list[Written]:
    all_rows = pa.concat_tables(rows for _, rows in inserts)
    counts = [(table, len(rows)) for table, rows in inserts]
    return committing.apply_together(counts, lambda current: _insert(current, all_rows.to_reader(), ingest=False))


_small_inserts = Batcher(_insert_together)


def _insert(current: OpenTable, rows: pa.RecordBatchReader, ingest: bool) -> Written:
    with editing.Editor(current) as edit:
        count = edit.append(incoming.for_table(current, rows, ingest=ingest), ingest=ingest)
        return Written(edit.commit(), inserted=count)


def open_to_overwrite(caller: Caller, ref: TableRef, at: At = LATEST) -> OpenTable:
    return open_table(caller, ref, Action.INSERT, at, also=[Action.DELETE], unrestricted=True, detail="overwrite")


def overwrite(table: OpenTable, rows: pa.RecordBatchReader) -> Written:
    """Replace every row. Rows with other columns or types replace the schema too, which needs ``table:Alter``."""
    table.expect_unrestricted(Action.INSERT, Action.DELETE)

    def attempt(current: OpenTable, rows: pa.RecordBatchReader = rows) -> Written:
        schema = current.stored_schema
        declared = computed.declared(schema)
        if _shape(rows.schema, declared) != _shape(schema, declared):
            decisions.require(
                table.caller, Action.ALTER_TABLE, table.ref, unrestricted=True, detail="overwrite the schema"
            )
            schema = computed.undeclared(widened(rows.schema))
        return replace_rows(current, rows, schema, ingest=False)

    if computing.is_slow(table.stored_schema):
        return _apply_spooled(table, Change.REPLACE, rows, attempt)
    return committing.apply(table, Change.REPLACE, attempt, can_redo=False)


def _shape(schema: pa.Schema, but: Container[str]) -> dict[str, pa.DataType]:
    return {field.name: conforming.writable_field(field).type for field in widened(schema) if field.name not in but}


def replace_rows(current: OpenTable, rows: pa.RecordBatchReader, schema: pa.Schema, *, ingest: bool) -> Written:
    """Replace the table's rows and schema. The caller must hold the write lock for a ``Change.REPLACE``."""
    conforming.check_new_columns(schema)
    view_guards.check_columns_free(current, set(current.stored_schema.names) - set(schema.names))
    computer, sizes = computing.Computer(current, commits.snapshot(current), schema), []
    typed = computer.adding(incoming.for_table(current, rows, schema, ingest=ingest), ingest=ingest)

    def counted() -> Iterator[pa.RecordBatch]:
        for batch in typed:
            sizes.append(len(batch))
            yield batch

    version = engine.overwrite(
        commits.snapshot(current),
        typed.schema,
        counted(),
        author=current.caller.user,
        ingest=ingest,
        spool_folder=settings.SPOOL,
    )
    computer.finish()
    return Written(version, inserted=sum(sizes))


def delete(table: OpenTable, where: Where) -> Written:
    """Delete the rows that the caller may see and that pass ``where``."""
    return committing.apply(table, Change.ROWS, lambda current: _delete(current, _filter(where, current)))


def _delete(current: OpenTable, where: str | None) -> Written:
    current.expect(Action.DELETE)
    with editing.Editor(current) as edit:
        count = sum(edit.delete(batch[ADDRESS]) for batch in editing.places(current, where))
        return Written(edit.commit(), deleted=count)


def update(
    table: OpenTable, assignments: Mapping[str, str], where: Where = None, *, values: pa.Table | None = None
) -> Written:
    """Set columns to SQL expressions, and to the one row of ``values``, in the visible rows that pass ``where``."""
    return committing.apply(
        table, Change.ROWS, lambda current: _update(current, assignments, _filter(where, current), values)
    )


def _update(table: OpenTable, assignments: Mapping[str, str], where: str | None, values: pa.Table | None) -> Written:
    table.expect(Action.UPDATE, Action.SELECT)
    named = {_column_name(table, name): text for name, text in assignments.items()}
    names = [*named, *([] if values is None else values.column_names)]
    if not names or len(set(names)) < len(names) or len(named) < len(assignments):
        raise InvalidInput("Name at least one column to update, and each only once.")
    computing.check_settable(table.stored_schema, names)
    incoming.check_unmasked(table, names)
    checked = predicates.check_expressions(table, named, are_stored=True)[0] if named else {}
    stored = table.stored_schema
    schema = pa.schema(conforming.writable_field(field) for field in stored if field.name in names)
    computed = pa.schema(field for field in schema if field.name in checked)
    inputs = columns_named(table.clear_schema, checked.values())
    matching = editing.places(table, where, inputs)
    constants = pa.table({}) if values is None else incoming.for_table(table, values.to_reader()).read_all()
    vet = incoming.reference_vetter(table.caller, table.ref, table.record.catalog)

    def changed() -> Iterator[pa.RecordBatch]:
        for batch in edits.in_slices(matching, max(_VALUES_AT_ONCE // max(constants.nbytes, 1), 1)):
            new = constants.take(pa.repeat(0, len(batch))) if constants.num_columns else pa.table(batch.select([]))
            if checked:
                new = overlaid(new, scratch.assigned(_before_update(batch, inputs, computed), checked))
            typed = conforming.conformed(new.combine_chunks().to_batches()[0], schema, vet)
            yield edits.with_place(typed, batch)

    with editing.Editor(table) as edit:
        if count := edit.change(schema, changed()):
            carrying.carry(table.id, flows_of(table, checked))
        return Written(edit.commit() if count else table.version, updated=count)


def columns_named(schema: pa.Schema, expressions: Iterable[str]) -> list[str]:
    tokens = (token for text in expressions for token in scan(text))
    words = {token.value.casefold() for token in tokens if token.kind in (Kind.WORD, Kind.BACKTICKED)}
    return [name for name in schema.names if name.casefold() in words]


def flows_of(table: OpenTable, expressions: Mapping[str, str]) -> carrying.Flows:
    """The label flows for columns that are set to these expressions over the table's own columns."""
    return [
        (
            pa.field(name, pa.null()),
            [carrying.Flow(table, (each,), False) for each in columns_named(table.schema, [text])],
        )
        for name, text in expressions.items()
    ]


def _column_name(table: OpenTable, name: str) -> str:
    """As in a filter, a bare name may differ in letter case, and a name may stand in backticks."""
    if name in table.schema.names:
        return name
    if name.startswith("`") and name.endswith("`"):
        return name[1:-1]
    return next((each for each in table.schema.names if each.casefold() == name.casefold()), name)


def _before_update(batch: pa.RecordBatch, inputs: list[str], assigned: pa.Schema) -> pa.Table:
    """The columns that the expressions read, and empty ones for those that they only set. A blob is set to bytes."""
    rows = pa.table(batch.select(inputs))
    for field in assigned:
        if contains_blob(field) and (field.name in inputs or not is_blob(field)):
            raise InvalidInput(f"The blob column {field.name!r} can only be set to bytes or NULL, or by a merge.")
        if field.name not in inputs:
            empty = pa.field(field.name, pa.large_binary()) if is_blob(field) else field.with_nullable(True)
            rows = rows.append_column(empty, pa.nulls(len(batch), empty.type))
    return rows


def put_blob(
    table: OpenTable, column: str, where: str, file: Path, check: Callable[[], None] = lambda: None
) -> Written:
    """Copy a file that the server itself has made into one row's cell, without holding it in memory.

    ``check`` runs under the write lock, and may raise to refuse.
    """
    table.expect(Action.UPDATE, Action.SELECT)

    def attempt(current: OpenTable) -> Written:
        current.clear_field(column)
        check()
        cell = _file_cell(current, column, file)
        found = None
        for batch in editing.places(current, where):
            if found is not None or len(batch) > 1:
                raise Conflict("The key matches several rows.")
            found = batch
        if found is None:
            raise NotFound("No row has that key.")
        with editing.Editor(current) as edit:
            edit.change(cell.schema, [edits.with_place(cell, found)], ingest=True)
            return Written(edit.commit(), updated=1)

    return committing.apply(table, Change.ROWS, attempt)


def insert_with_file(
    table: OpenTable, row: pa.Table, column: str, file: Path, check: Callable[[], None] = lambda: None
) -> Written:
    """Insert one row, whose blob in ``column`` is copied in as by ``put_blob``."""
    table.expect(Action.INSERT)
    if len(row) != 1 or column in row.column_names:
        raise InvalidInput(f"Give exactly one row, without the column {column!r}.")

    def refuse_uri(*_: object) -> conforming.Reference:
        raise InvalidInput("A row that comes with a file cannot also hold a blob's URI.")

    def attempt(current: OpenTable) -> Written:
        check()
        stored = current.stored_schema
        new_row = pa.table(_file_cell(current, column, file))
        given = row.drop_columns([name for name in computed.declared(stored) if _is_null(row, name)])
        if given.num_columns:
            others = conforming.target_schema(given.schema, stored)
            values = conforming.conformed(row.combine_chunks().to_batches()[0], others, refuse_uri)
            new_row = overlaid(pa.table(values), new_row)
        if computed.declared(stored).keys().isdisjoint(incoming.filter_columns(current)):
            list(incoming.insertable(current, Batches.of(new_row)))  # to refuse it before the file is copied
        with editing.Editor(current) as edit:
            edit.append(Batches.of(new_row), ingest=True)
            return Written(edit.commit(), inserted=1)

    return committing.apply(table, Change.ROWS, attempt)


def _is_null(row: pa.Table, name: str) -> bool:
    return name in row.column_names and bool(row[name].null_count)


def _file_cell(table: OpenTable, column: str, file: Path) -> pa.RecordBatch:
    table.field(column)
    field, size = conforming.writable_field(table.stored_schema.field(column)), file.stat().st_size
    value: object = {"uri": file.as_uri()} if size else {"data": b""}
    if is_binary(field.type):
        if size > settings.MAX_BINARY_CELL_BYTES:
            raise TooLarge(
                f"{column!r} is not a Blob V2 column, so it takes at most {settings.MAX_BINARY_CELL_BYTES} bytes "
                "(LANCEGATE_MAX_BINARY_CELL_BYTES)."
            )
        value = file.read_bytes()
    elif not is_blob(field):
        raise InvalidInput(f"The column {column!r} does not hold blobs.")
    try:
        return pa.record_batch([pa.array([value], field.type)], schema=pa.schema([field]))
    except pa.ArrowInvalid as error:
        raise InvalidInput(f"The column {column!r} takes exactly {field.type.byte_width} bytes.") from error
