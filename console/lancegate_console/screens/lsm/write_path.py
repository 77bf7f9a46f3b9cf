"""A table's LSM write path: its spec, and its buckets as they fill and drain."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRefresh

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Forbidden, LancegateError, NotFound
from lancegate.core.guards import State
from lancegate.core.names import TableRef
from lancegate.core.write_specs import MAX_BUCKETS, Sharding, WriteSpec
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable
from lancegate.door.lsm import write_path
from lancegate.services.automation import jobs
from lancegate.services.lsm import checkpoints
from lancegate.services.lsm.job_kinds import CHECKPOINT
from lancegate_console import sending
from lancegate_console.fields import Choices
from lancegate_console.navigation import Link, offers
from lancegate_console.pages import attempt, confirm, page, post, submitted
from lancegate_console.table_pages import bound, render_tab

RECENT_RUNS = 5


class SpecForm(forms.Form):
    sharding = forms.ChoiceField(
        choices=[
            (Sharding.UNSHARDED.value, "Unsharded: one bucket"),
            (Sharding.BUCKET.value, "Bucket: by a hash of the column"),
            (Sharding.IDENTITY.value, "Identity: a bucket for each value of the column"),
        ],
        help_text="An upsert writes one file for each bucket that it touches, so fewer buckets are faster.",
    )
    column = forms.ChoiceField(help_text="For bucket and identity. It must be part of the primary key.")
    num_buckets = forms.IntegerField(
        label="Buckets",
        initial=4,
        min_value=1,
        max_value=MAX_BUCKETS,
        required=False,
        help_text="For sharding by bucket.",
    )
    all_indexes = forms.BooleanField(label="Maintain every index, later ones included", initial=True, required=False)

    def __init__(self, data: Any, table: OpenTable) -> None:
        super().__init__(data)
        self.fields["column"].choices = [(name, name) for name in write_path.key_columns(table)]  # type: ignore[attr-defined]
        if names := write_path.maintainable_indexes(table):
            self.fields["maintained_indexes"] = Choices(
                names, label="Or only these", required=False, help_text="A vector index slows upserts most."
            )


def _spec(values: dict[str, Any]) -> WriteSpec:
    mode = Sharding(values["sharding"])
    return WriteSpec(
        mode=mode,
        column=None if mode is Sharding.UNSHARDED else values["column"],
        num_buckets=values["num_buckets"] if mode is Sharding.BUCKET else None,
        maintained_indexes=None if values["all_indexes"] else tuple(values.get("maintained_indexes", ())),
    )


def _live(table: OpenTable) -> dict[str, Any]:
    pages = (jobs.list_jobs(table.caller, table=table.ref, kind=kind, limit=RECENT_RUNS) for kind in checkpoints.KINDS)
    runs = sorted((job for found in pages for job in found.items), key=lambda job: job.number, reverse=True)
    stats = None if table.is_filtered else checkpoints.stats(table)
    current = next((job for job in reversed(runs) if job.is_active), None)
    others = [job for job in runs if job is not current]
    return {"table": table, "stats": stats, "job": current, "runs": others[:RECENT_RUNS]}


@page("tables/<name>/lsm", "table-lsm")
def tab(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = bound(write_path.open_to_look(caller, TableRef.parse(name)))
    spec = write_path.get_spec(table)
    form = SpecForm(submitted(request), table)

    def enable(values: dict[str, Any]) -> HttpResponse:
        checkpoints.set_spec(caller, table.ref, _spec(values))
        return redirect("table-lsm", table.ref)

    context = {
        "spec": spec,
        "form": form,
        "obstacle": write_path.obstacle(table),
        "may_alter": offers(caller, Action.ALTER_TABLE, table.ref),
        "may_maintain": offers(caller, Action.MAINTAIN, table.ref),
        "due_rows": settings.LSM_CHECKPOINT_ROWS,
        "due_seconds": settings.LSM_CHECKPOINT_SECONDS,
    }
    if request.method == "POST" and not context["may_alter"]:
        decisions.require(caller, Action.ALTER_TABLE, table.ref, detail="set write spec")
    return attempt(form, enable) or render_tab(
        request, table, "LSM", "lsm/lsm.html", context | (_live(table) if spec else {})
    )


@page("tables/<name>/lsm/buckets", "table-lsm-buckets")
def buckets(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = write_path.open_to_look(caller, TableRef.parse(name))
    if write_path.get_spec(table) is None:
        return HttpResponseClientRefresh()
    return render(request, "lsm/lsm_buckets.html", _live(table))


@page("tables/<name>/lsm/disable", "table-lsm-disable")
def disable(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    ref = TableRef.parse(name)
    write_path.require_spec(table := bound(write_path.open_to_look(caller, ref)))
    sending.shows(State("spec", write_path.get_spec(table)))
    return confirm(
        request,
        title=f"Disable the LSM write path of {ref.name}?",
        consequence="Its fresh rows are folded into the table first, so none is lost. "
        "From then on each upsert is an ordinary commit again.",
        button="Disable",
        back=reverse("table-lsm", args=[ref]),
        action=lambda: checkpoints.unset_spec(caller, ref),
    )


@post("tables/<name>/lsm/<slug:step>", "table-lsm-step")  # last, as it also matches the addresses above
def step(request: HttpRequest, caller: Caller, name: str, step: str) -> HttpResponse:
    ref = TableRef.parse(name)
    steps: dict[str, Callable[[], object]] = {
        "flush": lambda: checkpoints.flush(caller, ref),
        "compact": lambda: checkpoints.start_compaction(caller, ref),
        "checkpoint": lambda: jobs.submit(caller, CHECKPOINT, ref, coalesce=True),
    }
    if step not in steps:
        raise NotFound("There is no page at this address.")
    try:
        steps[step]()
    except (Forbidden, NotFound):
        raise
    except LancegateError as error:
        messages.error(request, error.message)
    return redirect("table-lsm", ref)


tabs = [Link("LSM", "table-lsm", "layers", 70)]
