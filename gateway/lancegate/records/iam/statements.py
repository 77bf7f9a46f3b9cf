"""A policy's statements, read strictly: a misspelt key must never leave a rule quietly weaker."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from lancegate.core.actions import SERVER_ACTIONS, Action, Mask, strictest
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.lexer import tokenize_row_filter
from lancegate.core.names import NamePattern

KEYS = ("effect", "actions", "resources", "row_filter", "masks", "keeps_row_filters")
# A policy needs a statement, and a role may have no grant yet. This matches nothing: the action only goes with "*".
PLACEHOLDER: dict[str, Any] = {"effect": "deny", "actions": [Action.READ_AUDIT], "resources": ["nothing"]}


TAG_KEY = "tag:"  # a mask whose key has this prefix covers every column with that tag
_TAG = re.compile(r"\w[\w.-]{0,59}")


class Effect(StrEnum):
    ALLOW = "allow"
    DENY = "deny"
    RESTRICT = "restrict"  # it grants nothing, and narrows whatever is allowed


@dataclass(frozen=True)
class Statement:
    policy: str
    number: int  # from 1
    effect: Effect
    actions: frozenset[Action]
    resources: tuple[NamePattern, ...]
    row_filter: str | None = None
    masks: Mapping[str, Mask] = field(default_factory=dict, hash=False)  # by column
    tag_masks: Mapping[str, Mask] = field(default_factory=dict, hash=False)
    keeps_row_filters: bool = False  # as with a GRANT, the allow admits all rows only where no other allow has a filter
    filter_saved_at: float = 0

    @property
    def allows(self) -> bool:
        return self.effect is Effect.ALLOW

    @property
    def denies(self) -> bool:
        return self.effect is Effect.DENY

    @property
    def has_masks(self) -> bool:
        return bool(self.masks or self.tag_masks)

    @property
    def narrows(self) -> bool:
        return self.row_filter is not None or self.has_masks

    @property
    def protects(self) -> bool:
        """Whether the statement denies access, filters rows or masks columns."""
        return self.denies or self.narrows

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
    if unknown := sorted(document.keys() - KEYS):
        raise InvalidInput(f"{unknown[0]!r} is not one of {', '.join(KEYS)}.")
    if document.get("effect") not in list(Effect):
        raise InvalidInput("effect must be 'allow', 'deny' or 'restrict'.")
    effect = Effect(document["effect"])
    row_filter, masks = _row_filter(document.get("row_filter")), _masks(document.get("masks"))
    if effect is Effect.DENY and (row_filter or masks):
        raise InvalidInput("A deny cannot have a row_filter or masks. Put them on an allow, or on a restrict.")
    if effect is Effect.RESTRICT and not (row_filter or masks):
        raise InvalidInput("A restrict needs a row_filter or masks. To forbid an action, use a deny.")
    keeps_filters = document.get("keeps_row_filters", False)
    if not isinstance(keeps_filters, bool) or (keeps_filters and (row_filter or effect is not Effect.ALLOW)):
        raise InvalidInput("keeps_row_filters is true or false, and goes on an allow that has no row_filter.")
    resources = tuple(map(NamePattern.parse, _strings(document, "resources")))
    # A statement that restricts rows or columns must not hand out the means to lift that restriction.
    covers_server = any(pattern.matches_everything for pattern in resources) and not (row_filter or masks)
    actions = frozenset[Action]().union(*map(actions_named, _strings(document, "actions")))
    if not covers_server:
        actions -= SERVER_ACTIONS
    if (row_filter or masks) and Action.READ_HISTORY in actions and Action.SELECT not in actions:
        raise InvalidInput(f"Put the row_filter or masks on {Action.SELECT}, whose rules hold in every version.")
    by_column = {key: mask for key, mask in masks.items() if not key.lower().startswith(TAG_KEY)}
    by_tag = strictest((checked_tag(key[len(TAG_KEY) :]), mask) for key, mask in masks.items() if key not in by_column)
    saved_at = (filters_saved_at or {}).get(row_filter or "", 0)
    return Statement(policy, number, effect, actions, resources, row_filter, by_column, by_tag, keeps_filters, saved_at)


def checked_tag(text: str) -> str:
    """A column tag as it is stored, which is in lower case."""
    if not _TAG.fullmatch(tag := text.strip().casefold()):
        message = f"{text[:100]!r} cannot name a column tag. Use up to 60 letters, digits, _, - and dots."
        raise InvalidInput(message, field="tag")
    return tag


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
