"""A table's timeline with its tags and branches, comparing two versions, and restoring one."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import BranchNotFound, InvalidInput, VersionNotFound
from lancegate.core.guards import State
from lancegate.core.names import At, TableRef
from lancegate.core.versions import MAIN, Branch, Point, Tag
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import scanning
from lancegate.door.versions import history, protection, references
from lancegate.door.versions.diffs import open_comparison
from lancegate.door.writes import table_states
from lancegate.services.automation import jobs
from lancegate.services.versions import diffs, versioning
from lancegate_console import sending
from lancegate_console.navigation import Link, offers
from lancegate_console.pages import PAGE_SIZE, attempt, confirm, form_page, page, route, submitted, valid_query
from lancegate_console.screens.versions import diff_views
from lancegate_console.table_pages import controls, open_for_reading, render_tab

TAB = "Versions"
REFERENCES_SHOWN = 20
_PURPOSES = {
    "tag": "A tag names {}, and keeps it from being vacuumed.",
    "branch": "The branch starts at {}. Readers of main see nothing that is written to it until it is published.",
}


class CompareForm(forms.Form):
    from_version = forms.IntegerField(required=False, min_value=0)
    from_branch = forms.CharField(required=False, empty_value=None)
    from_tag = forms.CharField(required=False, empty_value=None)
    to_version = forms.IntegerField(required=False, min_value=0)
    to_branch = forms.CharField(required=False, empty_value=None)
    to_tag = forms.CharField(required=False, empty_value=None)


class NameForm(forms.Form):
    name = forms.CharField(help_text="ASCII letters, digits, _, - and dots.")


def timeline_url(ref: TableRef, branch: str | None = None) -> str:
    return reverse("table-versions", args=[ref]) + (f"?{urlencode({'branch': branch})}" if branch else "")


def _rights(table: OpenTable) -> dict[str, bool]:
    caller, ref = table.caller, table.ref
    return controls(table) | {
        "branch": offers(caller, Action.BRANCH, ref),
        "tag": offers(caller, Action.PUBLISH, ref),
        "publish": offers(caller, Action.PUBLISH, ref, unrestricted=True),
        "protect": offers(caller, Action.ALTER_TABLE, ref, unrestricted=True),
    }


def _some(named: Sequence[Tag | Branch], wanted: str) -> dict[str, Any]:
    """The first few whose names hold the text, and how many more there are."""
    found = [each for each in named if wanted.casefold() in each.name.casefold()]
    found.sort(key=lambda each: each.name != wanted)
    return {"shown": found[:REFERENCES_SHOWN], "more": len(found[REFERENCES_SHOWN:])}


@page("tables/<name>/versions", "table-versions")
def timeline(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = open_for_reading(request, caller, name, "list versions")
    wanted = request.GET.get("find", "").strip()
    tags = sorted(references.list_tags(table), key=attrgetter("version"), reverse=True)
    branches = sorted(references.list_branches(table), key=lambda each: each.name != table.branch)
    context = {
        "find": wanted,
        "has_many": wanted or max(len(tags), len(branches)) > REFERENCES_SHOWN,
        "page": history.list_versions(table, after=request.GET.get("after", ""), limit=PAGE_SIZE),
        "newest": history.list_versions(table, limit=1).items[0].version,
        "line": table.branch or MAIN,
        "tags": _some(tags, wanted),
        "branches": _some(branches, wanted),
        "protection": protection.get_protection(table),
        "may": _rights(table),
    }
    return render_tab(request, table, TAB, "versions/timeline.html", context)


def _pickers(table: OpenTable, sides: Sequence[At | Point], key: list[str], keys: list[str]) -> dict[str, Any]:
    return {
        "lines": [MAIN, *(branch.name for branch in references.list_branches(table))],
        "sides": list(zip(("from", "to"), sides, strict=True)),
        "key": key,
        "keys": keys,
        "may": _rights(table),
    }


@page("tables/<name>/versions/diff", "table-diff")
def diff(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    key = [column for column in request.GET.getlist("key") if column]
    ref, sides = TableRef.parse(name), diffs.sides(valid_query(CompareForm(request.GET)))
    try:
        comparison = open_comparison(caller, ref, *sides, key)
    except (VersionNotFound, BranchNotFound, InvalidInput) as error:
        table = open_table(caller, ref, Action.SELECT, detail="diff")
        again = _pickers(table, sides, key, table.clear_schema.names) | {"problem": error.message}
        return render_tab(request, table, TAB, "versions/diff.html", again, error.status)
    if request.method == "POST":
        options = diffs.pinned(comparison.outline)
        job = jobs.submit(caller, diffs.KIND, comparison.after.ref, options, coalesce=True)
        return redirect(f"{reverse('table-diff', args=[name])}?{urlencode(options | {'job': job.id}, doseq=True)}")
    after, outline = comparison.after, comparison.outline
    context = diff_views.describe(request, comparison)
    context |= _pickers(after, (outline.before, outline.after), key, comparison.possible_keys)
    context["is_latest"] = after.version == after.moved_to(At(branch=after.branch)).version
    return render_tab(request, comparison.after, TAB, "versions/diff.html", context)


@page("tables/<name>/versions/restore", "table-restore")
def restore(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    wanted = open_for_reading(request, caller, name, "preview restore")
    line, point = At(branch=wanted.branch), history.point_of(wanted)

    def restore_it(_: dict[str, Any]) -> HttpResponse:
        version = versioning.restore(caller, wanted.ref, wanted.branch, point.at).version
        messages.success(request, f"Restored {point} as version {version}.")
        return redirect(timeline_url(wanted.ref, wanted.branch))

    form, comparison = forms.Form(submitted(request)), open_comparison(caller, wanted.ref, line, point.at)
    sending.shows(table_states.version(comparison.before))
    if response := attempt(form, restore_it):
        return response
    context = diff_views.describe(request, comparison)
    context |= {"form": form, "back": timeline_url(wanted.ref, wanted.branch)}
    return render_tab(request, wanted, TAB, "versions/restore.html", context)


@route("tables/<name>/versions/new-tag", "table-new-tag", kind="tag")
@page("tables/<name>/versions/new-branch", "table-new-branch", kind="branch")
def new_reference(request: HttpRequest, caller: Caller, name: str, kind: str) -> HttpResponse:
    source = scanning.drained(open_for_reading(request, caller, name, f"new {kind}"))
    at = history.point_of(source).at
    sending.shows(State("source", at))

    def create(values: dict[str, Any]) -> HttpResponse:
        if kind == "tag":
            line = versioning.create_tag(caller, source.ref, values["name"], at).branch
        else:
            line = versioning.create_branch(caller, source.ref, values["name"], at).name
        return redirect(timeline_url(source.ref, line))

    form = NameForm(submitted(request))
    back = timeline_url(source.ref, source.branch)
    title, intro = f"New {kind} of {source.ref.name}", _PURPOSES[kind].format(history.point_of(source))
    return form_page(request, form, create, title=title, intro=intro, button=f"Create {kind}", back=back)


@page("tables/<name>/versions/delete-tag", "table-delete-tag")
def delete_tag(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    ref = TableRef.parse(name)
    table = open_table(caller, ref, Action.SELECT, detail="read tag")
    tag = references.get_tag(table, request.GET.get("name", ""))
    sending.shows(references.tag_state(table, tag))
    return confirm(
        request,
        title=f"Delete the tag {tag.name}?",
        consequence=f"Whoever reads this tag will get an error, and a vacuum may then remove {tag.point}.",
        button="Delete tag",
        back=timeline_url(ref),
        action=lambda: versioning.delete_tag(caller, ref, tag.name),
    )


@page("tables/<name>/versions/delete-branch", "table-delete-branch")
def delete_branch(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    ref, asked = TableRef.parse(name), request.GET.get("name", "")
    table = open_table(caller, ref, Action.SELECT, detail="read branch")
    found = references.get_branch(table, asked)
    sending.shows(references.branch_state(table, found))
    branch, last = found.name, references.latest_version(table, found) or found.parent_version
    return confirm(
        request,
        title=f"Delete the branch {branch}?",
        consequence=f"Its versions up to {last} go for good, with every change that has not been published. "
        "Main stays as it is.",
        button="Delete branch",
        back=timeline_url(ref),
        action=lambda: versioning.delete_branch(caller, ref, branch),
    )


tabs = [Link(TAB, "table-versions", "git-branch", 50)]
