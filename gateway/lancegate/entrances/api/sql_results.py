"""Runs a statement for an API request, and answers with its rows as Arrow, JSON or a file."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
from django.conf import settings
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.response import Response

from lancegate.core.arrow.cells import json_rows
from lancegate.core.arrow.columns import type_name
from lancegate.core.errors import TooLarge
from lancegate.core.media_types import ARROW_STREAM
from lancegate.entrances.api.downloads import download
from lancegate.entrances.api.parsing import Body, Shown, Values
from lancegate.entrances.api.views import View
from lancegate.services.sql import messages, running
from lancegate.services.transfers import exports

MAX_JSON_SOURCE_BYTES = 64 * 2**20


class ResultOptions(Body):
    query_id = serializers.CharField(
        required=False, max_length=running.MAX_ID_LENGTH, help_text="An id of your own making, by which to cancel it."
    )
    max_rows = serializers.IntegerField(required=False, min_value=0, max_value=2**62)
    format = serializers.ChoiceField(exports.FORMATS, required=False, help_text="Answer with a file of this format.")


class ResultColumn(Shown):
    name = serializers.CharField()
    type = serializers.CharField()


class ResultShown(Shown):
    columns = ResultColumn(many=True)
    results = serializers.ListField(child=serializers.DictField())
    truncated = serializers.BooleanField(help_text="Whether `max_rows` left rows out.")


RESPONSES = {
    (200, "application/json"): ResultShown,
    **{(200, media_type): OpenApiTypes.BINARY for media_type in (ARROW_STREAM, *exports.MEDIA_TYPES.values())},
}


def answer(view: View, statement: messages.Request, options: Values) -> HttpResponseBase:
    request, has_left = view.request, running.hang_up_check(view.request.META)
    as_json = "format" not in options and ARROW_STREAM not in request.headers.get("accept", "")
    max_rows = options.get("max_rows")
    is_capped = as_json and (max_rows is None or max_rows > settings.SQL_JSON_ROWS)
    result = running.run(
        replace(statement, max_rows=settings.SQL_JSON_ROWS if is_capped else max_rows),
        query_id=options.get("query_id"),
        has_left=has_left,
        wait=lambda _: options.get("wait", True),
    )
    # If the client hung up, its job was not awaited, so this reply is not stored. A retry finds the job and waits.
    view.has_written = result.report.has_written and not (result.report.job_id and has_left())
    if "format" in options:
        return download(exports.export_rows(result.reader(), options["format"], "query"))
    if not as_json:
        return _as_arrow(result)
    if (is_capped and result.report.is_cut_short) or result.size > MAX_JSON_SOURCE_BYTES:
        result.file.close()
        raise TooLarge(
            f"A JSON result holds at most {settings.SQL_JSON_ROWS} rows (LANCEGATE_SQL_JSON_ROWS) and "
            f"{MAX_JSON_SOURCE_BYTES} bytes. Add a LIMIT, or accept {ARROW_STREAM}."
        )
    return Response(_as_json(result.table(), result.report))


def _as_arrow(result: running.Result) -> HttpResponseBase:
    report, size = result.report, result.size
    headers = {"Content-Length": str(size), "X-Truncated": str(report.is_cut_short).lower()}
    if report.job_id is not None:
        headers["X-Job-Id"] = str(report.job_id)
    if size <= running.CHUNK_BYTES:
        return HttpResponse(b"".join(result.chunks()), ARROW_STREAM, headers=headers)
    return StreamingHttpResponse(result.chunks(), ARROW_STREAM, headers=headers)


def _as_json(table: pa.Table, report: messages.Report) -> dict[str, Any]:
    table = table.rename_columns(exports.distinct_names(table.column_names))
    columns = [{"name": field.name, "type": type_name(field)} for field in table.schema]
    return {"columns": columns, "results": json_rows(table), "truncated": report.is_cut_short}
