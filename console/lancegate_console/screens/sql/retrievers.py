"""Saved queries: listing, editing and trying them."""

import json
import re
import shlex
from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import parse_json
from lancegate.core.names import DEFAULT_CATALOG
from lancegate.door.catalogs import listings
from lancegate.records.sql.models import Retriever
from lancegate.services.sql import parameters, retrievers
from lancegate_console import fields, sending
from lancegate_console.pages import PAGE_SIZE, attempt, confirm, editing, form_page, page, route, submitted
from lancegate_console.screens.sql import sql_results

_DECLARATION = re.compile(r'([^\s:]+)\s*:\s*(\w+)\s*(?:=\s*("(?:[^"\\]|\\.)*"|.+?))?(?:\s+--\s+(.+))?')
_PARAMETER = re.compile(r"\$\{?([A-Za-z_]\w*)")


class RetrieverForm(forms.Form):
    name = forms.CharField()
    description = forms.CharField(required=False, max_length=2000)
    kind = forms.ChoiceField(choices=Retriever.Kind.choices)
    catalog = forms.ChoiceField(help_text="Where short table names are looked up.")
    sql = fields.Code(rows=7, label="Query", help_text="A SELECT, with ${name} for each parameter.")
    parameters = fields.Lines(
        required=False,
        help_text="One a line, such as “k: integer = 10 -- how many rows”. Agents read what follows the dashes. "
        f"The types are {', '.join(parameters.TYPES)}.",
    )

    def clean_parameters(self) -> list[dict[str, Any]]:
        declared = []
        for line in self.cleaned_data["parameters"]:
            if not (found := _DECLARATION.fullmatch(line)):
                raise forms.ValidationError(f"Write “name: type” or “name: type = default”, not “{line}”.")
            declared.append({"name": found[1], "type": found[2]} | ({"description": found[4]} if found[4] else {}))
            if found[3]:
                try:
                    declared[-1]["default"] = parse_json(found[3])
                except InvalidInput:
                    declared[-1]["default"] = found[3]
        return declared


def _declaration(each: dict[str, Any]) -> str:
    default = f" = {json.dumps(each['default'], ensure_ascii=False)}" if "default" in each else ""
    description = f" -- {' '.join(each['description'].split())}" if each.get("description") else ""
    return f"{each['name']}: {each['type']}{default}{description}"


def _draft(sql: str) -> dict[str, Any]:
    """Initial values for a new retriever's form, guessed from the text in the SQL editor."""
    kind = "hybrid" if "hybrid_search" in sql.lower() else "vector" if "vector_search" in sql.lower() else "text"
    names = dict.fromkeys(_PARAMETER.findall(sql))
    types = {name: "integer" if name == "k" else "vector" if "vec" in name else "string" for name in names}
    return {"sql": sql, "kind": kind, "catalog": DEFAULT_CATALOG, "parameters": list(map(": ".join, types.items()))}


@page("sql/retrievers", "retrievers")
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = retrievers.list_retrievers(caller, after=request.GET.get("after", ""), limit=PAGE_SIZE)
    return render(request, "sql/retrievers.html", {"title": "Retrievers", "section": "SQL", "page": found})


@route("sql/new-retriever", "retriever-new")
@page("sql/retrievers/<name>/edit", "retriever-edit")
def edit(request: HttpRequest, caller: Caller, name: str | None = None) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        saved = (retrievers.change if name else retrievers.create)(caller, **given)
        messages.success(request, f"Saved the retriever {saved}.")
        return redirect("retriever", saved.name)

    initial = _draft(request.POST.get("sql", ""))
    if name:
        retriever = sending.shows_row(retrievers.get(caller, name))
        initial = vars(retriever) | {"parameters": list(map(_declaration, retriever.parameters))}
    form = RetrieverForm(None if "draft" in request.POST else submitted(request), initial=initial)
    form.fields["parameters"].widget.attrs |= {"rows": 3, "class": "code"}
    form.fields["catalog"].choices = [(each.name, each.name) for each in listings.list_catalogs(caller)]  # type: ignore[attr-defined]
    back = reverse("retriever", args=[name]) if name else reverse("retrievers")
    context = editing(form, "retriever", name, section="SQL", back=back)
    return form_page(request, form, save, is_draft=not name, **context)


def _value_field(declared: dict[str, Any]) -> forms.Field:
    options: dict[str, Any] = {"label": declared["name"], "help_text": _declaration(declared)}
    if declared["type"] == "boolean":
        return fields.YesNo("The default" if "default" in declared else "Choose", **options)
    return forms.CharField(required="default" not in declared, empty_value=None, **options)


def _curl(request: HttpRequest, name: str, values: dict[str, Any]) -> str:
    url = shlex.quote(request.build_absolute_uri(reverse("api:retriever-run", args=[name])))
    body = shlex.quote(json.dumps({"parameters": values}, ensure_ascii=False))
    return f'curl -H "x-api-key: $LANCEGATE_KEY" {url} \\\n  --json {body}'


@page("sql/retrievers/<name>", "retriever", post_reads=True)
def try_out(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def show(given: dict[str, Any]) -> HttpResponse:
        statement = retrievers.call(caller, name, {key: value for key, value in given.items() if value is not None})
        used = {key: value[0].as_py() for key, value in statement.parameters.items()}
        context.update(result=sql_results.run(request, statement), curl=_curl(request, name, used))
        return render(request, "sql/retriever.html", context)

    retriever = retrievers.get(caller, name)
    form = forms.Form(submitted(request), prefix="value")
    for each in retriever.parameters:
        form.fields[each["name"]] = _value_field(each)
    context = {
        "title": name,
        "section": "SQL",
        "retriever": retriever,
        "form": form,
        "curl": _curl(request, name, retrievers.sample_values(retriever)),
        "may_edit": retrievers.may_edit(caller, retriever),
    }
    return attempt(form, show) or render(request, "sql/retriever.html", context)


@page("sql/retrievers/<name>/delete", "retriever-delete")
def delete(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    sending.shows_row(retrievers.get(caller, name))
    return confirm(
        request,
        title=f"Delete the retriever {name}?",
        consequence="Programs that call it will get an error. No table is changed.",
        back=reverse("retrievers"),
        action=partial(retrievers.delete, caller, name),
    )
