"""Vector, text and hybrid search of a table, and measuring an index's recall."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import pyarrow as pa
from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import get_script_prefix

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.model_specs import RERANK
from lancegate.core.searches import DISTANCE, METRICS, RELEVANCE, SCORE
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import meaning
from lancegate.door.reads import search_targets
from lancegate.services.automation import jobs
from lancegate.services.derived import models
from lancegate.services.reads import searching
from lancegate_console import charts, grid
from lancegate_console.navigation import Link
from lancegate_console.pages import PAGE_SIZE, attempt, page, submitted
from lancegate_console.screens.derived.computed import embeddable_columns
from lancegate_console.screens.reads.passages import passage
from lancegate_console.screens.reads.search_snippets import snippets
from lancegate_console.table_pages import after_renames, latest_address, open_for_reading, pinned, render_tab


def _count(label: str) -> forms.IntegerField:
    return forms.IntegerField(required=False, min_value=1, max_value=65_536, label=label)


class SearchForm(forms.Form):
    text = forms.CharField(required=False, empty_value=None, label="Words, or a phrase in quotes")
    by = forms.ChoiceField(
        required=False, label="Match by", choices={"both": "Meaning and words", "meaning": "Meaning", "words": "Words"}
    )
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
    rerank = forms.TypedChoiceField(required=False, empty_value=None, label="Rerank with")
    exact = forms.BooleanField(required=False, label="Exact, with no vector index")

    def __init__(self, data: Any, texts: list[str], vectors: list[str], by_meaning: bool, rerankers: list[str]) -> None:
        super().__init__(data)
        self._main = ("text", "by", "filter") if by_meaning else ("text", "vector", "filter")
        unused = [] if texts else ["text_column"] if by_meaning else ["text", "text_column"]
        unused += ["by"] * (not by_meaning) + ["rerank"] * (not rerankers)
        unused += [] if vectors else ["vector", "vector_column", "metric", "nprobes", "refine_factor", "ef", "exact"]
        choices: Any = self.fields
        choices["text_column"].choices = [("", "All that are indexed"), *((name, name) for name in texts)]
        choices["vector_column"].choices = [(name, name) for name in vectors]
        choices["rerank"].choices = [("", "Nothing"), *((name, name) for name in rerankers)]
        if by_meaning:
            choices["text"].label = "Words, or a question"
            choices["vector_column"].choices = [("", "Whichever fits"), *choices["vector_column"].choices]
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
        return [field for field in self if field.name in self._main]

    def tuning_fields(self) -> list[forms.BoundField]:
        return [field for field in self.visible_fields() if field not in self.main_fields()]


class RecallForm(forms.Form):
    column = forms.ChoiceField()
    k = forms.IntegerField(min_value=1, max_value=1000, initial=10, label="Neighbours (k)")
    queries = forms.IntegerField(min_value=1, max_value=1000, initial=20)


@page("tables/<name>/search", "table-search", post_reads=True)
def find(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def show(given: dict[str, Any]) -> HttpResponse:
        by = given.pop("by", "words") or ("both" if texts else "meaning")
        asked = searching.Search(**given)
        if by != "words" and asked.vector is None and asked.like_row is None:
            asked = replace(asked, words=asked.text, text=asked.text if by == "both" else None)
        elif asked.text and not texts:
            asked = replace(asked, text_column=meaning.passage_column(table, next(iter(embedded), None)))
        if asked.like_row is not None and asked.vector_column is None and vectors:
            asked = replace(asked, vector_column=vectors[0])
        origin = request.build_absolute_uri(get_script_prefix()).rstrip("/")
        return render_tab(request, table, "Search", "reads/find.html", context | _results(table, asked, texts, origin))

    table = open_for_reading(request, caller, name, "search")
    texts, vectors = search_targets.text_columns(table), list(search_targets.vector_columns(table))
    embedded = meaning.columns(table)
    may_rerank = (texts or embedded) and decisions.may(caller, Action.USE_MODEL)
    rerankers = [each.name for each in models.list_models(caller) if each.task == RERANK] if may_rerank else []
    # A pasted vector can be longer than an address may be, so the form is posted when it holds one.
    given = submitted(request) or request.GET
    is_asked = any(map(given.get, ("text", "vector", "like_row")))
    form = SearchForm(given if is_asked else None, texts, vectors, bool(embedded), rerankers)
    form.initial["by"] = "both" if texts else "meaning"
    context = {"form": form, "texts": texts, "vectors": vectors, "view": given.get("view")}
    context |= {"by_meaning": bool(embedded), "may_embed": not embedded and bool(embeddable_columns(table))}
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
    rows = grid.draw_rows(table, fields, found.rows, highlights=highlights)
    source = meaning.passage_column(table, found.nearest.column) if found.nearest and asked.words else None
    searched = searched or list(filter(None, [source]))
    return {
        "passages": source and _passages(rows, found.rows[source].to_pylist(), source, str(asked.words)),
        "asked": asked,
        "found": found,
        "columns": columns,
        "has_media": any(column.is_media for column in columns),
        "rows": rows,
        "pinned": urlencode(pinned(table)),
        "snippets": snippets(table, asked, found.nearest, searched[0] if searched else "", origin),
    }


def _passages(rows: list[grid.Row], texts: list[str | None], column: str, words: str) -> list[tuple[Any, ...]]:
    """Each row with its passage, and with the score and the short values that tell which row it is."""

    def facts(row: grid.Row) -> list[grid.Cell]:
        plain = (cell for cell in row.cells if cell.kind in ("text", "number") and cell.column.name != column)
        return [cell for cell in plain if len(cell.text) <= 80][:5]

    return [(row, passage(text or "", words), facts(row)) for row, text in zip(rows, texts, strict=True)]


@page("tables/<name>/recall", "table-recall")
def recall(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def start(options: dict[str, Any]) -> HttpResponse:
        jobs.submit(caller, "recall", table.ref, options | ({"branch": table.branch} if table.branch else {}))
        return redirect(latest_address(table, "table-recall"))

    table = open_for_reading(request, caller, name, "recall")
    if table.at.is_pinned:
        return redirect(latest_address(table, "table-recall"))
    indexed = [column for column in search_targets.vector_columns(table) if searching.vector_index(table, column)]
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
