"""Keeps policy statements on what they name when that is renamed."""

from collections.abc import Callable
from typing import Any

from lancegate.core.names import NamePattern, TableRef
from lancegate.iam.models import Policy


def carry_statements(moved: Callable[[str], str]) -> None:
    """Pass every statement's resources through ``moved``. Call it in the transaction that renames."""
    for policy in Policy.objects.select_for_update():
        statements = [each | {"resources": list(map(moved, each["resources"]))} for each in policy.statements]
        if statements != policy.statements:
            policy.statements = statements
            policy.save()


def extend_statements(old: TableRef, new: TableRef) -> None:
    """Make the statements that name ``old``, and every deny, filter and mask that covers it, cover ``new`` too."""

    def extended(statement: dict[str, Any]) -> dict[str, Any]:
        patterns = list(map(NamePattern.parse, statement["resources"]))
        restricts = statement["effect"] != "allow" or statement.get("row_filter") or statement.get("masks")
        binds = any(each.matches(old.parts) and (restricts or not each.is_prefix) for each in patterns)
        if not binds or any(each.matches(new.parts) for each in patterns):
            return statement
        return statement | {"resources": [*statement["resources"], str(new)]}

    for policy in Policy.objects.select_for_update():
        if (statements := list(map(extended, policy.statements))) != policy.statements:
            policy.statements = statements
            policy.save()
