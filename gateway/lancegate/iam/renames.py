"""Keeps policy statements on what they name when that is renamed."""

from collections.abc import Callable

from lancegate.iam.models import Policy


def carry_statements(moved: Callable[[str], str]) -> None:
    """Pass every statement's resources through ``moved``. Call it in the transaction that renames."""
    for policy in Policy.objects.select_for_update():
        statements = [each | {"resources": list(map(moved, each["resources"]))} for each in policy.statements]
        if statements != policy.statements:
            policy.statements = statements
            policy.save()
