"""Backfills, and what LanceDB asks of a computed column: how fresh it is, and which rows failed."""

import hashlib
from typing import Any, NoReturn

from lancegate.core import computed
from lancegate.core.arrow.column_paths import split_path
from lancegate.core.errors import TableUnreadable, Unsupported
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import freshness
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.job_results import STATES
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.routing import Route, table_route
from lancegate.services.automation import jobs
from lancegate.services.automation.jobs import JobView
from lancegate.services.derived.backfills import BACKFILL, WAY_IN
from lancegate.services.derived.computed_columns import NO_FUNCTIONS

Reply = dict[str, Any]


@replayed
def backfill_column(call: Call) -> Reply:
    """Queue a backfill job. LanceDB's options for sizing a cluster's work are ignored."""
    if call.body.text("function_version"):
        raise Unsupported("This server has no function versions. Use ALTER COLUMN … SET EXPRESSION.")
    column = call.body.required_text("column")
    given = {
        "column": ".".join(split_path(column, ())) if "`" in column else column,
        "where": call.body.text("where"),
        "branch": call.branch,
    }
    options = {name: value for name, value in given.items() if value}
    return {"job_id": str(jobs.submit(call.caller, BACKFILL, call.table, options).id)}


def _revision(expression: str) -> str:
    return hashlib.sha256(expression.encode()).hexdigest()[:16]


def _job(job: JobView | None) -> Reply | None:
    if job is None:
        return None
    ended = job.finished_at and round(job.finished_at.timestamp() * 1000)
    return {
        "job_id": str(job.id),
        "state": STATES[job.state][1],
        "automatic": job.origin == WAY_IN,
        "completed_at_millis": ended,
    }


def _status(table: OpenTable, name: str, runs: list[JobView]) -> Reply:
    status = freshness.status(table, name)
    if status.problem:
        raise TableUnreadable(status.problem)
    runs = [job for job in runs if (job.options or {}).get("column", name) == name]
    active, revision = next((str(job.id) for job in runs if job.is_active), None), _revision(status.expression)
    function = {"name": status.expression, "namespace_path": [], "object_id": revision, "location": ""}
    return {
        "column": name,
        "binding_id": revision,
        "function": function | {"version": "1", "manifest_digest": revision},
        "table_version": table.version,
        "rows": status.rows,
        "fresh": status.fresh,
        "stale": status.stale,
        "never_computed": status.missing,
        "failed": status.failed,
        "last_refresh_job": _job(next(iter(runs), None)),
        "last_failure_job": _job(next((job for job in runs if job.state == "failed"), None)),
        "auto_refresh": {
            "enabled": True,
            "active_job_id": active,
            "state": "running" if active else "ready" if status.behind else "up_to_date",
            "failure_streak": next((count for count, job in enumerate(runs) if job.state != "failed"), len(runs)),
        },
    }


def _columns(table: OpenTable, column: str | None) -> list[str]:
    return freshness.visible_columns(table) if column is None else [column]


def column_statuses(call: Call) -> list[Reply]:
    table = call.open_to_read("computed columns")
    runs = jobs.list_jobs(call.caller, table=table.ref, kind=BACKFILL, limit=20).items
    return [_status(table, name, runs) for name in _columns(table, call.query.text("column"))]


def errors(call: Call) -> Reply:
    """The rows whose computed value currently fails. Failures that have since been fixed are not listed."""
    table, job_id = call.open_to_read("failed rows"), call.body.text("job_id")
    limit, records = call.body.integer("limit", 1, 100_000) or 10_000, []
    for name in _columns(table, call.body.text("column")):
        for failure in freshness.failures(table, name, limit + 1, job_id=job_id):
            expression = computed.declared(table.schema)[name].expression
            records.append(
                {
                    "job_id": str(failure.job_id or ""),
                    "fragment_id": failure.fragment_and_offset[0],
                    "row_offset": failure.fragment_and_offset[1],
                    "row_id": failure.row_id,
                    "row_address": failure.address,
                    "column": name,
                    "function": expression,
                    "function_version": "1",
                    "table_version": table.version,
                    "error_type": "InvalidInput",
                    "error_message": failure.reason,
                    "created_at_millis": round(failure.failed_at.timestamp() * 1000),
                }
            )
    return {"records": records[:limit], "fragments": [], "truncated": len(records) > limit, "workflow_version": 1}


def create_function(call: Call) -> NoReturn:
    raise Unsupported(NO_FUNCTIONS)


routes = [
    Route("POST", "/v1/functions/create", create_function),
    table_route("backfill_column", backfill_column),
    table_route("errors", errors),
    Route("GET", "/v1/table/{id}/function_columns/status", column_statuses),
]
