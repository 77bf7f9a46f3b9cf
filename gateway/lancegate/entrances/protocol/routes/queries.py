"""Scans, searches, counts and plans."""

from django.http.response import HttpResponseBase

from lancegate.core.actions import Action
from lancegate.core.names import At
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import scanning, search
from lancegate.entrances.protocol.arguments import Arguments
from lancegate.entrances.protocol.budgets import within_budget
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.query_bodies import read_query
from lancegate.entrances.protocol.replies import arrow_reply, json_reply, version_headers
from lancegate.entrances.protocol.routing import table_route


def _open(call: Call, detail: str) -> OpenTable:
    table = call.open_to_read(detail)
    with_fresh_rows = call.body.flag("use_lsm", True) and call.body.flag("use_rte", True)
    return table if with_fresh_rows else table.without_fresh_rows()


def query(call: Call) -> HttpResponseBase:
    table = _open(call, "query")
    rows = search.run(table, read_query(call.body), deadline=call.deadline)
    return arrow_reply(call, rows, headers=version_headers(table))


def count_rows(call: Call) -> HttpResponseBase:
    table = _open(call, "count")
    return json_reply(scanning.count(table, call.body.text("predicate") or None), headers=version_headers(table))


def explain_plan(call: Call) -> str:
    return _plan(call, call.body.inner("query") or call.body, analyze=False)


def analyze_plan(call: Call) -> str:
    return _plan(call, call.body, analyze=True)


def _plan(call: Call, body: Arguments, *, analyze: bool) -> str:
    at = At(body.integer("version"), None, body.text("branch") or call.branch)
    table = open_table(call.caller, call.table, Action.SELECT, at, unrestricted=True, detail="query plan")
    return search.explain(table, read_query(body), analyze=analyze, verbose=call.body.flag("verbose"))


routes = [
    table_route("query", within_budget(query)),
    table_route("count_rows", within_budget(count_rows)),
    table_route("explain_plan", within_budget(explain_plan)),
    table_route("analyze_plan", within_budget(analyze_plan)),
]
