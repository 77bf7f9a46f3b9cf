"""The table states that a change can be conditional on. ``hooks/guards.py`` checks them under the write lock."""

from uuid import UUID

from lancegate.core.arrow.columns import primary_key
from lancegate.core.guards import State
from lancegate.door.access.tables import OpenTable

VERSION = "version"


def identity(table_id: UUID | None) -> State:
    """The state that distinguishes this table from a later one of the same name."""
    return State("table", table_id)


def columns(table: OpenTable) -> State:
    fields = [(field.name, field.type, field.nullable) for field in table.stored_schema]
    return State("schema", table.id, table.branch, fields, primary_key(table.stored_schema))


def version(table: OpenTable) -> State:
    return State(VERSION, table.id, table.branch, table.version, table.version_mark)
