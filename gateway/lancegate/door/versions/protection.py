"""A table's saved checks, and the mark that lets its main change only by a publish."""

from dataclasses import asdict, dataclass
from uuid import UUID

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.checks import NO_CHECKS, Checks
from lancegate.core.guards import State
from lancegate.core.names import TableRef
from lancegate.core.processes import changes
from lancegate.door.access import commits
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.versions import checks
from lancegate.records.publishing.models import PublishRules


@dataclass(frozen=True)
class Protection:
    protected: bool
    checks: Checks | None  # None under a row filter or a mask: a check may quote values, and bounds the row count


def get_protection(table: OpenTable) -> Protection:
    table.expect(Action.SELECT)
    return Protection(is_protected(table.id), None if table.is_restricted else saved_checks(table))


def saved_checks(table: OpenTable) -> Checks:
    """They may quote values, so show them only to an unrestricted caller."""
    rules = PublishRules.objects.filter(table_id=table.id).first()
    return rules.checks if rules else NO_CHECKS


def state(table: OpenTable) -> State:
    rules = PublishRules.objects.filter(table_id=table.id).first()
    checks = None if table.is_restricted else rules.checks if rules else NO_CHECKS
    return State("protection", table.id, bool(rules and rules.protected), checks)


def open_to_protect(caller: Caller, ref: TableRef) -> OpenTable:
    return open_table(caller, ref, Action.ALTER_TABLE, also=[Action.SELECT], unrestricted=True, detail="set protection")


def set_protection(table: OpenTable, *, protected: bool | None = None, saved: Checks | None = None) -> Protection:
    """Set the protected flag and the saved checks. An argument that is None leaves its setting unchanged."""
    table.expect_unrestricted(Action.ALTER_TABLE)
    values = {} if protected is None else {"protected": protected}
    # Under the write lock, so that no write or publish that began under the old rules commits after this returns.
    with commits.write_lock(table, commits.Change.REFERENCE) as current:
        table.caller.expects.check(state(current))
        if saved is not None:
            checks.validate(current, saved)
            values |= asdict(saved)
        PublishRules.objects.update_or_create(table_id=table.id, defaults=values)
    return get_protection(table)


def refuse_if_protected(table: OpenTable) -> None:
    if table.branch is None and is_protected(table.id):
        table.refuse("Its main is protected: write to a branch, and publish that.")


@changes.cached_until_change
def is_protected(table_id: UUID) -> bool:
    return PublishRules.objects.filter(table_id=table_id, protected=True).exists()
