"""Jobs, as LanceDB follows them."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from typing import Any, NoReturn

import pyarrow as pa
from django.http.response import HttpResponseBase

from lancegate.core.arrow import ipc
from lancegate.core.errors import Conflict, Unsupported
from lancegate.core.names import DEFAULT_CATALOG, TableRef
from lancegate.core.paging import all_items, take_page
from lancegate.door.reads import search
from lancegate.entrances.protocol import ids
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.job_results import STATES, client_result
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.replies import arrow_reply
from lancegate.entrances.protocol.routing import Route
from lancegate.records.catalog import registry
from lancegate.services.automation import jobs
from lancegate.services.automation.jobs import JobView

_EVENTS = pa.schema([("job_id", pa.string()), ("timestamp", pa.timestamp("ms", "UTC")), ("message", pa.string())])
_PAGE = 100
_LARGEST_PAGE = 1000


def _job_id(call: Call) -> str:
    return call.body.required_text("job_id")


def _millis(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


def describe_job(call: Call) -> dict[str, Any]:
    job = jobs.get(call.caller, _job_id(call))
    reply = {
        "job_id": str(job.id),
        "job_type": job.kind,
        "job_state": STATES[job.state][1],
        "creation_ms": _millis(job.created_at),
        "spec": job.options or {},
    }
    if job.state == "succeeded":
        reply["result"] = client_result(job)
    if job.state == "failed":
        message = job.error or "Only its requester and unrestricted maintainers may see why it failed."
        reply["failure"] = {"phase": job.stage, "message": message, "retryable": job.may_retry}
    return reply


def list_jobs(call: Call) -> dict[str, Any]:
    body = call.body
    catalog = body.text("database") or next(iter(call.database), None)
    state, kinds = body.text("state"), body.texts("job_types") or list(filter(None, [body.text("job_type")]))
    since, before = body.integer("created_at_gte_millis") or 0, body.integer("created_at_lt_millis")
    recent = takewhile(lambda job: _millis(job.created_at) >= since, _newest_first(call, catalog))
    wanted = (
        job
        for job in recent
        if catalog in (None, job.table.catalog)
        and state in (None, STATES[job.state][0])
        and (not kinds or job.kind in kinds)
        and (before is None or _millis(job.created_at) < before)
    )
    page = take_page(wanted, min(body.integer("limit") or _PAGE, _LARGEST_PAGE), lambda job: job.number)
    entries = [
        {
            "job_id": str(job.id),
            "table": _table_id(job.table),
            "job_type": job.kind,
            "state": STATES[job.state][0],
            "created_at_millis": _millis(job.created_at),
        }
        for job in page.items
    ]
    return {"jobs": entries} | ({"page_token": page.next_after} if page.next_after else {})


def _table_id(ref: TableRef) -> str:
    return ref.name if registry.is_default(ref.namespace) else ids.DELIMITER.join(ref.parts[1:])


def _newest_first(call: Call, catalog: str | None) -> Iterator[JobView]:
    table = None
    if named := call.body.inner("table_ref"):
        table_id = named.required("table_id", named.inner("table_id"))
        parts = [*(table_id.texts("namespace_path") or []), table_id.required_text("table_name")]
        table = ids.table_named(call.database or [named.text("db_name") or catalog or DEFAULT_CATALOG], parts)
    start = call.body.text("page_token") or ""
    yield from all_items(lambda after: jobs.list_jobs(call.caller, table=table, after=after, limit=_PAGE + 1), start)


def cancel_job(call: Call) -> dict[str, str]:
    with suppress(Conflict):  # to the client, canceling a job that has ended is a success that does nothing
        jobs.cancel(call.caller, _job_id(call))
    return {"job_id": _job_id(call)}


@replayed
def retry_job(call: Call) -> dict[str, str]:
    return {"job_id": str(jobs.retry(call.caller, _job_id(call)).id)}


def pause_job(call: Call) -> NoReturn:
    jobs.get(call.caller, _job_id(call))
    raise Unsupported("A job cannot be paused. Cancel it, and retry it later.")


def resume_job(call: Call) -> dict[str, Any]:
    return {"job_id": str(jobs.get(call.caller, _job_id(call)).id), "resumed": False}


def job_events(call: Call) -> HttpResponseBase:
    """The lines of the job's log."""
    lines = jobs.read_log(call.caller, _job_id(call)).values_list("time", "text")
    rows = [{"job_id": _job_id(call), "timestamp": time, "message": text} for time, text in lines]
    events = pa.Table.from_pylist(rows, _EVENTS)
    if where := call.body.text("filter"):
        events = search.filter_rows(events, where)
    return arrow_reply(call, events.slice(0, call.body.integer("limit")).to_reader(), media_type=ipc.STREAM)


routes = [
    Route("POST", "/v1/jobs/describe", describe_job),
    Route("POST", "/v1/jobs/list", list_jobs),
    Route("POST", "/v1/jobs/cancel", cancel_job),
    Route("POST", "/v1/jobs/retry", retry_job),
    Route("POST", "/v1/jobs/pause", pause_job),
    Route("POST", "/v1/jobs/resume", resume_job),
    Route("POST", "/v1/jobs/query_events", job_events),
]
