"""Loads what the evaluator needs to know of a user."""

from lancegate.core import changes
from lancegate.core.actions import Action
from lancegate.core.caller import SYSTEM_USER
from lancegate.core.errors import Unauthenticated
from lancegate.core.names import NamePattern
from lancegate.iam.evaluator import Principal
from lancegate.iam.models import Policy, User
from lancegate.iam.statements import Statement, parse_statements

_UPKEEP = Statement("built-in upkeep", 1, True, frozenset({Action.MAINTAIN}), (NamePattern.parse("*"),))
SYSTEM = Principal(SYSTEM_USER, statements=(_UPKEEP,))


@changes.cached_until_change
def load_principal(name: str) -> Principal:
    if name == SYSTEM_USER:
        return SYSTEM
    user = User.objects.filter(name=name, is_active=True).first()
    if user is None:
        raise Unauthenticated(f"The user {name!r} has been removed or disabled.")
    if user.is_admin:
        return Principal(user.name, True, user.attributes)
    own = Policy.objects.filter(users=user).values_list("name", "statements")
    inherited = Policy.objects.filter(groups__users=user).values_list("name", "statements")
    policies = sorted(dict([*own, *inherited]).items())
    statements = tuple(statement for policy in policies for statement in parse_statements(*policy))
    return Principal(user.name, False, user.attributes, statements)
