"""What SQL tools are told of a table's or a view's columns, by ``information_schema`` and by Flight SQL alike."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Forbidden, InvalidInput, NotFound
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.catalogs import relations

ViewSchema = Callable[[TableRef], pa.Schema]  # plans a plain view, which only a SQL process can do


def of(caller: Caller, relation: relations.Relation, view_schema: ViewSchema) -> tuple[pa.Schema, dict[str, Any]]:
    """The relation's columns and their masks. Both are empty if the caller cannot read it."""
    if relation.kind is not relations.Kind.VIEW:
        if table := relations.described(caller, relation.ref):
            return table.schema, table.masks
    elif decisions.may(caller, Action.SELECT, relation.ref):
        with suppress(Forbidden, InvalidInput, NotFound):
            return view_schema(relation.ref), {}
    return pa.schema([]), {}
