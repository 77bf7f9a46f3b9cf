"""Brings back a table whose last commits are torn. It may not open, so this works from its name."""

from collections.abc import Callable
from typing import Any

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Changed, TableNotFound
from lancegate.core.names import TableRef
from lancegate.core.processes import changes, locks
from lancegate.door.access import decisions
from lancegate.door.catalogs import locating, reserving, stores
from lancegate.engine.format import repair as engine
from lancegate.records.catalog import registry
from lancegate.records.catalog.models import Table


def authorize(caller: Caller, ref: TableRef) -> Table:
    """Authorize a repair. The commits it sets aside may hold hidden rows, so the caller must be unrestricted."""
    decisions.require(caller, Action.MAINTAIN, ref, unrestricted=True, detail="repair")
    record = registry.find_table(ref) if locating.exists(ref) else None
    if record is None or record.state == Table.State.DECLARED:
        raise TableNotFound(f"There is no table {ref}.")
    reserving.writable_catalog(caller, Action.MAINTAIN, ref)
    return record


def explain(caller: Caller, ref: TableRef) -> dict[str, Any]:
    """What ``repair`` would set aside."""
    return _report(engine.examine(stores.location_of(authorize(caller, ref))), None, dry_run=True)


def repair(
    caller: Caller, ref: TableRef, before_change: Callable[[], None], version: int | None = None
) -> dict[str, Any]:
    """Set the torn commits aside. With ``version``, refuse unless the table would then open at that version."""
    record, folder = authorize(caller, ref), None
    with locks.hold(f"table {record.id}"):
        if not Table.objects.filter(id=record.id, full_name=str(ref)).exists():
            raise TableNotFound(f"The table {ref} was dropped or renamed meanwhile.")
        damage = engine.examine(location := stores.location_of(record))
        if damage.paths and version not in (None, damage.version):
            raise Changed(f"The table would now open at version {damage.version}, not {version}. Nothing was changed.")
        if damage.paths:
            before_change()
            folder = engine.set_aside(location, damage)
            changes.announce()
    return _report(damage, folder, dry_run=False)


def _report(damage: engine.Damage, folder: str | None, *, dry_run: bool) -> dict[str, Any]:
    return {
        "dry_run": dry_run,
        "version": damage.version,
        "rows": damage.rows,
        "left_out": damage.left_out,
        "references_left_out": damage.references,
        "files": len(damage.paths),
        "set_aside_in": folder,
    }
