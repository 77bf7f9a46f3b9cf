"""LanceDB's grants and roles, kept as ordinary policies.

A role is the policy of that name, and a role binding attaches it. A grant is one allow statement: in the role's policy,
or in a policy of the user's or group's own whose name starts with ``grants.``. As in PostgreSQL, it
lifts no row filter.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.core.processes import locks
from lancegate.door.access import decisions
from lancegate.records.iam.evaluator import Resource
from lancegate.records.iam.models import Group, Policy, User
from lancegate.records.iam.statements import PLACEHOLDER
from lancegate.services.naming import as_part_of_name, check_name
from lancegate.services.people import policy_history
from lancegate.services.people.iam_changes import recorded

Subject = User | Group | str  # a string is a role
Document = dict[str, Any]

OWN_POLICY = "grants."
# Access to a namespace needs no right of its own, so granting USAGE stores nothing.
USAGE = "USAGE"
PRIVILEGES: dict[str, list[str]] = {
    "SELECT": [Action.SELECT],
    "INSERT": [Action.INSERT],
    "UPDATE": [Action.UPDATE],
    "DELETE": [Action.DELETE],
    "OPERATE": [Action.MAINTAIN],
    "CREATE_TABLE": [Action.CREATE_TABLE],
    "CREATE_NAMESPACE": [Action.CREATE_NAMESPACE],
    "CREATE_DATABASE": [Action.MANAGE_CATALOGS],
    "OWNERSHIP": ["data:*", "table:*", "namespace:*"],
}


@dataclass(frozen=True)
class Grant:
    subject: Subject
    resource: Resource
    privilege: str


def permit_looking(caller: Caller, detail: str) -> None:
    decisions.require_to_look(caller, Action.MANAGE_IAM, detail)


def list_grants(caller: Caller) -> Iterator[Grant]:
    """The policy statements that are equivalent to a grant. Denies, filters and masks cannot be expressed as grants."""
    permit_looking(caller, "list grants")
    for policy in Policy.objects.prefetch_related("users", "groups"):
        subjects: list[Subject] = [*_holders(policy)] if policy.name.startswith(OWN_POLICY) else [policy.name]
        for resource, privilege in filter(None, map(_as_grant, policy.statements)):
            yield from (Grant(subject, resource, privilege) for subject in subjects)


def add_grant(caller: Caller, grant: Grant) -> None:
    with _changing(caller, grant.subject, f"grant {_in_words(grant)}"):
        if grant.privilege == USAGE:
            return
        statement, policy = _statement(grant.resource, grant.privilege), _policy_of(grant.subject)
        policy.statements = [
            each for each in policy.statements if each != PLACEHOLDER and not _is_same(each, statement)
        ]
        policy.statements.append(statement)
        policy.save()
        if not isinstance(grant.subject, str):
            grant.subject.policies.add(policy)


def remove_grant(caller: Caller, grant: Grant) -> None:
    with _changing(caller, grant.subject, f"revoke {_in_words(grant)}"):
        policy = _policy_of(grant.subject)
        if grant.privilege == USAGE or policy.pk is None:
            return
        statement = _statement(grant.resource, grant.privilege)
        policy.statements = [each for each in policy.statements if not _is_same(each, statement)] or [PLACEHOLDER]
        policy.save()
        _drop_if_idle(policy)


def list_bindings(caller: Caller) -> list[tuple[User | Group, str]]:
    permit_looking(caller, "list role bindings")
    roles = Policy.objects.exclude(name__startswith=OWN_POLICY).prefetch_related("users", "groups")
    return [(holder, role.name) for role in roles for holder in _holders(role)]


def add_binding(caller: Caller, holder: User | Group, role: str) -> None:
    with _changing(caller, role, f"give the role {role[:150]} to {holder.name}"):
        policy = _policy_of(role)
        policy.save()
        holder.policies.add(policy)


def remove_binding(caller: Caller, holder: User | Group, role: str) -> None:
    with _changing(caller, role, f"take the role {role[:150]} from {holder.name}"):
        if (policy := _policy_of(role)).pk is not None:
            holder.policies.remove(policy)
            _drop_if_idle(policy)


def roles_of(*holders: User | Group) -> list[str]:
    names = {policy.name for holder in holders for policy in holder.policies.all()}
    return sorted(name for name in names if not name.startswith(OWN_POLICY))


@contextmanager
def _changing(caller: Caller, subject: Subject, detail: str) -> Iterator[None]:
    event = decisions.require_to_manage(caller, detail)
    with locks.hold("grants"), recorded(event, Policy, _policy_name(subject)):
        yield
        policy_history.note(caller, _policy_name(subject))


def _in_words(grant: Grant) -> str:
    subject = f"the role {grant.subject[:150]}" if isinstance(grant.subject, str) else grant.subject.name
    return f"{grant.privilege[:50]} on {grant.resource or 'everything'} for {subject}"


def _holders(policy: Policy) -> list[User | Group]:
    return [*policy.users.all(), *policy.groups.all()]


def _policy_name(subject: Subject) -> str:
    if not isinstance(subject, str):  # with the id, so that a later user of the same name inherits nothing
        kind, name = type(subject).__name__.lower(), as_part_of_name(subject.name[:100])
        return f"{OWN_POLICY}{kind}.{name}.{str(subject.pk)[-12:]}"
    check_name(subject, "role")
    if subject.startswith(OWN_POLICY):
        raise InvalidInput(f"A role's name cannot start with {OWN_POLICY!r}.")
    return subject


def _policy_of(subject: Subject) -> Policy:
    """The policy that holds the subject's grants, locked for update, or a new unsaved one."""
    name = _policy_name(subject)
    return Policy.objects.select_for_update().filter(name=name).first() or Policy(name=name, statements=[PLACEHOLDER])


def _drop_if_idle(policy: Policy) -> None:
    if policy.statements == [PLACEHOLDER] and (policy.name.startswith(OWN_POLICY) or not _holders(policy)):
        policy.delete()


def _statement(resource: Resource, privilege: str) -> Document:
    if privilege not in PRIVILEGES:
        raise InvalidInput(f"The privilege must be one of {', '.join([*PRIVILEGES, USAGE])}.")
    if privilege == "CREATE_DATABASE" and resource is not None:
        raise InvalidInput("CREATE_DATABASE can only be granted on the system.")
    if isinstance(resource, TableRef):
        resources = [str(resource)]
    elif resource is None:
        resources = ["*"]
    else:  # a table may bear the same name as a namespace, so this covers only what lies inside
        resources = [f"{resource}.*"]
    return {"effect": "allow", "actions": PRIVILEGES[privilege], "resources": resources, "keeps_row_filters": True}


def _is_same(statement: Document, grant: Document) -> bool:
    """Whether the statement is this grant. A plain allow counts too, as it gives the same privilege."""
    return statement | {"keeps_row_filters": True} == grant


def _as_grant(statement: Document) -> tuple[Resource, str] | None:
    pattern = statement["resources"][0]
    for privilege in (name for name, actions in PRIVILEGES.items() if actions == statement["actions"]):
        with suppress(InvalidInput):
            parse = NamespaceRef.parse if pattern.endswith(".*") else TableRef.parse
            resource = None if pattern == "*" else parse(pattern.removesuffix(".*"))
            if _is_same(statement, _statement(resource, privilege)):
                return resource, privilege
    return None
