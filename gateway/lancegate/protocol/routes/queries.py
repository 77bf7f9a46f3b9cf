"""Scans, searches, counts and plans."""

from django.http.response import HttpResponseBase

from lancegate.door import reads
from lancegate.protocol.calls import Call
from lancegate.protocol.replies import arrow_reply
from lancegate.protocol.routing import table_route


def query(call: Call) -> HttpResponseBase:
    table, body = call.open_to_read("query"), call.body
    rows = reads.scan(
        table,
        columns=body.texts("columns"),
        where=body.text("filter"),
        offset=body.integer("offset") or 0,
        limit=min(body.required_integer("k"), 2**62),
        with_row_id=body.flag("with_row_id"),
    )
    return arrow_reply(call, rows, headers={"x-lancedb-version": str(table.version)})


def count_rows(call: Call) -> int:
    return reads.count(call.open_to_read("count"), call.body.text("predicate"))


routes = [table_route("query", query), table_route("count_rows", count_rows)]
