"""The SQL editor."""

from itertools import islice
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.shortcuts import render

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import LancegateError
from lancegate.core.names import TableRef
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import listings
from lancegate.entrances.api.downloads import download
from lancegate.records.audit import log
from lancegate.records.sql.models import Staging
from lancegate.services.automation import jobs
from lancegate.services.sql import expecting, parameters, running
from lancegate.services.sql.messages import Mode, Request
from lancegate.services.transfers import exports
from lancegate_console.fields import Json
from lancegate_console.navigation import Link
from lancegate_console.pages import page, post, valid_query
from lancegate_console.screens.sql import sql_results

SESSION = "console"  # one for each user, so that every tab shows and follows the same staging branch
MAX_COMPLETED_TABLES = 2000


class StatementForm(forms.Form):
    sql = forms.CharField(strip=False)
    parameters = Json(required=False)
    query_id = forms.CharField(required=False, empty_value=None, max_length=running.MAX_ID_LENGTH)
    expected_branch = forms.CharField(required=False, empty_value=None)


def _statement(caller: Caller, asked: dict[str, Any], mode: Mode) -> Request:
    sql = asked["sql"].replace("\r\n", "\n")  # browsers post line breaks as CRLF
    caller = expecting.writes_to(caller, asked["expected_branch"])
    return Request(caller, sql, parameters.from_json(asked["parameters"] or []), SESSION, mode=mode)


@page("sql", "sql")
def editor(request: HttpRequest, caller: Caller) -> HttpResponse:
    return _editor(request, caller, request.GET.get("sql", ""), request.GET.get("parameters", ""))


def _editor(
    request: HttpRequest, caller: Caller, sql: str, values: str, error: LancegateError | None = None
) -> HttpResponse:
    tables = [str(each.ref) for each in islice(listings.usable_tables(caller, None), MAX_COMPLETED_TABLES)]
    context = {
        "title": "SQL",
        "section": "SQL",
        "sql": sql,
        "parameters": values,
        "problem": error and error.message,
        "tables": tables,
        "formats": {"csv": "CSV", "parquet": "Parquet", "jsonl": "JSON Lines"},
        "branch": Staging.branch_of(caller.user, SESSION),
    }
    return render(request, "sql/editor.html", context, status=error.status if error else 200)


@post("sql/run", "sql-run", post_reads=True)
def run(request: HttpRequest, caller: Caller) -> HttpResponse:
    context: dict[str, Any] = {}
    try:
        asked = valid_query(StatementForm(request.POST))
        context["result"] = result = sql_results.run(request, _statement(caller, asked, Mode.RUN), asked["query_id"])
        if result.report.job_id is not None:
            context["job"] = jobs.get(caller, result.report.job_id)
    except LancegateError as error:
        context["problem"] = error.message
    return render(request, "sql/outcome.html", context | {"branch": Staging.branch_of(caller.user, SESSION)})


@post("sql/export", "sql-export", post_reads=True)
def export(request: HttpRequest, caller: Caller) -> HttpResponseBase:
    sent = request.POST
    try:
        statement = _statement(caller, valid_query(StatementForm(sent)), Mode.QUERY)
        result = running.run(statement, has_left=running.hang_up_check(request.META))
        return download(exports.export_rows(result.reader(), sent.get("format", ""), "query"))
    except LancegateError as error:
        log.fail(error)
        return _editor(
            request, caller, sent.get("whole_text") or sent.get("sql", ""), sent.get("parameters", ""), error
        )


@page("sql/columns", "sql-columns")
def columns(request: HttpRequest, caller: Caller) -> HttpResponse:
    """A table's column names, for the editor's autocompletion."""
    table = open_table(caller, TableRef.parse(request.GET.get("table", "")), Action.SELECT, detail="describe")
    return JsonResponse({"columns": table.schema.names})


sections = [Link("SQL", "sql", "square-terminal", 30)]
