"""What INSERT and CREATE TABLE have in common: a query's rows go into a table, here or, if they are many, in a job."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from lancegate.core.arrow.columns import blob_column, is_blob
from lancegate.core.arrow.packing import pack
from lancegate.core.errors import InvalidInput, SchemaMismatch, TooLarge
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import lifecycle
from lancegate.door.catalogs.lifecycle import CreateMode
from lancegate.door.people import carrying
from lancegate.door.sql import sql_blobs, table_sources
from lancegate.door.transfers import copies
from lancegate.door.writes import idempotency, row_writes
from lancegate.door.writes.committing import Written
from lancegate.records.jobs import presence, states
from lancegate.services.automation import jobs
from lancegate.services.automation.job_runs import Options
from lancegate.services.sql import tracing
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.messages import Request
from lancegate.services.sql.queries import Select


@dataclass(frozen=True)
class Copy:
    target: copies.Target
    query: Select | None
    fields: list[pa.Field] | None  # the columns that the rows fill, or None if a new table takes the query's

    def rows(self) -> Rows:
        """Plan the query and return its rows as the target's columns. They are read lazily. Call it only once."""
        if self.query is None:
            return Rows(pa.schema(self.fields), [])
        given = self.query.rows(for_copying=True)
        fields = list(map(new_column, given.schema)) if self.fields is None else self.fields
        check_count(len(given.schema), fields)
        if isinstance(self.target, OpenTable):
            schema, cast = pa.schema(map(table_sources.value_field, fields)), table_sources.cast
        else:
            schema, cast = pa.schema(fields), _cells
        batches = (pa.record_batch(list(map(cast, each.columns, fields)), schema=schema) for each in given.batches)
        return Rows(schema, batches)

    def flows(self, schema: pa.Schema) -> carrying.Flows:
        """Once it is planned: where the values of each of the rows' columns come from."""
        return list(zip(schema, tracing.trace(self.query, self.query.outputs), strict=True)) if self.query else []

    @property
    def scans(self) -> list[table_sources.Scan]:
        """Once it is planned: the tables that it reads, other than by a search."""
        return [each for each in self.query.sources.values() if type(each) is table_sources.Scan] if self.query else []

    @property
    def branch(self) -> str | None:
        return self.target.branch if isinstance(self.target, OpenTable) else None


def check_count(count: int, fields: list[pa.Field]) -> None:
    if count != len(fields):
        names = ", ".join(field.name for field in fields)
        raise SchemaMismatch(f"Each row has {count} values, for the {len(fields)} columns {names}.")


def new_column(field: pa.Field) -> pa.Field:
    if sql_blobs.form_of(field) == sql_blobs.BYTES:
        return blob_column(field.name, [])[0]
    if pa.types.is_null(field.type):
        raise InvalidInput(f"The column {field.name!r} has no type. Write CAST(NULL AS type).")
    return pa.field(field.name, field.type)


def _cells(values: pa.Array, field: pa.Field) -> pa.Array:
    values = table_sources.cast(values, field)
    if not field.nullable and values.null_count:
        raise InvalidInput(f"The column {field.name!r} cannot be null.")
    if not is_blob(field):
        return values
    uris = pa.nulls(len(values), pa.string())
    return pa.StructArray.from_arrays([values, uris], fields=list(field.type), mask=values.is_null())


def run(context: Context, copy: Copy) -> Rows:
    """Copy the rows, here or in a job. A retried request takes the same path as its first attempt."""
    if job := jobs.queued_before(context.caller):
        context.begin_commit()
        return context.queued(job.id, is_copy=True)
    rows = copy.rows()
    is_large = any(copies.is_worth_a_job(scan.table) for scan in copy.scans) and not idempotency.is_recorded(
        context.caller
    )
    if is_large and not presence.absent([states.WORKER]) and (queued := _queue(context, copy)):
        return queued
    written = write(copy.target, rows, copy.flows(rows.schema), context.begin_commit)
    return context.wrote(copy.target.ref, copy.branch, written)


def _queue(context: Context, copy: Copy) -> Rows | None:
    kind = "insert" if isinstance(copy.target, OpenTable) else "create_table"
    options = options_of(context.request, context.report.operation, copy.branch)
    try:
        job = jobs.prepare(context.caller, kind, copy.target.ref, options, is_vouched=True)
    except TooLarge:  # the statement and its parameters do not fit into a job's options
        return None
    context.begin_commit()
    return context.queued(jobs.enqueue(job, by=context.caller).id, is_copy=True)


def options_of(request: Request, operation: str, branch: str | None) -> Options:
    options: Options = {"sql": request.sql, "operation": operation, "namespace": list(request.namespace.parts)}
    if request.parameters:
        options["parameters"] = {name: pack(values) for name, values in request.parameters.items()}
    return options | ({"branch": branch} if branch else {})


def write(target: copies.Target, given: Rows, flows: carrying.Flows, begin_commit: Callable[[], None]) -> Written:
    """Write the rows from this process, with no partitions."""
    with given.stored() as (rows, count):
        begin_commit()
        if isinstance(target, OpenTable):
            carrying.carry(target.id, flows if count else [])
            return row_writes.insert(target, rows)
        caller, ref, stable = target.caller, target.ref, target.stable_row_ids
        created = lifecycle.create_table(
            caller, ref, rows, target.mode, stable_row_ids=stable, declared=target.declared, flows=flows
        )
    was_kept = target.mode is CreateMode.EXIST_OK and not created.is_new
    return Written(created.version, inserted=0 if was_kept else count)
