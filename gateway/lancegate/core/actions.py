"""What a policy can allow or deny."""

from collections.abc import Iterable
from enum import StrEnum


class Action(StrEnum):
    SELECT = "data:SelectTable"
    READ_HISTORY = "data:ReadHistory"  # it comes with SELECT, unless a statement denies it
    INSERT = "data:InsertTable"
    UPDATE = "data:UpdateTable"
    DELETE = "data:DeleteTable"
    CREATE_TABLE = "table:Create"
    ALTER_TABLE = "table:Alter"
    DROP_TABLE = "table:Drop"
    MAINTAIN = "table:Maintain"
    BRANCH = "table:Branch"
    PUBLISH = "table:Publish"
    CREATE_NAMESPACE = "namespace:Create"
    DROP_NAMESPACE = "namespace:Drop"
    DIRECT_STORAGE = "storage:Direct"
    MANAGE_IAM = "iam:Manage"
    MANAGE_CATALOGS = "catalog:Manage"
    READ_AUDIT = "audit:Read"
    USE_MODEL = "model:Use"


# These concern the server rather than a name, and match only the resource "*".
SERVER_ACTIONS = frozenset({Action.MANAGE_IAM, Action.MANAGE_CATALOGS, Action.READ_AUDIT, Action.USE_MODEL})
NAMESPACE_ACTIONS = frozenset({Action.CREATE_NAMESPACE, Action.DROP_NAMESPACE})
TABLE_ACTIONS = frozenset(Action) - SERVER_ACTIONS - NAMESPACE_ACTIONS


class Mask(StrEnum):
    """Ways to hide a column, from the one that shows most to the one that shows least."""

    LAST4 = "last4"
    HASH = "hash"
    REDACT = "redact"
    NULL = "null"

    def or_stricter(self, other: "Mask | None") -> "Mask":
        return max(self, other or self, key=list(Mask).index)


def strictest(masks: Iterable[tuple[str, Mask]]) -> dict[str, Mask]:
    """For each name, the mask that shows least."""
    found: dict[str, Mask] = {}
    for name, mask in masks:
        found[name] = mask.or_stricter(found.get(name))
    return found
