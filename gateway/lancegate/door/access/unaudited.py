"""Opens a table without an audit record. pyproject.toml lists who may import this."""

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access import decisions, snapshots, tables


def open_table(caller: Caller, ref: TableRef, action: Action, at: At = LATEST, *, detail: str = "") -> tables.OpenTable:
    """Authorize and open, auditing only refusals and failures. Audit each access yourself before returning any row."""
    return tables._decide_and_open(caller, ref, action, at, detail=detail)


def open_for_row_ids(caller: Caller, ref: TableRef, at: At, *, detail: str) -> tables.OpenTable:
    """Open a table to fetch blobs by row id. Row ids are valid only in the version that the query read.

    If that version is no longer the latest and the caller may not read history, the handle works only with
    ``governed_blobs.BlobsByKey``, which returns only the blobs that the latest version also has.
    """
    if at.version is None or not decisions.evaluate(caller, Action.SELECT, ref).hides_history:
        return open_table(caller, ref, Action.SELECT, at, detail=detail)
    present = open_table(caller, ref, Action.SELECT, At(branch=at.branch), detail=detail)
    if present.version == at.version:
        return present
    return present._on(snapshots.snapshot_of(present.record, at), actions=(Action.READ_HISTORY,), _present=present)
