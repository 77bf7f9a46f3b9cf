"""Auditing and publishing a branch or a tag, and a table's saved checks."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.checks import NO_CHECKS, Checks, ChecksFailed
from lancegate.core.errors import InvalidInput
from lancegate.core.names import At, TableRef
from lancegate.core.versions import MAIN, Point
from lancegate.door.access.tables import open_table
from lancegate.door.versions import protection, publishing, references
from lancegate.door.versions.diffs import open_comparison
from lancegate.door.versions.publishing import Published
from lancegate.services.versions import versioning
from lancegate_console.fields import Lines
from lancegate_console.pages import attempt, page, submitted
from lancegate_console.screens.versions import diff_views
from lancegate_console.screens.versions.timeline import TAB, timeline_url
from lancegate_console.table_pages import open_for_reading, render_tab

MAX_NUMBER = 2**63 - 1


class ChecksForm(forms.Form):
    filters = Lines(required=False, label="Every row must satisfy", help_text="One filter a line, such as price >= 0.")
    unique_key = Lines(required=False, label="Unique key", help_text="One column a line.")
    min_rows = forms.IntegerField(required=False, min_value=0, max_value=MAX_NUMBER, label="Fewest rows")
    max_dropped_rows = forms.IntegerField(
        required=False, min_value=0, max_value=MAX_NUMBER, label="Largest drop in rows"
    )


class PublishForm(ChecksForm):
    """It carries the version that the page showed, so that a later write is not published unseen."""

    version = forms.IntegerField(min_value=0, max_value=MAX_NUMBER, widget=forms.HiddenInput)


class PublishTagForm(PublishForm):
    seen_branch = forms.CharField(required=False, empty_value=None, widget=forms.HiddenInput)
    seen_version = forms.IntegerField(min_value=0, max_value=MAX_NUMBER, widget=forms.HiddenInput)


class ProtectionForm(ChecksForm):
    protected = forms.BooleanField(required=False, label="Main takes changes only by a publish")


def _checks(values: dict[str, Any]) -> Checks:
    return Checks(tuple(values["filters"]), tuple(values["unique_key"]), values["min_rows"], values["max_dropped_rows"])


def _audit(
    request: HttpRequest,
    form: PublishForm,
    publish: Callable[[dict[str, Any], bool], Published],
    context: dict[str, Any],
) -> HttpResponse | None:
    """Run the checks, and publish if asked. If the page is to be shown again, its findings go in ``context``."""

    def run(values: dict[str, Any]) -> HttpResponse | None:
        dry_run = "publish" not in request.POST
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

    return attempt(form, run)  # type: ignore[arg-type]


def _version_shown(form: PublishForm, default: int) -> int:
    return int(form.cleaned_data.get("version", default)) if form.is_bound else default


@page
def publish_branch(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    head = open_for_reading(request, caller, name, "review branch")
    ref, branch = head.ref, head.branch
    if branch is None:
        raise InvalidInput("Name the branch to publish.")

    def publish(values: dict[str, Any], dry_run: bool) -> Published:
        return versioning.publish_branch(
            caller, ref, branch, _checks(values), version=values["version"], dry_run=dry_run
        )

    form = PublishForm(submitted(request), initial={"version": head.version})
    context: dict[str, Any] = {"form": form, "back": timeline_url(ref), "target": MAIN}
    if response := _audit(request, form, publish, context):
        return response
    main = open_table(caller, ref, Action.SELECT, detail="review branch")
    shown = At(_version_shown(form, head.version), branch=branch)
    comparison = open_comparison(caller, ref, publishing.merge_base(main, branch).at, shown)
    context |= diff_views.describe(request, comparison) | {"saved": protection.get_protection(main).checks}
    if not form.is_bound:
        context["obstacle"] = publishing.obstacle(main, comparison.after)
    return render_tab(request, comparison.after, TAB, "versions/publish.html", context)


@page
def publish_tag(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    target = open_for_reading(request, caller, name, "review tag")
    ref, tag = target.ref, references.get_tag(target, request.GET.get("name", ""))

    def publish(values: dict[str, Any], dry_run: bool) -> Published:
        at, seen = At(values["version"], branch=target.branch), Point(values["seen_branch"], values["seen_version"])
        return versioning.publish_tag(caller, ref, tag.name, at, _checks(values), expected=seen, dry_run=dry_run)

    initial = {"version": target.version, "seen_branch": tag.branch, "seen_version": tag.version}
    form = PublishTagForm(submitted(request), initial=initial)
    context: dict[str, Any] = {"form": form, "back": timeline_url(ref, target.branch), "target": f"the tag {tag.name}"}
    if response := _audit(request, form, publish, context):
        return response
    shown = At(_version_shown(form, target.version), branch=target.branch)
    comparison = open_comparison(caller, ref, tag.point.at, shown)
    context |= diff_views.describe(request, comparison) | {"saved": protection.get_protection(target).checks}
    return render_tab(request, comparison.after, TAB, "versions/publish.html", context)


@page
def protect(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    ref = TableRef.parse(name)
    now = protection.get_protection(open_table(caller, ref, Action.SELECT, unrestricted=True, detail="read protection"))

    def save(values: dict[str, Any]) -> HttpResponse:
        table = protection.open_to_protect(caller, ref)
        protection.set_protection(table, protected=values["protected"], saved=_checks(values))
        return redirect(timeline_url(ref))

    saved = now.checks or NO_CHECKS
    lists = {"filters": list(saved.filters), "unique_key": list(saved.unique_key)}
    form = ProtectionForm(submitted(request), initial=asdict(saved) | lists | {"protected": now.protected})
    context = {
        "title": f"Checks and protection of {ref.name}",
        "intro": "A branch or a tag is published only if it passes these checks.",
        "form": form,
        "back": timeline_url(ref),
    }
    return attempt(form, save) or render(request, "form.html", context)


urlpatterns = [
    path("tables/<name>/versions/publish", publish_branch, name="table-publish"),
    path("tables/<name>/versions/publish-tag", publish_tag, name="table-publish-tag"),
    path("tables/<name>/versions/protection", protect, name="table-protection"),
]
