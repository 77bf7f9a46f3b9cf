"""An erasure: its dry run, the question that follows, and its receipt. The filter is never put into an address."""

import json
from datetime import datetime
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import NotFound
from lancegate.core.names import TableRef
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.erasure import reach
from lancegate.door.erasure.erasing import KIND
from lancegate.services.automation import jobs
from lancegate.services.erasure import job_kinds, receipts
from lancegate_console.pages import attempt, page, submitted
from lancegate_console.table_pages import bound, render_tab

RECEIPTS_SHOWN = 20


class FilterForm(forms.Form):
    filter = forms.CharField(
        label="Rows to erase",
        widget=forms.TextInput({"placeholder": "email = 'ada@example.org'", "autocomplete": "off", "class": "code"}),
    )


def _shown(receipt: receipts.Receipt) -> dict[str, Any]:
    return receipt | {"moment": datetime.fromisoformat(receipt["time"])}


def _followed(request: HttpRequest, table: OpenTable) -> jobs.JobView | None:
    if "job" not in request.GET:
        return None
    job = jobs.get(table.caller, request.GET["job"])
    if job.kind != KIND or job.table != table.ref:
        raise NotFound(f"That job is no erasure of {table.ref}.")
    return job


@page("tables/<name>/erase", "table-erase")
def erase(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def queue(**options: Any) -> HttpResponse:
        queued = jobs.submit(caller, KIND, table.ref, options)
        return redirect(f"{reverse('table-erase', args=[table.ref])}?job={queued.id}")

    ref = TableRef.parse(name)
    if not reach.may_erase(caller, ref):
        reach.open_to_erase(caller, ref)  # which refuses, and says why
    table = bound(open_table(caller, ref, Action.SELECT, detail="erasures"))
    job = _followed(request, table)
    if job and job.result and not job.result["dry_run"]:
        return redirect("erasure", job.result["id"])
    planned = job.result if job and job.result else None
    text = job_kinds.filter_of(job.options or {}, table.id) if job else None
    is_confirmed = "confirmed" in request.POST
    form = FilterForm(None if is_confirmed else submitted(request), initial={"filter": text})
    question = forms.Form(request.POST if is_confirmed else None)
    if planned and text and is_confirmed:
        response = attempt(question, lambda _: queue(filter=text, max_rows=planned["rows"]))
    else:
        response = attempt(form, lambda given: queue(filter=given["filter"], dry_run=True), is_draft=True)
    context: dict[str, Any] = {"form": form, "question": question, "job": job, "planned": planned, "filter": text}
    context["receipts"] = list(map(_shown, receipts.list_receipts(caller, table.ref, limit=RECEIPTS_SHOWN).items))
    return response or render_tab(request, table, "Maintenance", "erasure/erase.html", context)


@page("erasures/<uuid:id>", "erasure")
def receipt(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    found = receipts.get_receipt(caller, id)
    if "json" in request.GET:
        headers = {"Content-Disposition": f'attachment; filename="erasure-{id}.json"'}
        return HttpResponse(json.dumps(found, indent=2), "application/json", headers=headers)
    return render(request, "erasure/receipt.html", {"receipt": _shown(found), "section": "Catalog"})
