"""What INSERT and CREATE TABLE have in common: a query's rows go into a table, here or, if they are many, in a job."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from lancegate.core.arrow.packing import pack
from lancegate.core.errors import TooLarge
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import lifecycle
from lancegate.door.catalogs.lifecycle import CreateMode
from lancegate.door.people import carrying
from lancegate.door.sql import table_sources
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
    conform: Callable[[Rows], Rows]  # gives the query's rows the target's columns

    def rows(self) -> Rows:
        """Plan the query and return its rows, which are read lazily. Call it only once."""
        return self.conform(self.query.rows(for_copying=True) if self.query else Rows(pa.schema([]), []))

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
    sizes: list[int] = []

    def counted() -> Iterator[pa.RecordBatch]:
        for batch in given.batches:
            sizes.append(len(batch))
            yield batch

    with Rows(given.schema, counted()).stored() as rows:
        begin_commit()
        if isinstance(target, OpenTable):
            carrying.carry(target.id, flows if any(sizes) else [])
            return row_writes.insert(target, rows)
        created = lifecycle.create_table(
            target.caller, target.ref, rows, mode=target.mode, stable_row_ids=target.stable_row_ids, flows=flows
        )
    was_kept = target.mode is CreateMode.EXIST_OK and not created.is_new
    return Written(created.version, inserted=0 if was_kept else sum(sizes))
