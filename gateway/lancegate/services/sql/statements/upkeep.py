"""Indexes and maintenance. Each statement queues a job, and the entrance waits for it."""

import json
import time
from contextlib import suppress
from typing import Any

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.arrow.column_paths import join_path
from lancegate.core.errors import IndexNotFound, InvalidInput
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access.tables import open_table
from lancegate.door.upkeep import indexes
from lancegate.door.upkeep import vacuum as vacuum_door
from lancegate.services.automation import jobs
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor
from lancegate.services.upkeep.job_kinds import retention_of

DAY_SECONDS = 86_400


def queue(context: Context, cursor: Cursor, kind: str, ref: TableRef, options: dict[str, Any]) -> Rows:
    context.begin_unstaged_commit(cursor)
    return context.queued(jobs.submit(context.caller, kind, ref, options).id)


def create_index(context: Context, cursor: Cursor) -> Rows:
    options: dict[str, Any] = {"replace": "REPLACE" in context.report.operation}
    if cursor.accept("IF", "NOT", "EXISTS"):
        options["exist_ok"] = True
    if not cursor.sees("ON"):
        options["name"] = cursor.name("the index's name")
    cursor.expect("ON")
    ref = context.read_table(cursor)
    if cursor.accept("USING"):
        options["type"] = cursor.name("a type of index")
    cursor.expect("(")
    options["column"] = join_path(cursor.dotted_name("a column's name"))
    cursor.expect(")")
    if cursor.accept("USING"):
        options["type"] = cursor.name("a type of index")
    return queue(context, cursor, "index", ref, options | context.read_options(cursor))


def drop_index(context: Context, cursor: Cursor) -> Rows:
    missing_ok = cursor.accept("IF", "EXISTS")
    name = cursor.name("the index's name")
    cursor.expect("ON")
    ref = context.read_table(cursor)
    cursor.end()
    context.refuse_while_staging()
    table = indexes.open_to_drop(context.caller, ref, LATEST, name)
    context.begin_commit()
    with suppress(*[IndexNotFound] * missing_ok):
        return context.status(ref, version=indexes.drop_index(table, name))
    return context.status(ref, version=table.version)


def optimize(context: Context, cursor: Cursor) -> Rows:
    cursor.accept("TABLE")
    ref = context.read_table(cursor)
    if cursor.accept("REWRITE", "DATA"):
        context.report.operation += " REWRITE DATA"
    return queue(context, cursor, "optimize", ref, context.read_options(cursor))


def _read_vacuum(context: Context, cursor: Cursor) -> tuple[TableRef, dict[str, Any]]:
    cursor.accept("TABLE")
    ref, options = context.read_table(cursor), context.read_options(cursor)
    if "min_age_seconds" in options:  # the option that LanceDB's client sends
        if "older_than_days" in options:
            raise InvalidInput("Give min_age_seconds or older_than_days, not both.")
        try:
            options["older_than_days"] = float(options.pop("min_age_seconds")) / DAY_SECONDS
        except (TypeError, ValueError, OverflowError):
            raise InvalidInput("min_age_seconds must be a number.") from None
    return ref, options


def vacuum(context: Context, cursor: Cursor) -> Rows:
    return queue(context, cursor, "vacuum", *_read_vacuum(context, cursor))


def vacuum_plan(context: Context, cursor: Cursor) -> str:
    """What the VACUUM would remove, as the JSON that LanceDB's ``explain_cleanup`` reads."""
    ref, given = _read_vacuum(context, cursor)
    cursor.end()
    options = jobs.prepare(context.caller, "vacuum", ref, given).options
    at, retention = At(branch=options.get("branch")), retention_of(options)
    table = open_table(context.caller, ref, Action.MAINTAIN, at, unrestricted=True, detail="explain vacuum")
    found, seconds = vacuum_door.explain(table, retention), round(retention.older_than_days * DAY_SECONDS)
    plan = {
        "format_version": 1,
        "source_version": table.version,
        "min_age_seconds": seconds,
        "cutoff_millis": round((time.time() - seconds) * 1000),
        "versions_to_remove": found["versions_removed"],
        "bytes_to_remove": found["bytes_removed"],
    }
    return json.dumps(plan)


def checkpoint(context: Context, cursor: Cursor) -> Rows:
    cursor.accept("TABLE")
    return queue(context, cursor, "checkpoint", context.read_table(cursor), {})


def prewarm(context: Context, cursor: Cursor) -> Rows:
    """The statement that LanceDB's ``prewarm_data`` sends. ``concurrency`` is ignored, as Lance chooses its own."""
    options = context.read_options(cursor)
    options.pop("concurrency", None)
    cursor.expect("AS", "SELECT")
    if not cursor.accept("*"):
        options["columns"] = [path[0] for path in cursor.separated(cursor.dotted_name)]
    cursor.expect("FROM")
    ref = context.read_table(cursor)
    if cursor.accept("WHERE"):
        options["filter"] = context.lance_text(cursor.rest("a condition"), cursor.script)
    cursor.end()
    context.begin_commit()
    job = jobs.submit(context.caller, "prewarm", ref, options)
    context.report.job_id = job.id
    schema = pa.schema([("job_id", pa.string()), ("table_version", pa.uint64())])
    return Rows.of(schema, [(str(job.id), (job.options or {})["version"])])
