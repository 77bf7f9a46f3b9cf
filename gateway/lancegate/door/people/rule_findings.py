"""Finds stored rules that fit nothing, or that hide more than they say because a column's fate is unknown."""

import logging
import time
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from lancegate.core.actions import SERVER_ACTIONS, Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, LancegateError
from lancegate.core.guards import State
from lancegate.core.lineage import Lineage
from lancegate.core.names import NamePattern, TableRef
from lancegate.door.access import decisions, metadata
from lancegate.door.people import labels, lineage, policy_checks
from lancegate.door.people.lineage import View
from lancegate.records.catalog.models import Namespace, Table
from lancegate.records.iam.models import Policy
from lancegate.records.iam.principals import load_all_statements
from lancegate.records.iam.statements import PLACEHOLDER, Statement, parse_statements
from lancegate.records.labels.models import ColumnOrigin
from lancegate.records.lineage import detached
from lancegate.records.lineage.models import ColumnHistory
from lancegate.records.views.registry import plain_ref, plain_views

logger = logging.getLogger(__name__)

FITS_NOTHING = "rule_fits_nothing"
UNCERTAIN_COLUMNS = "uncertain_columns"
REST_FACTOR = 20  # a sweep then sleeps this many times as long as it ran, which bounds its load


class RuleFinding(NamedTuple):
    kind: str
    policy: str
    resource: TableRef | NamePattern
    message: str


def find(caller: Caller) -> list[RuleFinding]:
    """List the findings. They quote policies, so only a caller who manages policies gets any."""
    if not decisions.may(caller, Action.MANAGE_IAM):
        return []
    found = [
        RuleFinding(FITS_NOTHING, name, NamePattern.parse(resource), message)
        for name, misfits in Policy.objects.order_by("name").values_list("name", "misfits")
        for resource, message in misfits
    ]
    doubted = {row.table_id: row for row in ColumnHistory.objects.filter(has_doubts=True)}
    ids = ColumnHistory.objects.filter(has_doubts=True).values("table_id")
    binding = [each for each in load_all_statements() if each.narrows] if doubted else []
    for table in Table.objects.filter(id__in=ids, state=Table.State.PRESENT):
        row = doubted.get(table.id)
        for statement in binding:
            if row and statement.covers(table.ref.parts):
                found += _doubts(statement, table, lineage.last_seen(row))
    return found


def review(policy: Policy) -> None:
    """Store which of the policy's rules fit nothing, so that listing findings need not wait to open tables."""
    statements = parse_statements(policy.name, policy.statements)
    misfits = [
        [str(each.resource), each.message]
        for statement, document in zip(statements, policy.statements, strict=True)
        if document != PLACEHOLDER
        for each in _misfits(statement, document)
    ]
    if misfits != policy.misfits:
        Policy.objects.filter(pk=policy.pk, updated_at=policy.updated_at).update(misfits=misfits)


def sweep() -> None:
    started = time.monotonic()
    _follow_new_tables()
    for policy in Policy.objects.all():
        review(policy)
    time.sleep((time.monotonic() - started) * REST_FACTOR)


def _misfits(statement: Statement, document: dict[str, object]) -> Iterator[RuleFinding]:
    def finding(pattern: NamePattern, problem: str) -> RuleFinding:
        return RuleFinding(FITS_NOTHING, statement.policy, pattern, f"In {statement}: {problem}")

    try:
        policy_checks.check_names(statement, document)
        if statement.masks:
            policy_checks.check_masks(statement)
        if statement.tag_masks:
            policy_checks.check_tags(statement)
        if statement.row_filter is not None:
            _check_filter_fits_one(statement, statement.row_filter)
    except InvalidInput as error:
        yield finding(statement.resources[0], error.message)
        return
    for pattern in statement.resources if statement.protects and statement.actions - SERVER_ACTIONS else ():
        if not _names_something(pattern):
            yield finding(pattern, f"{pattern} matches no table.{policy_checks.suggestion(pattern)}")


def _names_something(pattern: NamePattern) -> bool:
    if pattern.matches_everything or next(policy_checks.matching([pattern]), None):
        return True
    if any(pattern.matches(plain_ref(view).parts) for view in plain_views()):
        return True
    place = str(pattern).removesuffix(".*")  # an empty namespace counts, since tables may be added to it
    return Namespace.objects.filter(full_name=place).exists() or Namespace.objects.filter(parent_name=place).exists()


def _check_filter_fits_one(statement: Statement, row_filter: str) -> None:
    failure = None
    for ref, view in policy_checks.views(statement.resources):
        try:
            policy_checks.check_row_filter(row_filter, {ref: view.schema})
        except InvalidInput as error:
            failure = InvalidInput(f"{error.message} It admits no row.")
        else:
            return
    if failure:
        raise failure


def _doubts(statement: Statement, table: Table, view: View) -> Iterator[RuleFinding]:
    ref = table.ref

    def finding(problem: str) -> RuleFinding:
        return RuleFinding(UNCERTAIN_COLUMNS, statement.policy, ref, f"In {statement}: {problem}")

    doubted = {column: view.mask_names(statement, column, ref)[1] for column in statement.masks}
    for column, tag in labels.tags_of(table.id) if statement.tag_masks else ():
        if tag in statement.tag_masks:
            doubted.setdefault(column, view.lineage.names_for(column, view.fields)[1])
    for column, possible in doubted.items():
        if names := [field.name for field in view.fields if field.name in possible]:
            yield finding(f"What became of {column!r} is not certain, so its mask also covers {', '.join(names)}.")
    if moved := sorted(view.misleading_names(statement)):
        yield finding(f"The name {moved[0]!r} has passed to another column, so the row filter admits no row.")


def confirm_columns(caller: Caller, ref: TableRef) -> None:
    """Clear a table's lineage doubts. Its rules then follow only the current column names and the certain renames."""
    decisions.require(caller, Action.MANAGE_IAM, detail=f"confirm the columns of {ref}")

    def confirmed(found: Lineage) -> Lineage:
        caller.expects.check(_state(found))
        return found.without_doubts()

    lineage.catch_up(metadata.look_up(ref)[0], confirmed)


def columns_state(caller: Caller, ref: TableRef) -> State:
    """What ``confirm_columns`` would confirm."""
    decisions.require_to_look(caller, Action.MANAGE_IAM, "list findings")
    return _state(lineage.catch_up(metadata.look_up(ref)[0]))


def _state(found: Lineage) -> State:
    return State("lineage", found.fields, found.steps, found.handovers)


def _follow_new_tables() -> None:
    """Record the lineage of tables newly covered by a mask or filter, before a vacuum can delete their history."""
    patterns = {each for rule in load_all_statements() if rule.narrows for each in rule.resources}
    known = set(ColumnHistory.objects.values_list("table_id", flat=True)) if patterns else set()
    copies = Table.objects.filter(id__in=ColumnOrigin.objects.values("table_id"), state=Table.State.PRESENT)
    for table in chain(policy_checks.matching(patterns), copies.select_related("catalog") if patterns else ()):
        if table.id not in known:
            try:
                lineage.catch_up(table)
            except LancegateError as error:
                logger.debug("Cannot read the columns of %s: %s", table, error.message)
    detached.remove_leftovers()
