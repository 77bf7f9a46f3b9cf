"""Downloads what the Data page shows: its version, filter, columns and order, but every page of it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest
from django.shortcuts import redirect
from django.urls import reverse

from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.names import TableRef
from lancegate.entrances.api.downloads import download
from lancegate.records.audit import log
from lancegate.services.transfers import exports
from lancegate_console.pages import address_with, page, valid_query
from lancegate_console.table_pages import asked_at


class ExportForm(forms.Form):
    format = forms.ChoiceField(choices=[(name, name) for name in exports.FORMATS], required=False)
    filter = forms.CharField(required=False, empty_value=None)
    sort = forms.CharField(required=False, strip=False)
    descending = forms.BooleanField(required=False)


@page("tables/<name>/export", "table-export")
def export(request: HttpRequest, caller: Caller, name: str) -> Any:
    asked = valid_query(ExportForm(request.GET))
    try:
        exported = exports.export_table(
            caller,
            TableRef.parse(name),
            asked_at(request),
            asked["format"] or "csv",
            columns=request.GET.getlist("column"),
            where=asked["filter"],
            sort=asked["sort"],
            descending=asked["descending"],
        )
    except InvalidInput as error:
        log.fail(error)
        messages.error(request, f"Nothing was exported. {error.message}")
        return redirect(address_with(request, reverse("table-data", args=[name]), format=None))
    return download(exported)
