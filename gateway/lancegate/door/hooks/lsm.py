"""Drains fresh rows before any change that could lose them or be undone by them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from lancegate.core.errors import InvalidInput, TableUnreadable
from lancegate.door.access import commits
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.door.lsm import draining
from lancegate.engine.format.memwal import MemWal
from lancegate.engine.lsm import compaction, specs

logger = logging.getLogger(__name__)

_LEAVE_ROWS_ALONE = (Change.UPKEEP, Change.FILL, Change.RENAME)
# After these, old generations would have the wrong columns, or count as fresh again under an older watermark.
_OUTDATE_GENERATIONS = (Change.SCHEMA, Change.REPLACE, Change.PUBLISH, Change.REMOVE)


@contextmanager
def drained(table: OpenTable, change: Change) -> Iterator[None]:
    memwal = commits.snapshot(table).memwal
    if table.branch is not None or change in _LEAVE_ROWS_ALONE or (memwal is None and change is not Change.REPLACE):
        yield
        return
    with draining.holding_upserts_off(table):
        try:
            _drain(table, change)
        except TableUnreadable:
            if change is not Change.REMOVE:  # damage must not keep a table from being dropped
                raise
        yield
        if change is Change.REPLACE:
            _keep_spec(table.latest(), memwal)


def _drain(table: OpenTable, change: Change) -> None:
    if change is Change.REMOVE and table.record.catalog.read_only:
        return
    with draining.retried_by_clients():
        draining.drain_under_lock(table)
    if change in _OUTDATE_GENERATIONS and (memwal := commits.snapshot(table.latest()).memwal):
        compaction.collect(memwal, compaction.collectable(memwal))


def _keep_spec(table: OpenTable, before: MemWal | None) -> None:
    """Lance keeps the spec in each version, so an overwrite drops it and a restore brings back that of the past."""
    after = commits.snapshot(table).memwal
    if (before and before.root) == (after and after.root):
        return
    dataset = commits.snapshot(table).own_dataset()
    if after is not None:
        specs.disable(after, dataset)
    if before is not None:
        before.files.delete_folder(before.root)
        try:
            specs.carry_over(before, dataset)
        except InvalidInput as error:
            logger.warning("%s no longer has a write spec. %s", table.ref, error.message)


around_change = [drained]
