"""A policy's statements, read strictly: a misspelt key must never leave a rule quietly weaker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lancegate.core.actions import SERVER_ACTIONS, Action, Mask
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions import tokenize_row_filter
from lancegate.core.names import NamePattern

_KEYS = ("effect", "actions", "resources", "row_filter", "masks")


@dataclass(frozen=True)
class Statement:
    policy: str
    number: int  # from 1
    allows: bool
    actions: frozenset[Action]
    resources: tuple[NamePattern, ...]
    row_filter: str | None = None
    masks: Mapping[str, Mask] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"statement {self.number} of the policy {self.policy!r}"


def parse_statements(policy: str, documents: object) -> tuple[Statement, ...]:
    if not isinstance(documents, list) or not documents:
        raise InvalidInput("A policy needs a list of at least one statement.", field="statements")
    statements = []
    for number, document in enumerate(documents, 1):
        try:
            statements.append(_parse(policy, number, document))
        except InvalidInput as error:
            raise InvalidInput(f"Statement {number}: {error.message}", field="statements") from error
    return tuple(statements)


def _parse(policy: str, number: int, document: object) -> Statement:
    if not isinstance(document, dict):
        raise InvalidInput("It must be a JSON object.")
    if unknown := sorted(document.keys() - _KEYS):
        raise InvalidInput(f"{unknown[0]!r} is not one of {', '.join(_KEYS)}.")
    if document.get("effect") not in ("allow", "deny"):
        raise InvalidInput("effect must be 'allow' or 'deny'.")
    allows = document["effect"] == "allow"
    row_filter, masks = _row_filter(document.get("row_filter")), _masks(document.get("masks"))
    if not allows and (row_filter or masks):
        raise InvalidInput("A deny cannot have a row_filter or masks. Put them on an allow.")
    resources = tuple(map(NamePattern.parse, _strings(document, "resources")))
    # A statement that restricts rows or columns must not hand out the means to lift that restriction.
    covers_server = any(pattern.matches_everything for pattern in resources) and not (row_filter or masks)
    actions = frozenset().union(*(_actions(text, covers_server) for text in _strings(document, "actions")))
    return Statement(policy, number, allows, actions, resources, row_filter, masks)


def _strings(document: dict[str, Any], key: str) -> list[str]:
    values = document.get(key)
    if not isinstance(values, list) or not values or not all(isinstance(value, str) for value in values):
        raise InvalidInput(f"{key} must be a list of at least one string.")
    return values


def _actions(pattern: str, covers_server: bool) -> set[Action]:
    matched = {
        action for action in Action if action == pattern or (pattern.endswith("*") and action.startswith(pattern[:-1]))
    }
    if not matched:
        raise InvalidInput(f"{pattern!r} matches no action. The actions are {', '.join(Action)}.")
    return matched if covers_server else matched - SERVER_ACTIONS


def _row_filter(text: object) -> str | None:
    if text is None:
        return None
    if not isinstance(text, str):
        raise InvalidInput("row_filter must be a string.")
    try:
        tokenize_row_filter(text)
    except InvalidInput as error:
        raise InvalidInput(f"row_filter: {error.message}") from error
    return text


def _masks(masks: object) -> dict[str, Mask]:
    if masks is None:
        return {}
    if not isinstance(masks, dict):
        raise InvalidInput("masks must be an object that maps columns to masks.")
    for column, mask in masks.items():
        if mask not in list(Mask):
            raise InvalidInput(f"The mask {mask!r} on {column!r} is not one of {', '.join(Mask)}.")
    return {column: Mask(mask) for column, mask in masks.items()}
