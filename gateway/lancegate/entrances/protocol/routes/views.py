"""The Namespace spec's materialized views. LanceDB's client uses SQL for them instead."""

from typing import Any

from django.http import HttpResponse

from lancegate.core.errors import Unsupported
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.replies import json_reply
from lancegate.entrances.protocol.routing import Route
from lancegate.services.derived import view_jobs, view_requests


@replayed
def create_view(call: Call) -> HttpResponse:
    """``source_query`` is SQL, and decides the view's columns."""
    body = call.body
    if body.choice("kind", "query", "udtf", "chunker") != "query" or body.inner("udtf_spec"):
        raise Unsupported("This server runs no Python functions. Give the kind query, whose SQL may call chunks().")
    job_id = view_requests.create(
        call.caller,
        call.table,
        body.required_text("source_query"),
        materialized=True,
        options={"auto_refresh_enabled": body.flag("auto_refresh", False)},
        with_data=not body.flag("with_no_data", True),
    )
    reply: dict[str, Any] = {"version": 1, **({"job_id": str(job_id)} if job_id else {})}
    return json_reply(reply, status=201)


@replayed
def refresh_view(call: Call) -> HttpResponse:
    for name in ("src_version", "output_limit"):
        if call.body.integer(name) is not None:
            raise Unsupported(f"A refresh takes no {name}. Put VERSION AS OF or LIMIT in the view's query.")
    return json_reply({"job_id": str(view_jobs.submit(call.caller, call.table).id)}, status=202)


routes = [
    Route("POST", "/v1/materialized_view/{id}/create", create_view),
    Route("POST", "/v1/materialized_view/{id}/refresh", refresh_view),
]
