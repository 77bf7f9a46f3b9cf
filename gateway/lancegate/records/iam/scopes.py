"""What a scoped key is limited to. A scope only ever takes rights away from the key's owner."""

from collections.abc import Mapping, Sequence
from typing import Any

from lancegate.core.actions import TABLE_ACTIONS
from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import check_no_nul
from lancegate.core.names import TableRef
from lancegate.records.iam.statements import Statement, actions_named, parse_statement


def parse_scope(scope: Mapping[str, Any]) -> Statement:
    return parse_statement("key scope", 1, {"effect": "allow", **scope})


def checked_scope(actions: Sequence[str], resources: Sequence[str]) -> dict[str, list[str]]:
    """The scope as it is stored. No message may tell which tables exist, as anyone can make a key of their own."""
    check_no_nul(resources, "scope")
    try:
        scope = parse_scope({"actions": list(actions), "resources": list(resources)})
    except InvalidInput as error:
        raise InvalidInput(f"scope: {error.message}", field="scope") from error
    for text in actions:
        if actions_named(text).isdisjoint(scope.actions):
            raise InvalidInput(f"scope: {text} goes only with the resource *.", field="scope")
    for pattern in scope.resources:
        if scope.actions <= TABLE_ACTIONS and not pattern.is_prefix and len(pattern.parts) < 3:
            raise InvalidInput(
                f"scope: {pattern} can match no table. Give the full name, as in {TableRef.parse(str(pattern))}, "
                f"or {pattern}.* for all that lies inside.",
                field="scope",
            )
    return {"actions": list(actions), "resources": list(map(str, scope.resources))}
