"""Auditing and publishing a branch or a tag, and a table's saved checks."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any
from urllib.parse import urlencode, urlsplit

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.checks import NO_CHECKS, Checks, ChecksFailed, Finding
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_name
from lancegate.core.guards import State
from lancegate.core.names import At, TableRef
from lancegate.core.versions import MAIN, Point
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import scanning
from lancegate.door.versions import protection, publishing, references
from lancegate.door.versions.diffs import Comparison, open_comparison
from lancegate.door.versions.publishing import Published
from lancegate.services.versions import versioning
from lancegate_console import sending
from lancegate_console.fields import Lines
from lancegate_console.pages import address_with, attempt, form_page, page, submitted
from lancegate_console.screens.versions import diff_views
from lancegate_console.screens.versions.timeline import TAB, timeline_url
from lancegate_console.table_pages import as_of, open_for_reading, render_tab

MAX_NUMBER = 2**63 - 1
LONGEST_ADDRESS = 6000


class ChecksForm(forms.Form):
    filters = Lines(required=False, label="Every row must satisfy", help_text="One filter a line, such as price >= 0.")
    unique_key = Lines(required=False, label="Unique key", help_text="One column a line.")
    min_rows = forms.IntegerField(required=False, min_value=0, max_value=MAX_NUMBER, label="Fewest rows")
    max_dropped_rows = forms.IntegerField(
        required=False, min_value=0, max_value=MAX_NUMBER, label="Largest drop in rows"
    )


class PublishForm(ChecksForm):
    """It carries the version that the page showed, so that a later write is not published unseen."""

    version = forms.IntegerField(
        min_value=0, max_value=MAX_NUMBER, widget=forms.HiddenInput, label="The version to publish"
    )


class PublishTagForm(PublishForm):
    seen_branch = forms.CharField(required=False, empty_value=None, widget=forms.HiddenInput, label="The tag's branch")
    seen_version = forms.IntegerField(
        min_value=0, max_value=MAX_NUMBER, widget=forms.HiddenInput, label="The tag's version"
    )


class ProtectionForm(ChecksForm):
    protected = forms.BooleanField(required=False, label="Main takes changes only by a publish")


def _checks(values: dict[str, Any]) -> Checks:
    return Checks(tuple(values["filters"]), tuple(values["unique_key"]), values["min_rows"], values["max_dropped_rows"])


def _form(request: HttpRequest, shape: type[PublishForm], initial: dict[str, Any]) -> PublishForm:
    """The checks are kept in the query string, so that the page's links keep them. Following a link reruns them."""
    typed = {name: (submitted(request) or request.GET).get(name, "") for name in ChecksForm.base_fields}
    if request.method != "POST":
        data = QueryDict(urlencode(typed | {name: "" if value is None else value for name, value in initial.items()}))
        return shape(data if any(typed.values()) else None, initial=initial)
    if len(address := address_with(request, **typed)) <= LONGEST_ADDRESS:
        request.GET = QueryDict(urlsplit(address).query)
    return shape(request.POST, initial=initial)


def _rows_that_broke(request: HttpRequest, finding: Finding, source: OpenTable, checks: Checks) -> str | None:
    """The URL that shows the rows which failed a check, if there is one."""
    if finding.passed or finding.rows is None:
        return None
    if finding.kind == "filter":
        query = {"branch": source.branch or MAIN, "version": source.version, "filter": f"({finding.check}) IS NOT TRUE"}
        return f"{reverse('table-data', args=[source.ref])}?{urlencode(query)}"
    if finding.kind == "key":
        key, name = ", ".join(map(quote_name, checks.unique_key)), ".".join(map(quote_name, source.ref.parts))
        counted = f"SELECT *, count(*) OVER (PARTITION BY {key}) AS _repeats FROM {name}{as_of(source)}"
        return f"{reverse('sql')}?{urlencode({'sql': f'SELECT * FROM ({counted}) WHERE _repeats > 1 ORDER BY {key}'})}"
    return address_with(request, kind="added" if finding.kind == "key_on_main" else "removed", offset=None)


def _review(request: HttpRequest, comparison: Comparison, form: PublishForm, context: dict[str, Any]) -> HttpResponse:
    source = comparison.after
    saved, latest = protection.get_protection(source).checks, source.moved_to(At(branch=source.branch)).version
    if findings := context.get("findings"):
        checks = {True: saved or NO_CHECKS, False: _checks(form.cleaned_data)}
        context["findings"] = [
            (each, _rows_that_broke(request, each, source, checks[each.is_saved])) for each in findings
        ]
    context |= diff_views.describe(request, comparison) | {"saved": saved, "address": address_with(request)}
    context["newer"] = latest if latest != source.version else None
    return render_tab(request, source, TAB, "versions/publish.html", context)


