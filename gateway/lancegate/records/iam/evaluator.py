"""Decides what a user may do. It is pure: the same principal and question give the same decision and reason."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lancegate.core.actions import NAMESPACE_ACTIONS, SERVER_ACTIONS, TABLE_ACTIONS, Action, Mask
from lancegate.core.expressions import fill_row_filter
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.records.iam.statements import Statement

Resource = TableRef | NamespaceRef | None  # None is the server itself


@dataclass(frozen=True)
class Principal:
    """A user, with the statements of their own policies and their groups'."""

    name: str
    is_admin: bool = False
    attributes: Mapping[str, object] = field(default_factory=dict)
    statements: tuple[Statement, ...] = ()
    scope: Statement | None = None  # that of the key in use, outside which nothing is allowed


@dataclass(frozen=True)
class Decision:
    allowed: bool
    reason: str
    statements: tuple[Statement, ...] = ()
    # A row is admitted if it passes at least one filter of every group. An empty group admits nothing.
    row_filters: tuple[tuple[str, ...], ...] = ()
    masks: Mapping[str, Mask] = field(default_factory=dict)

    @property
    def is_unrestricted(self) -> bool:
        return self.allowed and not self.row_filters and not self.masks


def decide(principal: Principal, action: Action, resource: Resource) -> Decision:
    """Decide one action. On a table, the filters and masks of the user's reads bind every other action too."""
    if (scope := principal.scope) and not (action in scope.actions and scope.covers(_name_of(resource))):
        return Decision(False, "It is outside the scope of this API key.")
    decision = _decide_alone(principal, action, resource)
    if not decision.allowed or action is Action.SELECT or not isinstance(resource, TableRef):
        return decision
    reading = _decide_alone(principal, Action.SELECT, resource)
    return narrowed(decision, reading) if reading.allowed else decision


def narrowed(decision: Decision, by: Decision) -> Decision:
    """The first decision, under the row filters and masks of both."""
    statements = decision.statements + tuple(s for s in by.statements if s not in decision.statements)
    row_filters = tuple(dict.fromkeys(decision.row_filters + by.row_filters))
    return Decision(decision.allowed, decision.reason, statements, row_filters, _strictest_masks(statements))


def may_use(principal: Principal, table: TableRef) -> bool:
    """Whether a listing shows this table: some action on it is allowed."""
    return principal.is_admin or bool(_allowed_actions(principal, table.parts) & TABLE_ACTIONS)


def may_enter(principal: Principal, namespace: NamespaceRef) -> bool:
    """Whether a listing shows this namespace: an allow reaches it or into it, and no deny covers all of that."""
    if principal.is_admin or _allowed_actions(principal, namespace.parts) & NAMESPACE_ACTIONS:
        return True
    anything_inside = (*namespace.parts, "")
    denied = {
        action for s in principal.statements if not s.allows and s.covers(anything_inside) for action in s.actions
    }

    def reached(statement: Statement) -> frozenset[Action]:
        reaches = any(pattern.reaches_below(namespace.parts) for pattern in statement.resources)
        return statement.actions if statement.allows and reaches else frozenset()

    actions = frozenset[Action]().union(*map(reached, principal.statements)) - denied - SERVER_ACTIONS
    return bool(actions & reached(principal.scope) if principal.scope else actions)


def _allowed_actions(principal: Principal, name: tuple[str, ...]) -> set[Action]:
    allowed: set[Action] = set()
    denied: set[Action] = set()
    for statement in principal.statements:
        if statement.covers(name):
            (allowed if statement.allows else denied).update(statement.actions)
    if principal.scope:
        allowed &= principal.scope.actions if principal.scope.covers(name) else set()
    return allowed - denied


def _name_of(resource: Resource) -> tuple[str, ...]:
    return resource.parts if resource is not None else ("",)


def _decide_alone(principal: Principal, action: Action, resource: Resource) -> Decision:
    if principal.is_admin:
        return Decision(True, f"{principal.name} is an admin.")
    name = _name_of(resource)
    matching = [s for s in principal.statements if action in s.actions and s.covers(name)]
    if denies := tuple(statement for statement in matching if not statement.allows):
        return Decision(False, f"Denied by {denies[0]}.", denies)
    if not matching:
        return Decision(False, "No policy allows it.")
    reason = f"Allowed by {' and '.join(map(str, matching))}."
    allows = tuple(matching)
    templates = [statement.row_filter for statement in allows if statement.row_filter is not None]
    if not templates or any(each.row_filter is None and not each.keeps_row_filters for each in allows):
        return Decision(True, reason, allows, (), _strictest_masks(allows))
    variables = {**principal.attributes, "name": principal.name}
    filled = [fill_row_filter(template, variables) for template in templates]
    if None in filled:
        reason += " A row filter needs an attribute that the user lacks, and admits nothing."
    return Decision(True, reason, allows, (tuple(dict.fromkeys(filter(None, filled))),), _strictest_masks(allows))


def _strictest_masks(statements: tuple[Statement, ...]) -> dict[str, Mask]:
    masks: dict[str, Mask] = {}
    for statement in statements:
        for column, mask in statement.masks.items():
            masks[column] = mask.or_stricter(masks.get(column))
    return masks
