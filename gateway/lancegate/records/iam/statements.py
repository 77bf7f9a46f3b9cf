"""A policy's statements, read strictly: a misspelt key must never leave a rule quietly weaker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lancegate.core.actions import SERVER_ACTIONS, Action, Mask
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions import tokenize_row_filter
from lancegate.core.names import NamePattern

_KEYS = ("effect", "actions", "resources", "row_filter", "masks", "keeps_row_filters")
# A policy needs a statement, and a role may have no grant yet. This matches nothing: the action only goes with "*".
PLACEHOLDER: dict[str, Any] = {"effect": "deny", "actions": [Action.READ_AUDIT], "resources": ["nothing"]}


@dataclass(frozen=True)
class Statement:
    policy: str
    number: int  # from 1
    allows: bool
    actions: frozenset[Action]
    resources: tuple[NamePattern, ...]
    row_filter: str | None = None
    masks: Mapping[str, Mask] = field(default_factory=dict)
    keeps_row_filters: bool = False  # as a GRANT does: it admits all rows only where no other allow has a filter
    filter_saved_at: float = 0

    @property
    def restricts(self) -> bool:
        return not self.allows or self.row_filter is not None or bool(self.masks)

    def covers(self, name: tuple[str, ...]) -> bool:
        return any(pattern.matches(name) for pattern in self.resources)

    def __str__(self) -> str:
        return f"statement {self.number} of the policy {self.policy!r}"


def parse_statements(
    policy: str, documents: object, filters_saved_at: Mapping[str, float] | None = None
) -> tuple[Statement, ...]:
    if not isinstance(documents, list) or not documents:
        raise InvalidInput("A policy needs a list of at least one statement.", field="statements")
    statements = []
    for number, document in enumerate(documents, 1):
        try:
            statements.append(parse_statement(policy, number, document, filters_saved_at))
        except InvalidInput as error:
            raise InvalidInput(f"Statement {number}: {error.message}", field="statements") from error
    return tuple(statements)


def parse_statement(
    policy: str, number: int, document: object, filters_saved_at: Mapping[str, float] | None = None
) -> Statement:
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
    keeps_filters = document.get("keeps_row_filters", False)
    if not isinstance(keeps_filters, bool) or (keeps_filters and (row_filter or not allows)):
        raise InvalidInput("keeps_row_filters is true or false, and goes on an allow that has no row_filter.")
    resources = tuple(map(NamePattern.parse, _strings(document, "resources")))
    # A statement that restricts rows or columns must not hand out the means to lift that restriction.
    covers_server = any(pattern.matches_everything for pattern in resources) and not (row_filter or masks)
    actions = frozenset[Action]().union(*map(actions_named, _strings(document, "actions")))
    if not covers_server:
        actions -= SERVER_ACTIONS
    saved_at = (filters_saved_at or {}).get(row_filter or "", 0)
    return Statement(policy, number, allows, actions, resources, row_filter, masks, keeps_filters, saved_at)


def _strings(document: dict[str, Any], key: str) -> list[str]:
    values = document.get(key)
    if not isinstance(values, list) or not values or not all(isinstance(value, str) for value in values):
        raise InvalidInput(f"{key} must be a list of at least one string.")
    return values


def actions_named(pattern: str) -> set[Action]:
    matched = {
        action for action in Action if action == pattern or (pattern.endswith("*") and action.startswith(pattern[:-1]))
    }
    if not matched:
        raise InvalidInput(f"{pattern!r} matches no action. The actions are {', '.join(Action)}.")
    return matched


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