def _audit(
    request: HttpRequest,
    form: PublishForm,
    publish: Callable[[dict[str, Any], bool], Published],
    context: dict[str, Any],
) -> HttpResponse | None:
    """Run the checks, and publish if asked. If the page is to be shown again, its findings go in ``context``."""

    def run(values: dict[str, Any]) -> HttpResponse | None:
        try:
            outcome = publish(values, dry_run)
        except ChecksFailed as failure:
            context.update(findings=failure.findings, was_refused=True)
            return None
        if dry_run:
            context.update(findings=outcome.findings, outcome=outcome)
            return None
        done = f"Published {outcome.source}. Readers now get version {outcome.version}."
        messages.success(request, done if outcome.changed else "Readers already have all of that version.")
        return redirect(context["back"])

    dry_run = "publish" not in request.POST
    if dry_run:  # a dry run changes nothing, so it goes ahead with the current version
        context["has_moved"] = bool(sending.catch_up(form))
    return attempt(form, run, is_draft=dry_run)


def _version_shown(form: PublishForm, default: int) -> int:
    return int(form.cleaned_data.get("version", default)) if form.is_bound else default


@page("tables/<name>/versions/publish", "table-publish")
def publish_branch(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    head = open_for_reading(request, caller, name, "review branch")
    ref, branch = head.ref, head.branch
    if branch is None:
        raise InvalidInput("Name the branch to publish.")

    def publish(values: dict[str, Any], dry_run: bool) -> Published:
        return versioning.publish_branch(
            caller, ref, branch, _checks(values), version=values["version"], dry_run=dry_run
        )

    sending.shows(State("source", references.get_branch(head, branch).id))
    form = _form(request, PublishForm, {"version": head.version})
    context: dict[str, Any] = {"form": form, "back": timeline_url(ref), "target": MAIN}
    if response := _audit(request, form, publish, context):
        return response
    main = open_table(caller, ref, Action.SELECT, detail="review branch")
    shown = At(_version_shown(form, head.version), branch=branch)
    comparison = open_comparison(caller, ref, publishing.merge_base(main, branch).at, shown)
    if not form.is_bound:
        context["obstacle"] = publishing.obstacle(main, comparison.after)
    return _review(request, comparison, form, context)


@page("tables/<name>/versions/publish-tag", "table-publish-tag")
def publish_tag(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    target = scanning.drained(open_for_reading(request, caller, name, "review tag"))
    ref, tag = target.ref, references.get_tag(target, request.GET.get("name", ""))

    def publish(values: dict[str, Any], dry_run: bool) -> Published:
        at, seen = At(values["version"], branch=target.branch), Point(values["seen_branch"], values["seen_version"])
        return versioning.publish_tag(caller, ref, tag.name, at, _checks(values), expected=seen, dry_run=dry_run)

    initial = {"version": target.version, "seen_branch": tag.branch, "seen_version": tag.version}
    form = _form(request, PublishTagForm, initial)
    context: dict[str, Any] = {"form": form, "back": timeline_url(ref, target.branch), "target": f"the tag {tag.name}"}
    if response := _audit(request, form, publish, context):
        return response
    shown = At(_version_shown(form, target.version), branch=target.branch)
    comparison = open_comparison(caller, ref, tag.point.at, shown)
    return _review(request, comparison, form, context)


@page("tables/<name>/versions/protection", "table-protection")
def protect(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    ref = TableRef.parse(name)
    seen = open_table(caller, ref, Action.SELECT, unrestricted=True, detail="read protection")
    sending.shows(protection.state(seen))
    now = protection.get_protection(seen)

    def save(values: dict[str, Any]) -> None:
        table = protection.open_to_protect(caller, ref)
        protection.set_protection(table, protected=values["protected"], saved=_checks(values))

    saved = now.checks or NO_CHECKS
    lists = {"filters": list(saved.filters), "unique_key": list(saved.unique_key)}
    form = ProtectionForm(submitted(request), initial=asdict(saved) | lists | {"protected": now.protected})
    title = f"Checks and protection of {ref.name}"
    intro = "A branch or a tag is published only if it passes these checks."
    return form_page(request, form, save, title=title, intro=intro, back=timeline_url(ref))
