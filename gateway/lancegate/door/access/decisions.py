"""Asks the policy evaluator for decisions, and writes an audit record for each one that is acted on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from lancegate.core.actions import Action
from lancegate.core.caller import VIEWING_IS_READ_ONLY, Caller
from lancegate.core.errors import Forbidden
from lancegate.core.names import TableRef
from lancegate.door.people import labels
from lancegate.door.transfers import dead_letters
from lancegate.records.audit import log
from lancegate.records.audit.models import Result
from lancegate.records.catalog import registry
from lancegate.records.iam import evaluator
from lancegate.records.iam.evaluator import Decision, Principal, Resource
from lancegate.records.iam.principals import principal_of

NEEDS_ALL = f"It also needs {Action.SELECT} with no row filter and no mask."
_READING = (Action.SELECT, Action.READ_HISTORY, Action.USE_MODEL, Action.READ_AUDIT)


def decide(principal: Principal, action: Action, resource: Resource) -> Decision:
    """Evaluate policies and column labels. Reading a dead-letter table needs unrestricted access to its sources."""
    decision = _with_labels(principal, action, resource)
    is_read = action in (Action.SELECT, Action.READ_HISTORY)
    if decision.allowed and is_read and not principal.is_admin and isinstance(resource, TableRef):
        sources = dead_letters.sources_of(resource)
        if not all(_with_labels(principal, Action.SELECT, source).is_unrestricted for source in sources):
            return Decision(
                False,
                f"It holds a sink's dead letters, which need {action} with no filter or mask on the sink's table.",
            )
    return decision


def _with_labels(principal: Principal, action: Action, resource: Resource) -> Decision:
    decision = evaluator.decide(principal, action, resource)
    is_needed = decision.masking and labels.labelled_tables(None)
    record = registry.find_table(resource) if is_needed and isinstance(resource, TableRef) else None
    return labels.applied(decision, record.id if record else None)


def evaluate(
    caller: Caller,
    action: Action,
    resource: Resource = None,
    *,
    also: Sequence[Action] = (),
    unrestricted: bool = False,
) -> Decision:
    """What would be decided, without acting on it: for choosing which controls to show.

    The actions in ``also`` must be allowed too, and their restrictions add up. ``unrestricted`` is for whatever would
    carry data past a rule or destroy hidden rows: the caller must be able to read every row and column.
    """
    principal = principal_of(caller)
    if caller.viewed_by and any(each not in _READING for each in (action, *also)):
        return Decision(False, VIEWING_IS_READ_ONLY)
    decision = decide(principal, action, resource)
    for other in also:
        extra = decide(principal, other, resource)
        if not extra.allowed:
            return replace(extra, reason=f"It also needs {other}. {extra.reason}")
        decision = evaluator.narrowed(decision, extra)
    if unrestricted and decision.allowed:
        reading = decide(principal, Action.SELECT, resource)
        if not (decision.is_unrestricted and reading.is_unrestricted):
            return Decision(False, NEEDS_ALL)
    return decision


def may(caller: Caller, action: Action, resource: Resource = None, *, unrestricted: bool = False) -> bool:
    return evaluate(caller, action, resource, unrestricted=unrestricted).allowed


def check(caller: Caller, action: Action, resource: Resource, detail: str, **needs: Any) -> Decision:
    """Audit and raise a refusal, but do not audit a success. Before acting, call ``require`` or open the table."""
    if not (decision := evaluate(caller, action, resource, **needs)).allowed:
        refuse(caller, action, resource, decision.reason, detail)
    return decision


def require(
    caller: Caller, action: Action, resource: Resource = None, *, unrestricted: bool = False, detail: str = ""
) -> Decision:
    """Decide and record an action that opens no table. Call it before any transaction begins."""
    decision = check(caller, action, resource, detail, unrestricted=unrestricted)
    log.record(entry(caller, action, True, resource, detail))
    return decision


def require_to_manage(caller: Caller, detail: str) -> int:
    """As ``require``, for a change to a user, group or policy. Returns the id of the audit record."""
    return require_to_manage_all(caller, [detail])[0]


def require_to_manage_all(caller: Caller, details: Sequence[str]) -> list[int]:
    """As ``require_to_manage``, with a record for each of several changes."""
    check(caller, Action.MANAGE_IAM, None, details[0])
    return log.record(*(entry(caller, Action.MANAGE_IAM, True, None, detail) for detail in details))


def entry(caller: Caller, action: str, allowed: bool, resource: Resource, detail: str) -> log.Entry:
    """Build an audit entry. It includes the named table's id, so that it can still be found after a rename."""
    record = registry.find_table(resource) if isinstance(resource, TableRef) else None
    return log.Entry(caller, action, allowed, str(resource or ""), record.id if record else None, detail=detail)


def require_to_look(caller: Caller, action: Action, detail: str) -> None:
    """As ``require``, for a server action that changes nothing, so that repeats fold into one record."""
    check(caller, action, None, detail)
    note_read(caller, action, None, detail)


def note_read(caller: Caller, action: str, resource: Resource, detail: str = "") -> None:
    """Audit a read that needs no permission, because it shows callers only what is theirs."""
    log.record_reads([entry(caller, action, True, resource, detail)._replace(result=Result.SERVED)])


def refuse(caller: Caller, action: Action, resource: Resource, reason: str, detail: str = "") -> NoReturn:
    log.record_refusal(entry(caller, action, False, resource, f"{detail} {reason}".strip()))
    target = f" on {resource}" if resource else ""
    raise Forbidden(f"{caller.user} is not allowed {action}{target}. {reason}")
