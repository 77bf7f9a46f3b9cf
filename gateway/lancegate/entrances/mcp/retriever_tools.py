"""Each retriever that the caller may use, as a tool."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import mcp_types as types

from lancegate.core.errors import NotFound
from lancegate.core.paging import all_items
from lancegate.entrances.mcp.replies import Agent, Content
from lancegate.entrances.mcp.tools import TOOLS
from lancegate.records.sql.models import Retriever
from lancegate.services.sql import retrievers

_SCHEMAS: dict[str, dict[str, Any]] = {
    "float": {"type": "number"},
    "vector": {"type": "array", "items": {"type": "number"}},
}


def _tool_name(name: str) -> str:
    """A valid, unique tool name for a retriever. Models' APIs take up to 64 letters, digits, ``_`` and ``-``."""
    if re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) and name not in TOOLS:
        return name
    return f"{name.replace('.', '_')[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _usable(agent: Agent) -> dict[str, Retriever]:
    found = all_items(lambda after: retrievers.list_retrievers(agent.caller, after=after))
    return {_tool_name(each.name): each for each in found}


def _input_schema(declared: list[retrievers.Declared]) -> dict[str, Any]:
    def described(each: retrievers.Declared) -> dict[str, Any]:
        notes = {key: each[key] for key in ("description", "default") if key in each}
        return _SCHEMAS.get(each["type"], {"type": each["type"]}) | notes

    return {
        "type": "object",
        "properties": {each["name"]: described(each) for each in declared},
        "required": [each["name"] for each in declared if "default" not in each],
        "additionalProperties": False,
    }


def described(agent: Agent) -> list[types.Tool]:
    return [
        types.Tool(
            name=name,
            description=each.description or f"A saved {each.kind} search of {', '.join(each.tables)}.",
            input_schema=_input_schema(each.parameters),
        )
        for name, each in _usable(agent).items()
    ]


def run(agent: Agent, name: str, arguments: Mapping[str, Any]) -> Content:
    if (retriever := _usable(agent).get(name)) is None:
        raise NotFound(f"You have no tool {name[:100]!r}. Use one of those listed, such as {', '.join(TOOLS)}.")
    return agent.query(retrievers.call(agent.caller, retriever.name, arguments))
