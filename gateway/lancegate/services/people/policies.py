"""Policies, checked when they are saved, and the question "may this user do this, and why?"."""

import time
from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet

from lancegate.core.actions import NAMESPACE_ACTIONS, SERVER_ACTIONS, Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.door.access import decisions
from lancegate.door.people import policy_checks, rule_findings
from lancegate.records import row_states
from lancegate.records.iam import evaluator
from lancegate.records.iam.models import EVERYONE, Group, Policy, User
from lancegate.records.iam.principals import load_principal
from lancegate.services.naming import all_named, named, save_new
from lancegate.services.people import policy_history
from lancegate.services.people.iam_changes import recorded


def list_policies(caller: Caller) -> QuerySet[Policy]:
    decisions.require_to_look(caller, Action.MANAGE_IAM, "list policies")
    return Policy.objects.prefetch_related("users", "groups", "except_groups").order_by("name")


def get_policy(caller: Caller, name: str) -> Policy:
    decisions.require_to_look(caller, Action.MANAGE_IAM, f"read the policy {name}")
    return named(Policy, name)


def reaching(user: User) -> list[tuple[str, str]]:
    """The name of each policy that applies to the user, with each way in which it does."""
    policies = Policy.objects.exclude(except_groups__users=user).order_by("name")
    through = policies.filter(groups__users=user).values_list("name", "groups__name")
    return [
        *((each.name, "Attached directly") for each in policies.filter(users=user)),
        *((name, f"Through the group {group}") for name, group in through),
        *((each.name, "For everyone") for each in policies.filter(is_for_everyone=True) if not user.is_admin),
    ]


def create_policy(
    caller: Caller,
    name: str,
    *,
    statements: object,
    users: Sequence[str] = (),
    groups: Sequence[str] = (),
    except_groups: Sequence[str] = (),
) -> Policy:
    event = decisions.require_to_manage(caller, f"create the policy {name}")
    policy_checks.check(name, statements)
    policy = Policy(name=name)
    set_statements(policy, statements)
    with recorded(event, Policy, name):
        save_new(policy)
        attach(policy, users, groups, except_groups)
        policy_history.note(caller, name)
    rule_findings.review(policy)
    return policy


def change_policy(
    caller: Caller,
    name: str,
    *,
    statements: object = None,
    users: Sequence[str] | None = None,
    groups: Sequence[str] | None = None,
    except_groups: Sequence[str] | None = None,
) -> Policy:
    event = decisions.require_to_manage(caller, f"change the policy {name}")
    if statements is not None:
        policy_checks.check(name, statements, stored=named(Policy, name).statements)
    with recorded(event, Policy, name):
        policy = named(Policy, name, to_change=True)
        row_states.check_unchanged(caller, policy)
        if statements is not None:
            set_statements(policy, statements)
        policy.save()
        attach(policy, users, groups, except_groups)
        policy_history.note(caller, name)
    rule_findings.review(policy)
    return policy


def delete_policy(caller: Caller, name: str) -> None:
    event = decisions.require_to_manage(caller, f"delete the policy {name}")
    with recorded(event, Policy, name):
        row_states.delete_unchanged(caller, named(Policy, name))
        policy_history.note(caller, name)


def explain(caller: Caller, user: str, action: Action, resource: str) -> evaluator.Decision:
    decisions.require_to_look(caller, Action.MANAGE_IAM, f"check the rights of {user}")
    if not named(User, user).is_active:
        return evaluator.Decision(False, f"{user} is disabled.")
    target: evaluator.Resource = None
    if action not in SERVER_ACTIONS:
        try:
            target = NamespaceRef.parse(resource) if action in NAMESPACE_ACTIONS else TableRef.parse(resource)
        except InvalidInput as error:
            raise InvalidInput(error.message, field="resource") from error
    return decisions.decide(load_principal(user), action, target)


def set_statements(policy: Policy, statements: Any) -> None:
    filters = [each["row_filter"] for each in statements if each.get("row_filter")]
    policy.statements = statements
    policy.filters_saved_at = {text: policy.filters_saved_at.get(text, time.time()) for text in filters}


def attach(
    policy: Policy, users: Sequence[str] | None, groups: Sequence[str] | None, except_groups: Sequence[str] | None
) -> None:
    if users is not None:
        policy.users.set(all_named(User, users, "users"))
    if groups is not None:
        policy.groups.set(all_named(Group, [each for each in groups if each != EVERYONE], "groups"))
        policy.is_for_everyone = EVERYONE in groups
        policy.save(update_fields=["is_for_everyone"])
    if except_groups is not None:
        policy.except_groups.set(all_named(Group, except_groups, "except_groups"))
