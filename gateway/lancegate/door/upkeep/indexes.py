"""Lists, drops and warms indexes. Those on masked columns are hidden, as are row counts under a row filter."""

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, IndexNotFound
from lancegate.core.guards import State
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access import commits, decisions, metadata, whole_table
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.versions import authors
from lancegate.engine.upkeep import indexes
from lancegate.engine.upkeep.indexes import Index as Index

_ROWS_QUICK_TO_INDEX = 100_000


def open_to_inspect(caller: Caller, ref: TableRef, at: At = LATEST, *, detail: str) -> OpenTable:
    """A handle for looking at indexes and health, which someone who maintains a table needs without reading it."""
    only_maintains = not decisions.may(caller, Action.SELECT, ref) and decisions.may(caller, Action.MAINTAIN, ref)
    return open_table(caller, ref, Action.MAINTAIN if only_maintains else Action.SELECT, at, detail=detail)


def list_indexes(table: OpenTable) -> list[Index]:
    """In order of name, with their statistics."""
    if Action.MAINTAIN not in table.actions:
        table.expect(Action.SELECT)
    return metadata.indexes(table)


def get_index(table: OpenTable, name: str) -> Index:
    for index in list_indexes(table):
        if index.name == name:
            return index
    raise IndexNotFound(f"There is no index {name!r} on {table.ref}.", field="name")


def state(table: OpenTable, index: Index) -> State:
    """The state of the index's definition, which a refresh does not change."""
    return State("index", table.id, table.branch, index.name, index.type, index.columns, index.metric, index.details)


def open_to_drop(caller: Caller, ref: TableRef, head: At, name: str) -> OpenTable:
    return open_table(caller, ref, Action.MAINTAIN, head, detail=f"drop the index {name[:200]}")


def drop(caller: Caller, ref: TableRef, head: At, name: str) -> int:
    return drop_index(open_to_drop(caller, ref, head, name), name)


def drop_index(table: OpenTable, name: str) -> int:
    """Returns the new version. The files stay until the versions that refer to them are vacuumed."""
    table.expect(Action.MAINTAIN)
    with commits.write_lock(table, commits.Change.UPKEEP) as latest:
        table.caller.expects.check(state(latest, get_index(latest, name)))
        expect_not_in_write_spec(latest, name)
        version = indexes.drop(commits.snapshot(latest), name)
        authors.record(latest, version)
    return version


def expect_not_in_write_spec(table: OpenTable, name: str) -> None:
    if table.branch is None and name in indexes.named_by_write_spec(whole_table.for_upkeep(table)):
        raise Conflict(f"The table's LSM write spec names the index {name!r}. Turn that off first.", field="name")


def prewarm(table: OpenTable, name: str) -> None:
    """Load an index into this process's cache, as a search of all of it would."""
    metadata.prewarm(table, get_index(table, name).name)


def is_quick_to_build(table: OpenTable) -> bool:
    return metadata.rows_for_planning(table) <= _ROWS_QUICK_TO_INDEX
