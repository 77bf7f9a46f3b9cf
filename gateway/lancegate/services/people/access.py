"""Inspecting permissions: who can use a table, viewing as a user, and trying a filter before saving it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

from django.db.models import Q

from lancegate.core.actions import TABLE_ACTIONS, Action
from lancegate.core.caller import VIEWING_IS_READ_ONLY, Caller
from lancegate.core.errors import Conflict, Forbidden, LancegateError
from lancegate.core.expressions.lexer import fill_row_filter
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import listings
from lancegate.door.reads import scanning
from lancegate.records.iam import evaluator
from lancegate.records.iam.models import EVERYONE, User
from lancegate.records.iam.principals import load_principals_on
from lancegate.records.iam.statements import Statement, parse_statements
from lancegate.services import naming

MAX_PREVIEWS = 20


@dataclass(frozen=True)
class Holder:
    """A user whom some statement allows or denies something on a table, or an admin."""

    user: str
    is_admin: bool
    actions: list[Action]
    reading: evaluator.Decision
    statements: list[Statement]


@dataclass(frozen=True)
class Preview:
    statement: int
    table: TableRef
    user: str | None  # None if the filter is the same for everyone
    admitted: int | None = None
    total: int | None = None
    problem: str | None = None


def holders(caller: Caller, table: TableRef) -> list[Holder]:
    decisions.require_to_look(caller, Action.MANAGE_IAM, f"list who can use {table}")
    found = []
    for principal in load_principals_on(table.parts):
        decided = {each: decisions.decide(principal, each, table) for each in Action if each in TABLE_ACTIONS}
        statements = {str(statement): statement for decision in decided.values() for statement in decision.statements}
        if principal.is_admin or statements:
            allowed = [action for action, decision in decided.items() if decision.allowed]
            found.append(
                Holder(principal.name, principal.is_admin, allowed, decided[Action.SELECT], list(statements.values()))
            )
    return found


def view_as(caller: Caller, user: str) -> Caller:
    """A read-only caller with another user's rights. Its audit records carry both names."""
    decisions.require_to_look(caller, Action.MANAGE_IAM, f"view as {user}")
    if not naming.named(User, user).is_active:
        raise Conflict(f"The user {user!r} is disabled, and so sees nothing.")
    return replace(caller, user=user, viewed_by=caller.user)


def check_method(caller: Caller, method: str, *, post_reads: bool = False) -> None:
    """Refuse HTTP methods that write while viewing as another user.

    The door already refuses changes to data. This also covers what a user owns, such as keys and jobs. ``post_reads``
    is for a route that takes a POST only because its query is too long for a URL.
    """
    if caller.viewed_by and method not in ("GET", "HEAD") and not (post_reads and method == "POST"):
        raise Forbidden(VIEWING_IS_READ_ONLY)


def preview_policy(
    caller: Caller,
    *,
    statements: object,
    users: Sequence[str] = (),
    groups: Sequence[str] = (),
    except_groups: Sequence[str] = (),
) -> list[Preview]:
    """Count the rows that each allow or restrict admits among those that the caller sees, for a few cases."""
    decisions.require_to_look(caller, Action.MANAGE_IAM, "preview a policy")
    admitting = [statement for statement in parse_statements("preview", statements) if not statement.denies]
    holding = Q(name__in=users) | Q(groups__name__in=groups) | (Q(is_admin=False) if EVERYONE in groups else Q())
    named = User.objects.filter(holding).exclude(groups__name__in=except_groups).distinct()
    attached: list[User | None] = list(named.order_by("name")[:MAX_PREVIEWS])
    names = [listed.ref for listed in listings.usable_tables(caller, None)]
    cases = (
        (statement, ref, user)
        for statement in admitting
        for ref, user in product(
            [ref for ref in names if any(pattern.matches(ref.parts) for pattern in statement.resources)],
            attached if attached and "${user." in (statement.row_filter or "") else [None],
        )
    )
    return [_preview(caller, *case) for case in islice(cases, MAX_PREVIEWS)]


def _preview(caller: Caller, statement: Statement, ref: TableRef, user: User | None) -> Preview:
    preview = Preview(statement.number, ref, user.name if user else None)
    try:
        table = open_table(caller, ref, Action.SELECT, detail="preview a policy")
        total = scanning.count(table)
        if statement.row_filter is None:
            return replace(preview, admitted=total, total=total)
        where = fill_row_filter(statement.row_filter, {**user.attributes, "name": user.name} if user else {})
        if where is None and user is None:
            return replace(preview, total=total, problem="The filter depends on the user. Attach one to see a count.")
        if where is None:
            return replace(preview, admitted=0, total=total, problem="The user lacks an attribute that it needs.")
        return replace(preview, admitted=scanning.count(table, where), total=total)
    except LancegateError as error:
        return replace(preview, problem=error.message)
