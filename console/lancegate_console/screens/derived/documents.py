"""Importing a folder of documents, to search them by meaning."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from lancegate.core.caller import Caller
from lancegate.core.documents import chunks_of
from lancegate.core.errors import NotFound
from lancegate.core.names import TableRef
from lancegate.services.automation import jobs
from lancegate.services.derived import sync_jobs
from lancegate_console.pages import attempt, page, submitted


class DocumentsForm(forms.Form):
    upload = forms.CharField(widget=forms.HiddenInput)
    table = forms.CharField()
    model = forms.CharField(required=False)


@page("import/documents", "documents")
def choose(request: HttpRequest, caller: Caller) -> HttpResponse:
    def submit(given: dict[str, Any]) -> HttpResponse:
        options = {name: given[name] for name in ("upload", "model") if given[name]}
        return redirect(
            "documents-job", jobs.submit(caller, sync_jobs.KIND, TableRef.parse(given["table"]), options).id
        )

    form = DocumentsForm(submitted(request), initial={"table": request.GET.get("table", "")})
    context = {"form": form, "within": request.GET.get("in", ""), "models": sync_jobs.model_names(caller)}
    return attempt(form, submit, is_draft=True) or render(request, "derived/documents.html", context)


@page("import/documents/<job_id>", "documents-job")
def follow(request: HttpRequest, caller: Caller, job_id: str) -> HttpResponse:
    job = jobs.get(caller, job_id)
    if job.kind != sync_jobs.KIND:
        raise NotFound("That job is not an import of documents.")
    context = {"job": job, "chunks": chunks_of(job.table)}
    return render(request, "derived/documents_job.html", context)
