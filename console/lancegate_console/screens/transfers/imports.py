"""Import, in three steps with an address each: choose files, check the preview, follow the job."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.arrow.cells import json_values
from lancegate.core.arrow.type_names import IMPORT_TYPES
from lancegate.core.caller import Caller
from lancegate.core.errors import AlreadyExists, InvalidInput, NotFound
from lancegate.core.names import TableRef
from lancegate.services.automation import jobs
from lancegate.services.transfers import job_kinds, upload_store
from lancegate.services.transfers.imports.options import SKIP
from lancegate.services.transfers.imports.previews import Preview
from lancegate_console.pages import PAGE_SIZE, attempt, page
from lancegate_console.table_names import table_input

TYPE_PREFIX = "type."
SHOWN_CHARACTERS = 120
_SEPARATORS = {",": "Comma", ";": "Semicolon", "\t": "Tab", "|": "Bar", " ": "Space"}
_FORMATS = {"csv": "CSV", "tsv": "TSV", "jsonl": "JSON Lines", "parquet": "Parquet", "arrow": "Arrow"}


def _choice(choices: Mapping[str, str], unset: str = "Automatic", **options: Any) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[("", unset), *choices.items()], required=False, **options)


def _text(placeholder: str, **options: Any) -> forms.CharField:
    return forms.CharField(required=False, widget=forms.TextInput({"placeholder": placeholder}), **options)


class OptionsForm(forms.Form):
    upload = forms.CharField(widget=forms.HiddenInput)
    branch = forms.CharField(required=False, widget=forms.HiddenInput)
    table = forms.CharField(widget=table_input())
    format = _choice(_FORMATS | {"xlsx": "Excel", "files": "One row for each file"})
    sheet = _text("The only one")
    encoding = _text("utf-8")
    separator = _choice(_SEPARATORS)
    decimal_mark = _choice({".": "Point: 1,234.5", ",": "Comma: 1.234,5"})
    date_order = _choice({"dmy": "Day first: 31/01", "mdy": "Month first: 01/31"})
    header_line = forms.IntegerField(required=False, widget=forms.NumberInput({"placeholder": "Automatic"}))
    footer_rows = forms.IntegerField(required=False, widget=forms.NumberInput({"placeholder": "None"}))
    time_zone = _text("As written")
    null_values = _text("Such as - #REF!")
    quotes = _choice({"false": "Ordinary text"}, "Enclose values")
    trim = _choice({"false": "Keep"}, "Remove", label="Spaces around values")


def _options(values: Mapping[str, Any], data: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in values.items() if name != "table" and value not in (None, "")}
    if "null_values" in options:
        options["null_values"] = options["null_values"].split()
    typed = (name for name in data if name.startswith(TYPE_PREFIX) and data[name])
    return options | {"types": {name.removeprefix(TYPE_PREFIX): data[name] for name in typed}}


def _preview_url(table: object, options: Mapping[str, Any]) -> str:
    query = {name: "false" if value is False else value for name, value in options.items() if name != "types"}
    query = {name: value for name, value in query.items() if name in OptionsForm.base_fields and value is not True}
    if "null_values" in query:
        query["null_values"] = " ".join(query["null_values"])
    types = {TYPE_PREFIX + name: kind for name, kind in options.get("types", {}).items()}
    return f"{reverse('import-preview')}?{urlencode({'table': table, **query, **types})}"


@page("import", "import")
def choose(request: HttpRequest, caller: Caller) -> HttpResponse:
    context = {
        "table": request.GET.get("table", ""),
        "within": request.GET.get("in", ""),
        "branch": request.GET.get("branch"),
    }
    return render(request, "transfers/imports/choose.html", context)


@page("import/preview", "import-preview")
def preview(request: HttpRequest, caller: Caller) -> HttpResponse:
    data = request.POST if request.method == "POST" else request.GET
    # The browser's Back button leads here after an import has consumed the upload, so show that import's job.
    for job in jobs.list_jobs(caller, kind="import", user=caller.user, limit=PAGE_SIZE).items:
        if (job.options or {}).get("upload") == data.get("upload") and (job.is_active or job.state == "succeeded"):
            return render(request, "transfers/imports/job.html", {"job": job})
    try:
        files, form = upload_store.files_of(caller, data.get("upload")), OptionsForm(data)
    except NotFound as error:
        again = {"table": data.get("table", ""), "branch": data.get("branch"), "problem": error.message}
        return render(request, "transfers/imports/choose.html", again, status=error.status)

    def act(values: dict[str, Any]) -> HttpResponse:
        if "mode" not in data:
            return redirect(_preview_url(values["table"], _options(values, data)))
        options = _options(values, data) | {"mode": data["mode"]}
        return redirect("import-job", jobs.submit(caller, "import", TableRef.parse(values["table"]), options).id)

    if request.method == "POST" and (response := attempt(form, act)):
        return response
    context: dict[str, Any] = {"form": form, "files": files, "size": sum(file.size for file in files)}
    if form.is_valid():
        options = _options(form.cleaned_data, data)
        try:
            found, context["adds"] = job_kinds.preview(caller, TableRef.parse(form.cleaned_data["table"]), options)
            context |= _drawn(found, options["types"], context["adds"])
            if found.problem:
                raise found.problem
        except (InvalidInput, NotFound, AlreadyExists) as error:
            context["problem"] = error.message
            if field := form.fields.get("table" if error.field == "name" else error.field or ""):
                field.widget.attrs |= {"aria-invalid": "true", "aria-describedby": "problem"}
    return render(request, "transfers/imports/preview.html", context)


def _drawn(found: Preview, types: Mapping[str, str], adds: bool) -> dict[str, Any]:
    columns, cells = [], []
    count = 0 if found.rows is None else len(found.rows)
    for column in found.columns:
        chosen = types.get(column.source, "")
        offered = [SKIP] if adds or column.type == "blob" else [*IMPORT_TYPES, SKIP]
        choices = [*dict.fromkeys([*offered, chosen] if chosen else offered)]
        columns.append(vars(column) | {"chosen": chosen, "choices": choices})
        if found.rows is not None and column.name in found.rows.column_names:
            cells.append([_cell(value) for value in json_values(found.rows[column.name])])
        else:
            cells.append([{"special": "left out" if column.name is None else "bytes"}] * count)
    separator = _SEPARATORS.get(found.separator or "")
    return {"found": found, "columns": columns, "rows": list(zip(*cells, strict=True)), "separator": separator}


def _cell(value: object) -> dict[str, object]:
    if value is None or value == "":
        return {"special": "null" if value is None else "empty"}
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return {"text": text[:SHOWN_CHARACTERS]}


@page("import/jobs/<job_id>", "import-job")
def follow(request: HttpRequest, caller: Caller, job_id: str) -> HttpResponse:
    job = jobs.get(caller, job_id)
    if job.kind != "import":
        raise NotFound("That job is not an import.")
    back = _preview_url(job.table, job.options) if job.is_own and job.options else None
    return render(request, "transfers/imports/job.html", {"job": job, "back": back})
