"""The one handle that may change the rows of a materialized view."""

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, TableNotFound
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.records.iam.evaluator import Decision
from lancegate.records.views import registry

ALLOWED_BY = (Action.MAINTAIN, Action.CREATE_TABLE)


def open_to_refresh(caller: Caller, ref: TableRef) -> OpenTable:
    """Open a materialized view for a caller who may create or maintain it, and may read all of every source table.

    Such a caller could compute every row of the view, so the handle reads and writes all of them. Only rows that the
    view's own query gave may be written through it.
    """
    action = next((each for each in ALLOWED_BY if decisions.may(caller, each, ref)), Action.MAINTAIN)
    table = open_table(caller, ref, action, detail="refresh")
    if (view := registry.by_id(table.id)) is None:
        raise InvalidInput(f"{ref} is not a materialized view.")
    for source_id in registry.tables_read(view):
        if (source := registry.name_now(source_id)) is None:
            raise TableNotFound(f"A table or view that {ref} reads has been dropped. Undrop it, or drop {ref}.")
        if not decisions.may(caller, Action.SELECT, source, unrestricted=True):
            table.refuse(f"It also needs {Action.SELECT} with no row filter and no mask on every table in the view.")
    actions = (action, Action.SELECT, Action.INSERT, Action.DELETE)
    return table._with(actions=actions, _decision=Decision(True, "It is a refresh."), is_for_refresh=True)
