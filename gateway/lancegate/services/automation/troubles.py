"""What is failing now: jobs that have not worked since, and the sinks, schedules, triggers and webhooks at fault."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.records.jobs.models import Delivery, Job, Schedule, State, Trigger
from lancegate.services.automation import job_rules, jobs, webhooks
from lancegate.services.automation.jobs import JobView
from lancegate.services.transfers.sinks import managing

SHOWN_FOR = timedelta(days=7)

_FAILURES_READ = 200
_RULES_READ = 10_000
# The options that tell one piece of work from another of the same kind on the same table.
_SUBJECT = ("branch", "name", "column", "sql")


class Trouble(NamedTuple):
    noun: str  # sink, schedule, trigger or webhook
    name: str
    message: str
    may_open: bool = True


def failed_jobs(caller: Caller) -> list[JobView]:
    """The latest failure of each task, unless it was retried, has since succeeded, or its table was dropped."""
    since = timezone.now() - SHOWN_FOR
    failed = jobs.list_jobs(caller, state=State.FAILED, limit=_FAILURES_READ).items
    failed = [each for each in failed if (each.finished_at or since) > since and not each.retried_as]
    if not failed:
        return []
    numbers = {each.number for each in failed}
    theirs = Job.objects.filter(number__in=numbers)
    later = Job.objects.filter(
        Q(table_id__in=theirs.values("table_id")) | Q(table_name__in=theirs.values("table_name")),
        number__gte=min(numbers),
        kind__in={each.kind for each in failed},
        state__in=(State.FAILED, State.SUCCEEDED),
    )
    latest: dict[tuple[Any, ...], int] = {}
    works: dict[int, tuple[Any, ...]] = {}
    for job in later.order_by("number").only("table_id", "table_name", "kind", "options"):
        subject = (job.kind, *(str(job.options.get(name)) for name in _SUBJECT))
        works[job.number] = (job.table_id or job.table_name, *subject)
        if job.number in numbers or not job.options.get("dry_run"):
            # A job that was to make its table knows it only by name.
            latest[works[job.number]] = latest[job.table_name, *subject] = job.number
    return [
        each
        for each in failed
        if latest[works[each.number]] == each.number and (each.has_table or isinstance(works[each.number][0], str))
    ]


def of_automation(caller: Caller, failed: list[JobView]) -> list[Trouble]:
    """The enabled sinks, schedules, triggers and webhooks that are failing. ``failed`` is from ``failed_jobs``."""
    found = [*_of_rules(caller, Schedule, failed), *_of_rules(caller, Trigger, failed)]
    if decisions.may(caller, Action.MANAGE_CATALOGS):
        sinks = managing.list_sinks(caller).filter(enabled=True).exclude(error="")
        found = [*(Trouble("sink", each.name, each.error) for each in sinks), *found, *_of_webhooks(caller)]
    return found


def _of_rules(caller: Caller, model: type[job_rules.AnyRule], failed: list[JobView]) -> Iterator[Trouble]:
    errors = {each.id: each.error for each in failed}
    for each in job_rules.list_rules(caller, model, limit=_RULES_READ).items:
        rule, noun = each.rule, model.__name__.lower()
        if rule.enabled and rule.last_error:
            yield Trouble(noun, rule.name, f"It could not queue its job. {rule.last_error}", each.may_edit)
        elif rule.enabled and rule.last_job_id is not None and rule.last_job_id in errors:
            yield Trouble(noun, rule.name, f"Its last job failed. {errors[rule.last_job_id] or ''}", each.may_edit)


def _of_webhooks(caller: Caller) -> Iterator[Trouble]:
    tried = Delivery.objects.filter(webhook=OuterRef("pk")).exclude(attempts=[]).order_by("-number")
    last = webhooks.list_webhooks(caller).filter(enabled=True).annotate(last=Subquery(tried.values("pk")[:1]))
    failing = Delivery.objects.filter(pk__in=last.values("last")).exclude(state=Delivery.Status.DELIVERED)
    for delivery in failing.select_related("webhook").order_by("webhook__name"):
        if error := delivery.attempts[-1]["error"]:
            yield Trouble("webhook", delivery.webhook.name, f"Its last delivery failed. {error}")
