"""Loads what the evaluator needs to know of a user."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from django.db.models import Q, QuerySet

from lancegate.core.actions import Action
from lancegate.core.caller import SYSTEM_USER, Caller
from lancegate.core.errors import Unauthenticated
from lancegate.core.names import NamePattern
from lancegate.core.processes import changes
from lancegate.records.iam.evaluator import Principal
from lancegate.records.iam.models import ApiKey, Policy, User
from lancegate.records.iam.scopes import parse_scope
from lancegate.records.iam.statements import Effect, Statement, parse_statements

_POLICY = ("name", "statements", "filters_saved_at")
_UPKEEP = Statement("built-in upkeep", 1, Effect.ALLOW, frozenset({Action.MAINTAIN}), (NamePattern.parse("*"),))
SYSTEM = Principal(SYSTEM_USER, statements=(_UPKEEP,))
_EVERYTHING = Statement("admins", 1, Effect.ALLOW, frozenset(Action), (NamePattern.parse("*"),))


def principal_of(caller: Caller) -> Principal:
    """The caller's user, within the scope of their key."""
    return _with_key((caller.user, caller.key_id))


def scoped_key(caller: Caller) -> str | None:
    """The id of the caller's key, if it has a scope. What such a key starts is owned by it and keeps its scope."""
    return caller.key_id if caller.key_id and principal_of(caller).scope else None


@changes.cached_until_change
def _with_key(user_and_key: tuple[str, str | None]) -> Principal:
    name, key_id = user_and_key
    principal = load_principal(name)
    if key_id is None:
        return principal
    key = ApiKey.objects.filter(id=key_id).first()
    if key is None:
        raise Unauthenticated("The API key has been revoked.")
    if key.scope is None:
        return principal
    # Drop the admin flag, so that admin-only operations cannot bypass the scope.
    statements = (_EVERYTHING,) if principal.is_admin else principal.statements
    return replace(principal, is_admin=False, statements=statements, scope=parse_scope(key.scope))


@changes.cached_until_change
def load_principal(name: str) -> Principal:
    if name == SYSTEM_USER:
        return SYSTEM
    for principal in _principals(User.objects.filter(name=name)):
        return principal
    raise Unauthenticated(f"The user {name!r} has been removed or disabled.")


def load_all_principals() -> list[Principal]:
    """Every enabled user, sorted by name."""
    return _principals(User.objects.all())


def load_principals_on(name: tuple[str, ...]) -> list[Principal]:
    """The admins, and the enabled users who hold a statement that covers this name, in the order of their names."""
    policies = Policy.objects.filter(name__in={each.policy for each in _all_statements(None) if each.covers(name)})
    holders = Q(is_admin=True) | Q(id__in=policies.values("users")) | Q(id__in=policies.values("groups__users"))
    return _principals(User.objects.all() if policies.filter(is_for_everyone=True) else User.objects.filter(holders))


def has_any_mask() -> bool:
    return any(each.has_masks for each in _all_statements(None))


@changes.cached_until_change
def _all_statements(_: None) -> list[Statement]:
    return load_all_statements()


def load_all_statements() -> list[Statement]:
    """The statements of every policy, whether or not anyone holds it."""
    return [each for row in Policy.objects.order_by("name").values_list(*_POLICY) for each in parse_statements(*row)]


def _principals(wanted: QuerySet[User]) -> list[Principal]:
    """Load the enabled users' principals in a fixed number of queries. Admins need no statements, and get none."""
    users = list(wanted.filter(is_active=True).order_by("name"))
    parsed: dict[str, tuple[Statement, ...]] = {}
    held: defaultdict[object, set[str]] = defaultdict(set)  # policy names by user id, with everyone's under None
    exempt: defaultdict[object, set[str]] = defaultdict(set)
    if not all(user.is_admin for user in users):
        policies = Policy.objects
        direct = policies.filter(users__in=wanted).values_list("users", *_POLICY)
        through_groups = policies.filter(groups__users__in=wanted).values_list("groups__users", *_POLICY)
        for_everyone: list[Any] = [(None, *row) for row in policies.filter(is_for_everyone=True).values_list(*_POLICY)]
        for user_id, name, *rules in [*direct, *through_groups, *for_everyone]:
            parsed[name] = parsed.get(name) or parse_statements(name, *rules)
            held[user_id].add(name)
        exceptions = policies.filter(except_groups__users__in=wanted).values_list("except_groups__users", "name")
        for user_id, name in exceptions:
            exempt[user_id].add(name)

    def statements(user: User) -> tuple[Statement, ...]:
        names = () if user.is_admin else sorted((held[user.id] | held[None]) - exempt[user.id])
        return tuple(statement for name in names for statement in parsed[name])

    return [Principal(user.name, user.is_admin, user.attributes, statements(user)) for user in users]
