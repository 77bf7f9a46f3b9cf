"""Decides what a user may do. It is pure: the same principal and question give the same decision and reason."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from lancegate.core.actions import NAMESPACE_ACTIONS, SERVER_ACTIONS, TABLE_ACTIONS, Action, Mask, strictest
from lancegate.core.expressions.lexer import fill_row_filter
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.records.iam.statements import TAG_KEY, Effect, Statement

Resource = TableRef | NamespaceRef | None  # None is the server itself
_IMPLIED = {Action.READ_HISTORY}  # an allow of these alone grants nothing


@dataclass(frozen=True)
class Principal:
    """A user, with the statements of their own policies and their groups'."""

    name: str
    is_admin: bool = False
    attributes: Mapping[str, object] = field(default_factory=dict)
    statements: tuple[Statement, ...] = ()
    scope: Statement | None = None  # the scope of the API key in use, outside which nothing is allowed

    @cached_property
    def masking(self) -> tuple[Statement, ...]:
        return () if self.is_admin else tuple(each for each in self.statements if each.has_masks)

    @cached_property
    def history_denies(self) -> tuple[Statement, ...]:
        """The statements that deny reading history but not SELECT.

        Where one denies both, tags and branches are governed by their own actions.
        """
        found = (each for each in self.statements if each.denies and Action.READ_HISTORY in each.actions)
        return tuple(each for each in found if Action.SELECT not in each.actions)


@dataclass(frozen=True)
class Decision:
    allowed: bool
    reason: str
    statements: tuple[Statement, ...] = ()
    # A row is admitted if it passes at least one filter of every group. An empty group admits nothing.
    row_filters: tuple[tuple[str, ...], ...] = ()
    masks: Mapping[str, Mask] = field(default_factory=dict)  # by column or, until the door looks tags up, by tag
    hides_history: bool = False
    # The user's statements with masks, on any table. The door finds the columns that they cover through a tag, or
    # through a column that they were copied from, and adds those to ``labelled`` and to ``masks``.
    masking: tuple[Statement, ...] = ()
    labelled: Mapping[str, Mask] = field(default_factory=dict)

    @property
    def is_unrestricted(self) -> bool:
        return self.allowed and not self.row_filters and not self.masks


def decide(principal: Principal, action: Action, resource: Resource) -> Decision:
    """Decide one action. On a table, the filters and masks of the user's reads bind every other action too."""
    granted = Action.SELECT if action is Action.READ_HISTORY else action
    if (scope := principal.scope) and not (granted in scope.actions and scope.covers(_name_of(resource))):
        return Decision(False, "It is outside the scope of this API key.")
    if principal.is_admin:
        return Decision(True, f"{principal.name} is an admin.")
    name = _name_of(resource)
    covering = [each for each in principal.statements if each.covers(name)]
    decision = _by_allows(principal, granted, covering)
    if not decision.allowed or not isinstance(resource, TableRef):
        return decision
    hiding = tuple(each for each in principal.history_denies if each.covers(name))
    if hiding and action in (Action.READ_HISTORY, Action.DIRECT_STORAGE):  # a table's files hold all its versions
        return Decision(False, f"{Action.READ_HISTORY} is denied by {hiding[0]}.", hiding)
    if granted is not Action.SELECT and (reading := _by_allows(principal, Action.SELECT, covering)).allowed:
        decision = narrowed(decision, reading)
    for each in covering:
        if each.effect is Effect.RESTRICT and not each.actions.isdisjoint((granted, Action.SELECT)):
            restriction = _under(principal, (each,), f"Restricted by {each}.", is_filtered=each.row_filter is not None)
            decision = replace(narrowed(decision, restriction), reason=f"{decision.reason} {restriction.reason}")
    return replace(decision, hides_history=bool(hiding), masking=principal.masking)


def narrowed(decision: Decision, by: Decision) -> Decision:
    """The first decision, under the row filters and masks of both."""
    return replace(
        decision,
        statements=decision.statements + tuple(each for each in by.statements if each not in decision.statements),
        row_filters=tuple(dict.fromkeys(decision.row_filters + by.row_filters)),
        masks=strictest([*decision.masks.items(), *by.masks.items()]),
        labelled=strictest([*decision.labelled.items(), *by.labelled.items()]),
    )


def may_use(principal: Principal, table: TableRef) -> bool:
    """Whether a listing shows this table: some action on it is allowed."""
    return principal.is_admin or bool(_allowed_actions(principal, table.parts) & TABLE_ACTIONS - _IMPLIED)


def may_enter(principal: Principal, namespace: NamespaceRef) -> bool:
    """Whether a listing shows this namespace: an allow reaches it or into it, and no deny covers all of that."""
    if principal.is_admin or _allowed_actions(principal, namespace.parts) & NAMESPACE_ACTIONS:
        return True
    anything_inside = (*namespace.parts, "")
    denied = {action for s in principal.statements if s.denies and s.covers(anything_inside) for action in s.actions}

    def reached(statement: Statement) -> frozenset[Action]:
        reaches = any(pattern.reaches_below(namespace.parts) for pattern in statement.resources)
        return statement.actions if statement.allows and reaches else frozenset()

    actions = frozenset[Action]().union(*map(reached, principal.statements)) - denied - SERVER_ACTIONS - _IMPLIED
    return bool(actions & reached(principal.scope) if principal.scope else actions)


def _allowed_actions(principal: Principal, name: tuple[str, ...]) -> set[Action]:
    allowed: set[Action] = set()
    denied: set[Action] = set()
    for statement in principal.statements:
        if statement.effect is not Effect.RESTRICT and statement.covers(name):
            (allowed if statement.allows else denied).update(statement.actions)
    if principal.scope:
        allowed &= principal.scope.actions if principal.scope.covers(name) else set()
    return allowed - denied


def _name_of(resource: Resource) -> tuple[str, ...]:
    return resource.parts if resource is not None else ("",)


def _by_allows(principal: Principal, action: Action, covering: list[Statement]) -> Decision:
    matching = [each for each in covering if action in each.actions]
    if denies := tuple(each for each in matching if each.denies):
        return Decision(False, f"Denied by {denies[0]}.", denies)
    if not (allows := tuple(each for each in matching if each.allows)):
        return Decision(False, "No policy allows it.")
    is_filtered = any(each.row_filter is not None for each in allows) and all(
        each.row_filter is not None or each.keeps_row_filters for each in allows
    )
    return _under(principal, allows, f"Allowed by {' and '.join(map(str, allows))}.", is_filtered=is_filtered)


def _under(principal: Principal, statements: tuple[Statement, ...], reason: str, *, is_filtered: bool) -> Decision:
    """An allow for the rows that pass any of these statements' filters, with all of their masks applied."""
    masks = strictest(
        (prefix + key, mask)
        for each in statements
        for prefix, some in (("", each.masks), (TAG_KEY, each.tag_masks))
        for key, mask in some.items()
    )
    if not is_filtered:
        return Decision(True, reason, statements, (), masks)
    variables = {**principal.attributes, "name": principal.name}
    filled = [fill_row_filter(each.row_filter, variables) for each in statements if each.row_filter is not None]
    if None in filled:
        reason += " A row filter needs an attribute that the user lacks, and admits nothing."
    return Decision(True, reason, statements, (tuple(dict.fromkeys(filter(None, filled))),), masks)
