"""A table's indexes: what they cover, and building, refreshing and dropping them."""

from functools import partial
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.index_types import TYPES
from lancegate.core.searches import METRICS
from lancegate.door.access.tables import OpenTable
from lancegate.door.upkeep import index_specs, indexes, tokenizers
from lancegate_console import fields, job_options, sending
from lancegate_console.navigation import Link, offers
from lancegate_console.pages import attempt, confirm, page, post, submitted
from lancegate_console.screens.upkeep import upkeep_pages
from lancegate_console.table_pages import asked_at, latest_address, render_tab

KINDS = ("index", "refresh_indexes")
# Changing the column or the index type reloads the form, since the other choices depend on them.
_REDRAW = {"hx-include": "closest form", "hx-select": "#build", "hx-target": "#build"}
_REDRAW |= {"hx-swap": "outerHTML", "hx-params": "not csrfmiddlewaretoken,_form,_shown,_baseline"}


class BuildForm(forms.Form):
    column = forms.ChoiceField(widget=forms.Select(_REDRAW))
    type = forms.ChoiceField(widget=forms.Select(_REDRAW))
    metric = forms.ChoiceField(
        required=False,
        choices=[("", "Automatic"), *zip(METRICS, METRICS, strict=True)],
        help_text="The one that searches will use. Automatic is l2 for ordinary vectors.",
    )
    base_tokenizer = forms.ChoiceField(
        required=False,
        label="Tokenizer",
        help_text="auto looks at the text, and suits Korean, Chinese and Japanese too.",
    )
    name = forms.CharField(required=False, help_text="You are asked before an index of the same name is replaced.")
    suggested = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, table: OpenTable, data: Any, chosen: Any) -> None:
        super().__init__(data)
        usable = index_specs.indexable_columns(table)
        if not usable:
            raise InvalidInput(f"{table.ref} has no column that you can index.")
        column = chosen.get("column") if chosen.get("column") in usable else next(iter(usable))
        suggested = index_specs.suggested_type(table, column)
        suggested = suggested if suggested in usable[column] else usable[column][0]
        # A type that was only suggested for another column is not carried over. One that was chosen is.
        is_chosen = chosen.get("type") in usable[column] and (data or chosen.get("type") != chosen.get("suggested"))
        kind = chosen.get("type") if is_chosen else suggested
        parameters = dict.fromkeys(name for each in TYPES.values() for name in each.parameters)
        for name, option in job_options.options_of("index").items():
            if name in parameters and name not in self.fields:
                self.fields[name] = fields.folded(job_options.field_for(name, option))
        self.initial = {name: field.widget.value_from_datadict(chosen, {}, name) for name, field in self.fields.items()}
        self.initial |= {"column": column, "type": kind, "suggested": suggested}
        self.unused = ["suggested", *(name for name in parameters if name not in TYPES[kind].parameters)]
        self._offer("column", [(name, name) for name in usable])
        self._offer("type", [(name, f"{name}: {TYPES[name].purpose}") for name in usable[column]])
        self._offer(
            "base_tokenizer", [("", "The server's default"), *((each, each) for each in tokenizers.available())]
        )
        self.fields["name"].widget.attrs["placeholder"] = index_specs.default_name(column)
        for name in self.unused:  # hidden, so that their values return if the user picks a type that takes them
            self.fields[name] = forms.CharField(required=False, widget=forms.HiddenInput)
        for name in ("column", "type"):
            self.fields[name].widget.attrs["hx-get"] = latest_address(table, "index-build")

    def _offer(self, name: str, choices: list[tuple[str, str]]) -> None:
        field = self.fields[name]
        assert isinstance(field, forms.ChoiceField)
        field.choices = choices


def _coverage(index: indexes.Index) -> int | None:
    """In percent, rounded down so that 100 means every row."""
    if index.rows_indexed is None or index.rows_unindexed is None:
        return None
    return 100 * index.rows_indexed // (index.rows_indexed + index.rows_unindexed) if index.rows_unindexed else 100


@page("tables/<name>/indexes", "table-indexes")
def listed(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = upkeep_pages.inspected(request, caller, name, "indexes")
    runs = upkeep_pages.runs_of(table, KINDS)
    context = {
        "indexes": [(index, _coverage(index)) for index in indexes.list_indexes(table)],
        "running": [job for job in reversed(runs) if job.is_active],
        "failed": next((job for job in runs[:1] if job.state == "failed"), None),
        "maintains": not asked_at(request).is_pinned and offers(caller, Action.MAINTAIN, table.ref),
    }
    return render_tab(request, table, "Indexes", "upkeep/indexes.html", context)


@page("tables/<name>/indexes/build", "index-build")
def build(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def queue(given: dict[str, Any]) -> HttpResponse | None:
        options = {key: value for key, value in given.items() if job_options.is_given(value) and key not in form.unused}
        wanted = options.get("name") or index_specs.default_name(given["column"])
        in_the_way = next((index for index in indexes.list_indexes(table) if index.name == wanted), None)
        if in_the_way is None or in_the_way.columns != (given["column"],):
            options["replace"] = False
        elif (tag := indexes.state(table, in_the_way).tag) == request.POST.get("replaces"):
            options["replaces"] = tag
        else:
            context.update(in_the_way=in_the_way, replaces=tag)
            return None
        upkeep_pages.queue(table, "index", options)
        return redirect(back)

    table = upkeep_pages.maintained(request, caller, name, "index form")
    back = latest_address(table, "table-indexes")
    form = BuildForm(table, submitted(request), submitted(request) or request.GET)
    context: dict[str, Any] = {"form": form, "back": back}
    return attempt(form, queue, is_draft=True) or render_tab(
        request, table, "Indexes", "upkeep/index_build.html", context
    )


@post("tables/<name>/indexes/refresh", "index-refresh")
def refresh(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = upkeep_pages.maintained(request, caller, name, "refresh indexes")
    upkeep_pages.queue(table, "refresh_indexes", {"name": request.POST.get("index")})
    return redirect(latest_address(table, "table-indexes"))


@page("tables/<name>/indexes/drop", "index-drop")
def drop(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = upkeep_pages.maintained(request, caller, name, "drop index form")
    index = indexes.get_index(table, request.GET.get("index", ""))
    sending.shows(indexes.state(table, index))
    return confirm(
        request,
        title=f"Drop the index {index.name}?",
        consequence=f"Queries on {', '.join(index.columns)} cannot use this {index.type} index "
        "until it is built again. No row changes.",
        button="Drop",
        back=latest_address(table, "table-indexes"),
        action=partial(indexes.drop, caller, table.ref, table.at, index.name),
    )


tabs = [Link("Indexes", "table-indexes", "list-tree", 40)]
