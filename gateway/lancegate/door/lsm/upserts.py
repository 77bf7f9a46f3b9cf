"""Sends the upserts of a table with a write spec to the writer, instead of committing each."""

import logging
import time

import pyarrow as pa
from django.conf import settings

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow import row_streams
from lancegate.core.arrow.columns import primary_key
from lancegate.core.errors import InvalidInput, LancegateError, Throttled
from lancegate.core.processes.batching import Batcher
from lancegate.door import hooks
from lancegate.door.access import commits, incoming, metadata
from lancegate.door.access.tables import OpenTable
from lancegate.door.lsm import draining, writer_link
from lancegate.door.writes import committing, row_writes
from lancegate.door.writes.committing import Written
from lancegate.engine.writes.merges import Merge

logger = logging.getLogger(__name__)


def take(table: OpenTable, reader: pa.RecordBatchReader, plan: Merge) -> Written | pa.RecordBatchReader:
    """Write rows that are already in the table's types, or give them back if they need an ordinary merge."""
    if plan.use_lsm is False:
        return reader
    if reason := _table_obstacle(table) or _merge_obstacle(table, reader.schema, plan):
        if plan.use_lsm:
            raise _refusal(reason)
        return reader
    table.expect(Action.INSERT, Action.UPDATE, Action.SELECT)
    rows = row_streams.in_memory_if_small(reader, limit := settings.LSM_MAX_UPSERT_BYTES)
    if not isinstance(rows, pa.Table):
        if plan.use_lsm:
            raise _refusal(f"It takes at most {limit} bytes a call (LANCEGATE_LSM_MAX_UPSERT_BYTES).")
        return rows
    rows = incoming.with_computed(table, rows)
    if table.is_restricted or rows.nbytes > row_writes.SMALL_BYTES:
        return committing.audited(table, _send(table, rows))
    return committing.audited(table, _small_upserts.submit(row_writes.batching_key(table, rows), (table, rows)))


def _send_together(upserts: list[tuple[OpenTable, pa.Table]]) -> list[Written]:
    """Send several upserts as one, so that they share a log entry and its disk syncs."""
    _send(upserts[0][0], pa.concat_tables(rows for _, rows in upserts))
    return [Written(0, deferred=len(rows)) for _, rows in upserts]


_small_upserts = Batcher(_send_together)


def _refusal(reason: str) -> InvalidInput:
    return InvalidInput(f"This merge cannot take the LSM write path. {reason}")


def _table_obstacle(table: OpenTable) -> str | None:
    return "A branch has none." if table.branch is not None else metadata.why_no_upserts(table)


def _merge_obstacle(table: OpenTable, given: pa.Schema, plan: Merge) -> str | None:
    schema = computed.given_schema(table.stored_schema)
    if not (plan.update and plan.insert) or plan.update_where is not None or plan.delete_unmatched:
        return "It takes only merges that update every match, insert every other row and delete nothing."
    if set(plan.on) != set(primary_key(table.stored_schema)):
        return "It takes only merges on the primary key."
    return "It takes only rows that have every column." if set(schema.names) - set(given.names) else None


def _send(table: OpenTable, rows: pa.Table) -> Written:
    """Send rows to the writer. It makes no version and does not look up keys, so the result has only a row count."""
    give_up = time.monotonic() + settings.WRITER_WAIT_SECONDS
    with draining.holding_upserts_off(table), draining.retried_by_clients():
        latest = table.latest()
        has_moved = (latest.version, latest.version_mark) != (table.version, table.version_mark)
        if (has_moved and _table_obstacle(latest)) or not latest.stored_schema.equals(rows.schema):
            raise Throttled("The table's columns or its write spec changed meanwhile. Try again.")
        hooks.run("before_change", latest, commits.Change.UPSERT)
        if not rows.num_rows:
            return Written(0)
        if latest.is_restricted:
            incoming.check_upsert(latest, rows)
        fresh_bytes = writer_link.put(table.id, rows, give_up)
    if fresh_bytes > settings.LSM_MAX_FRESH_BYTES:
        # Every reading process holds the fresh rows in memory, so an upsert that outruns the checkpoints drains them.
        try:
            draining.caught_up(table)
        except LancegateError as error:
            logger.warning("The upsert to %s stands, but its fresh rows were not drained: %s", table.ref, error)
    return Written(0, deferred=rows.num_rows)
