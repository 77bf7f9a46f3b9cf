"""What a client learns on opening a table: its schema, its version and, if permitted, where its files are."""

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import At, TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.catalogs import stores
from lancegate.engine.upkeep.layouts import Layout as Layout

# A stock client reads the schema before it does any of these.
_NEED_THE_SCHEMA = (Action.INSERT, Action.UPDATE, Action.DELETE, Action.ALTER_TABLE, Action.MAINTAIN)


def open_to_describe(caller: Caller, ref: TableRef, at: At) -> OpenTable:
    return open_table(caller, ref, _describing_action(caller, ref), at, detail="describe")


def may_describe(caller: Caller, ref: TableRef) -> bool:
    return decisions.may(caller, _describing_action(caller, ref), ref)


def _describing_action(caller: Caller, ref: TableRef) -> Action:
    """Choose the action to open with. A write-only caller gets the schema too, unless a statement denies reading."""
    reading = decisions.evaluate(caller, Action.SELECT, ref)
    others = () if reading.allowed or reading.statements else _NEED_THE_SCHEMA
    return next((each for each in others if decisions.may(caller, each, ref)), Action.SELECT)


def location(table: OpenTable) -> str | None:
    """The table's storage location. It lets a client bypass every rule, so a restricted caller gets None."""
    if not table.sees_locations:
        return None
    decisions.note_read(table.caller, Action.DIRECT_STORAGE, table.ref, "location")
    return stores.address_of(table.record)
