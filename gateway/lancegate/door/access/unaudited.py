"""Opens a table without an audit record. pyproject.toml lists who may import this."""

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access import tables


def open_table(caller: Caller, ref: TableRef, action: Action, at: At = LATEST, *, detail: str = "") -> tables.OpenTable:
    """The decision is made, and a refusal recorded. Whoever calls this records each access before any row leaves."""
    return tables._decide_and_open(caller, ref, action, at, detail=detail)
