"""Runs INSERT … SELECT and CREATE TABLE AS in a job: in partitions if the query works row by row, else in one piece."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psutil
import pyarrow as pa
from django.conf import settings

from lancegate.core.arrow.packing import unpack
from lancegate.core.errors import InvalidInput, LancegateError, TableNotFound, TooLarge
from lancegate.core.names import NamespaceRef
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation import job_targets
from lancegate.door.automation.work import Output, not_split
from lancegate.door.transfers import copies
from lancegate.door.writes.committing import Written
from lancegate.services.automation.job_runs import JobRequest, JobRun, PartitionRun
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.messages import Request
from lancegate.services.sql.pool import CHECK_SECONDS
from lancegate.services.sql.script import Cursor, Script
from lancegate.services.sql.statements import copying, defining, inserting
from lancegate.services.sql.statements.copying import Copy
from lancegate.services.sql.worker import RECURSION_LIMIT


def run(job: JobRun) -> dict[str, Any]:
    """Run the copy. The job's result is the status row that the statement would return."""
    job.progress("planning", 0.01)
    context = _context(job)
    with guarded(job.abort, settings.SQL_SECONDS):
        copy = _read(job, context)
        rows = copy.rows()
        reason = _why_not_piecewise(_read(job, context))
    reason = reason or copies.obstacle(copy.scans[0].table, copy.target, rows.schema)
    if reason:
        not_split(job, reason)
        written = _write_in_one_piece(job, copy, rows)
    else:
        written = copies.copy(copy.scans[0].table, copy.target, rows.schema, copy.flows(rows.schema), job)
    status = context.wrote(copy.target.ref, copy.branch, written)
    return dict(pa.Table.from_batches(status.batches).to_pylist()[0])


def run_partition(partition: PartitionRun) -> Output:
    context = _context(partition)
    context.pinned = copies.reopen_source(partition.caller, partition.plan)
    with guarded(partition.abort, None):
        copy = _read(partition, context)
        rows = copy.rows()
        (scan,) = copy.scans
        scan.keep_to(partition.input, partition.progress)
        return copies.write_partition(copy.target, partition.plan, rows.schema, rows.batches)


def _context(job: JobRequest) -> Context:
    sys.setrecursionlimit(RECURSION_LIMIT)
    catalog, *path = job.options["namespace"]
    parameters = {name: unpack(text) for name, text in job.options.get("parameters", {}).items()}
    request = Request(job.caller, job.options["sql"], parameters, namespace=NamespaceRef(catalog, tuple(path)))
    context = Context(request, begin_commit=lambda: None)
    context.report.operation = job.options["operation"]
    context.staging_branch = job.options.get("branch")
    return context


def _read(job: JobRequest, context: Context) -> Copy:
    cursor, operation = Cursor(Script(context.request.sql)), context.report.operation
    cursor.expect(*operation.split())
    copy = (inserting.read_insert if operation == "INSERT" else defining.read_create_table)(context, cursor)
    if isinstance(copy.target, OpenTable) and copy.target.id != job.table_id:
        raise TableNotFound(f"The table {copy.target.ref} was dropped or renamed meanwhile.")
    return copy


def _why_not_piecewise(copy: Copy) -> str | None:
    assert copy.query is not None
    planned = copy.query.plan(for_copying=True)
    if len(copy.scans) != len(copy.query.sources):
        return "it has a search."
    return planned.why_not_piecewise()


def _write_in_one_piece(job: JobRun, copy: Copy, rows: Rows) -> Written:
    """Write the rows with no partitions, under the same limits as any other statement."""

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in rows.batches:
            job.progress("reading", 0.1)
            yield batch

    with ExitStack() as until_the_commit:
        until_the_commit.enter_context(guarded(job.abort, settings.SQL_SECONDS))

        def begin_commit() -> None:
            until_the_commit.close()
            job.progress("writing", 0.5)
            # For an existing table, taking its write lock records the phase.
            if job_targets.find(copy.target.ref) is None:
                job.about_to_commit()

        return copying.write(copy.target, Rows(rows.schema, batches()), copy.flows(rows.schema), begin_commit)


@contextmanager
def guarded(abort: Callable[[LancegateError], None], seconds: float | None) -> Iterator[None]:
    """Watch the block's time and memory from outside.

    DataFusion cannot be interrupted, and its own limit leaves out what a function allocates.
    """
    usage, memory, done = psutil.Process(), settings.SQL_MEMORY_BYTES, threading.Event()
    started, ceiling = time.monotonic(), usage.memory_info().rss + memory

    def watch() -> None:
        while not done.wait(CHECK_SECONDS):
            if usage.memory_info().rss > ceiling:
                abort(TooLarge(f"The query needs over {memory} bytes of memory (LANCEGATE_SQL_MEMORY_BYTES)."))
            if seconds is not None and time.monotonic() - started > seconds:
                abort(
                    InvalidInput(f"The statement passed its time limit of {seconds:g} seconds (LANCEGATE_SQL_SECONDS).")
                )

    guard = threading.Thread(target=watch, name="guard", daemon=True)
    guard.start()
    try:
        yield
    finally:
        done.set()
        guard.join()
