"""Vector, text and hybrid search of a table, and measuring an index's recall."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import pyarrow as pa
from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import get_script_prefix, path

from lancegate.core.caller import Caller
from lancegate.core.searches import DISTANCE, METRICS, RELEVANCE, SCORE
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads import search
from lancegate.services.automation import jobs
from lancegate.services.reads import searching
from lancegate_console import charts, grid
from lancegate_console.navigation import Link
from lancegate_console.pages import PAGE_SIZE, attempt, page, post_reads, submitted
from lancegate_console.screens.reads.search_snippets import snippets
from lancegate_console.table_pages import after_renames, latest_address, open_for_reading, pinned, render_tab


def _count(label: str) -> forms.IntegerField:
    return forms.IntegerField(required=False, min_value=1, max_value=65_536, label=label)


class SearchForm(forms.Form):
    text = forms.CharField(required=False, empty_value=None, label="Words, or a phrase in quotes")
    vector = forms.CharField(
        required=False, widget=forms.TextInput({"class": "code", "placeholder": "0.1, 0.2, …", "spellcheck": "false"})
    )
    like_row = forms.IntegerField(required=False, min_value=0, max_value=2**64 - 1, widget=forms.HiddenInput)
    filter = forms.CharField(required=False, empty_value=None, widget=forms.TextInput({"class": "code"}))
    limit = forms.IntegerField(
        required=False, min_value=1, max_value=200, widget=forms.NumberInput({"placeholder": 10})
    )
    text_column = forms.TypedChoiceField(required=False, empty_value=None)
    vector_column = forms.TypedChoiceField(required=False, empty_value=None)
    metric = forms.TypedChoiceField(
        required=False, empty_value=None, choices=[("", "The index's"), *((name, name) for name in METRICS)]
    )
    nprobes = _count("Partitions (nprobes)")
    refine_factor = _count("Refine factor")
    ef = _count("Candidates (ef)")
    exact = forms.BooleanField(required=False, label="Exact, with no vector index")

    def __init__(self, data: Any, texts: list[str], vectors: list[str]) -> None:
        super().__init__(data)
        unused = [] if texts else ["text", "text_column"]
        unused += [] if vectors else ["vector", "vector_column", "metric", "nprobes", "refine_factor", "ef", "exact"]
        choices: Any = self.fields
        choices["text_column"].choices = [("", "All that are indexed"), *((name, name) for name in texts)]
        choices["vector_column"].choices = [(name, name) for name in vectors]
        for name in unused:
            del self.fields[name]

    def clean_vector(self) -> list[float] | None:
        try:
            return [float(number) for number in re.findall(r"[^\s,;\[\]()]+", self.cleaned_data["vector"])] or None
        except ValueError as error:
            raise forms.ValidationError("Give numbers, with commas or spaces between them.") from error

    def clean_limit(self) -> int:
        return self.cleaned_data["limit"] or 10

    def main_fields(self) -> list[forms.BoundField]:
        return [field for field in self if field.name in ("text", "vector", "filter")]

    def tuning_fields(self) -> list[forms.BoundField]:
        return [field for field in self.visible_fields() if field not in self.main_fields()]


class RecallForm(forms.Form):
    column = forms.ChoiceField()
    k = forms.IntegerField(min_value=1, max_value=1000, initial=10, label="Neighbours (k)")
    queries = forms.IntegerField(min_value=1, max_value=1000, initial=20)


@page
@post_reads
def find(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def show(given: dict[str, Any]) -> HttpResponse:
        asked = searching.Search(**given)
        if asked.like_row is not None and asked.vector_column is None and vectors:
            asked = replace(asked, vector_column=vectors[0])
        origin = request.build_absolute_uri(get_script_prefix()).rstrip("/")
        return render_tab(request, table, "Search", "reads/find.html", context | _results(table, asked, texts, origin))

    table = open_for_reading(request, caller, name, "search")
    texts, vectors = search.text_columns(table), list(search.vector_columns(table))
    # A pasted vector can be longer than an address may be, so the form is posted when it holds one.
    given = submitted(request) or request.GET
    form = SearchForm(given if any(map(given.get, ("text", "vector", "like_row"))) else None, texts, vectors)
    context = {"form": form, "texts": texts, "vectors": vectors, "view": given.get("view")}
    return (
        attempt(form, show)
        or after_renames(request, table, "text_column", "vector_column")
        or render_tab(request, table, "Search", "reads/find.html", context)
    )


def _results(table: OpenTable, asked: searching.Search, texts: list[str], origin: str) -> dict[str, Any]:
    found = searching.run(table, asked, [field.name for field in table.schema if not grid.is_drawn_unread(field)])
    score: pa.Field = next(found.rows.field(n) for n in (RELEVANCE, DISTANCE, SCORE) if n in found.rows.column_names)
    fields = [score, *table.schema]
    columns = [grid.describe_column(field, table.masks.get(field.name)) for field in fields]
    searched = [asked.text_column] if asked.text_column else texts
    highlights = dict.fromkeys(searched, asked.text) if asked.text else {}
    return {
        "asked": asked,
        "found": found,
        "columns": columns,
        "has_media": any(column.is_media for column in columns),
        "rows": grid.draw_rows(table, fields, found.rows, highlights=highlights),
        "pinned": urlencode(pinned(table)),
        "snippets": snippets(table, asked, found.nearest, searched[0] if searched else "", origin),
    }


@page
def recall(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def start(options: dict[str, Any]) -> HttpResponse:
        jobs.submit(caller, "recall", table.ref, options | ({"branch": table.branch} if table.branch else {}))
        return redirect(latest_address(table, "table-recall"))

    table = open_for_reading(request, caller, name, "recall")
    if table.at.is_pinned:
        return redirect(latest_address(table, "table-recall"))
    indexed = [column for column in search.vector_columns(table) if searching.vector_index(table, column)]
    form = RecallForm(submitted(request))
    form.fields["column"] = forms.ChoiceField(choices=[(column, column) for column in indexed])
    runs = jobs.list_jobs(caller, table=table.ref, kind="recall", user=caller.user, limit=PAGE_SIZE).items
    last = next((job for job in runs if (job.options or {}).get("branch") == table.branch), None)
    form.initial = (last and last.options) or {}
    context: dict[str, Any] = {"form": form, "indexed": indexed, "job": last}
    if last is not None and last.result:
        points = [
            (each["milliseconds"], each["recall"], f"nprobes {each['nprobes']}") for each in last.result["points"]
        ]
        context["chart"] = charts.fraction_chart(points, "ms")
    return attempt(form, start, is_draft=True) or render_tab(request, table, "Search", "reads/recall.html", context)


tabs = [Link("Search", "table-search", "search", 20)]
urlpatterns = [
    path("tables/<name>/search", find, name="table-search"),
    path("tables/<name>/recall", recall, name="table-recall"),
]
