"""What schedules and triggers share: each holds one maintenance job, and queues it as the user who last saved it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, LancegateError
from lancegate.core.names import TableRef
from lancegate.core.paging import Page, take_page
from lancegate.door.access import decisions
from lancegate.records import row_states
from lancegate.records.catalog import registry
from lancegate.records.jobs import owners, states
from lancegate.records.jobs.models import Job, Schedule, Trigger
from lancegate.services.automation import jobs
from lancegate.services.automation.kinds import all_kinds
from lancegate.services.naming import check_name, named, taking

AnyRule = TypeVar("AnyRule", Schedule, Trigger)


@dataclass(frozen=True)
class JobOrder:
    kind: str
    table: TableRef
    options: Mapping[str, Any]


@dataclass(frozen=True)
class RuleView(Generic[AnyRule]):
    rule: AnyRule
    job: JobOrder
    may_edit: bool


def usable_kinds() -> list[str]:
    return [name for name, kind in all_kinds().items() if kind.action == Action.MAINTAIN and not kind.queued_by]


def list_rules(
    caller: Caller, model: type[AnyRule], *, table: TableRef | None = None, after: str = "", limit: int = 100
) -> Page[RuleView[AnyRule]]:
    """The caller's own, and those of the tables that they maintain without restriction."""
    decisions.note_read(caller, Action.MAINTAIN, table, f"list {_noun(model)}s")
    rows = model.objects.filter(name__gt=after).order_by("name")
    if table is not None:
        record = registry.find_table(table)
        rows = rows.filter(table_id=record.id) if record else rows.none()
    return take_page((view(caller, rule) for rule in rows if _sees(caller, rule)), limit, lambda each: each.rule.name)


def get(caller: Caller, model: type[AnyRule], name: str) -> RuleView[AnyRule]:
    rule = named(model, name)
    detail = f"read the {_noun(model)} {name}"
    if not _sees(caller, rule):
        decisions.refuse(caller, Action.MAINTAIN, None, f"The {_noun(model)} is another user's.", detail)
    decisions.note_read(caller, Action.MAINTAIN, owners.shown_ref(rule), detail)
    return view(caller, rule)


def to_edit(caller: Caller, model: type[AnyRule], name: str, verb: str) -> AnyRule:
    found, detail = get(caller, model, name), f"{verb} the {_noun(model)} {name}"
    if not found.may_edit:
        reason = f"Only {found.rule.user}, who last saved it, or an admin may do that."
        decisions.refuse(caller, Action.MAINTAIN, found.job.table, reason, detail)
    decisions.note_read(caller, Action.MAINTAIN, found.job.table, detail)
    return found.rule


def delete(caller: Caller, model: type[AnyRule], name: str) -> None:
    row_states.delete_unchanged(caller, to_edit(caller, model, name, "delete"))


def save(caller: Caller, rule: AnyRule, order: JobOrder | None) -> RuleView[AnyRule]:
    """Check the job as if the caller submitted it now. With no ``order`` the rule keeps its job."""
    check_name(rule.name, _noun(type(rule)))
    # A form resends the unchanged job. Skip its check when disabling, so that a broken rule can still be disabled.
    is_only_switched_off = not rule.enabled and rule.table_id is not None and order == view(caller, rule).job
    if order is not None and not is_only_switched_off:
        if order.kind not in usable_kinds():
            raise InvalidInput(f"kind: Use one of {', '.join(usable_kinds())}.", field="kind")
        job = jobs.prepare(caller, order.kind, order.table, order.options)
        # The options stay as typed, so that defaults are worked out from the table as it is each time.
        rule.kind, rule.options = order.kind, dict(order.options)
        rule.table_id, rule.table_name = job.table_id, job.table_name
    elif rule.enabled:
        jobs.prepare(caller, rule.kind, owners.target_ref(rule), rule.options, rule.table_id)
    owners.give_to(caller, rule)
    rule.last_error = None
    with taking(rule.name, _noun(type(rule))):
        row_states.check_unchanged(caller, rule)
        rule.save()
    return view(caller, rule)


def fire(rule: AnyRule, address: str = "", quiet: timedelta = timedelta()) -> Job:
    """Queue the rule's job unless it is queued already, and record on the rule how that went."""
    noun = _noun(type(rule))
    row = type(rule).objects.filter(pk=rule.pk)
    try:
        owner = owners.acting_as_owner(rule, noun, address)
        job = jobs.prepare(owner, rule.kind, owners.target_ref(rule), rule.options, rule.table_id)
        job.origin = f"{noun} {rule.name}"
        job = jobs.enqueue(job, coalesce=True, quiet=quiet)
    except LancegateError as error:
        row.update(last_fired_at=timezone.now(), last_error=states.storable(error.message))
        raise
    row.update(last_fired_at=timezone.now(), last_job_id=job.id, last_error=None)
    return job


def view(caller: Caller, rule: AnyRule) -> RuleView[AnyRule]:
    may_edit = not caller.viewed_by and (owners.owns(caller, rule) or jobs.is_admin(caller))
    return RuleView(rule, JobOrder(rule.kind, owners.shown_ref(rule), rule.options), may_edit)


def _sees(caller: Caller, rule: AnyRule) -> bool:
    return owners.owns(caller, rule) or jobs.oversees(caller, owners.present_ref(rule))


def _noun(model: type[AnyRule]) -> str:
    return model.__name__.lower()
