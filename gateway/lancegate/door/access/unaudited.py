"""Opens a table without an audit record. pyproject.toml lists who may import this."""

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access import decisions, snapshots, tables


def open_table(caller: Caller, ref: TableRef, action: Action, at: At = LATEST, *, detail: str = "") -> tables.OpenTable:
    """The decision is made, and a refusal recorded. Whoever calls this records each access before any row leaves."""
    return tables._decide_and_open(caller, ref, action, at, detail=detail)


def open_for_row_ids(caller: Caller, ref: TableRef, at: At, *, detail: str) -> tables.OpenTable:
    """For blobs that are named by row ids, which hold only in the version that a query read.

    If that is past by now, and the caller may not read history, the handle serves ``governed_blobs.BlobsByKey`` alone.
    That gives only the blobs which the latest version has too.
    """
    if at.version is None or not decisions.evaluate(caller, Action.SELECT, ref).hides_history:
        return open_table(caller, ref, Action.SELECT, at, detail=detail)
    present = open_table(caller, ref, Action.SELECT, At(branch=at.branch), detail=detail)
    if present.version == at.version:
        return present
    return present._on(snapshots.snapshot_of(present.record, at), actions=(Action.READ_HISTORY,), _present=present)
