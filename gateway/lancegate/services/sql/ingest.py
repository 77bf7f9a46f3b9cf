"""Writes an Arrow stream, such as a data frame, to a table in one commit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, TableExists
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import lifecycle, locating
from lancegate.door.catalogs.lifecycle import CreateMode
from lancegate.door.writes import merges, row_writes
from lancegate.services.sql import sessions

Source = Callable[[], pa.RecordBatchReader]  # gives the rows from their start each time


class Mode(StrEnum):
    """How to treat the target table. All but ``UPSERT`` are named as in ADBC."""

    CREATE = "create"
    APPEND = "append"
    CREATE_APPEND = "create_append"
    REPLACE = "replace"
    UPSERT = "upsert"


@dataclass(frozen=True)
class Ingested:
    table: TableRef
    branch: str | None
    version: int
    rows: int


def ingest(
    caller: Caller, ref: TableRef, source: Source, mode: Mode, *, session: str | None, on: Sequence[str] = ()
) -> Ingested:
    """``on`` names the columns that an upsert matches rows by, if not the primary key."""
    if on and mode is not Mode.UPSERT:
        raise InvalidInput("Only an upsert matches rows on columns.", field="on")
    branch = sessions.staging_branch(caller, session)
    if mode in (Mode.CREATE, Mode.REPLACE):
        return _create(caller, ref, source, CreateMode.CREATE if mode is Mode.CREATE else CreateMode.OVERWRITE, branch)
    if mode is Mode.CREATE_APPEND and decisions.may(caller, Action.CREATE_TABLE, ref) and not locating.exists(ref):
        with suppress(TableExists):  # another writer was quicker
            return _create(caller, ref, source, CreateMode.CREATE, branch)
    if mode is Mode.UPSERT:
        plan = merges.Merge(on=list(on), update=True, insert=True)
        table = sessions.open_staged(caller, ref, branch, partial(merges.open_to_merge, caller, ref, plan))
        written = merges.merge(table, source(), plan)
    else:
        opened = partial(open_table, caller, ref, Action.INSERT, detail="ingest")
        written = row_writes.insert(sessions.open_staged(caller, ref, branch, opened), source())
    return Ingested(ref, branch, written.version, written.deferred or written.inserted + written.updated)


def _create(caller: Caller, ref: TableRef, source: Source, mode: CreateMode, branch: str | None) -> Ingested:
    if branch is not None:
        raise InvalidInput(
            f"This session stages its writes on the branch {branch!r}, and a table cannot be made or replaced there. "
            "Run RESET lance.wap.branch first."
        )
    rows, sizes = source(), []

    def counted() -> Iterator[pa.RecordBatch]:
        for batch in rows:
            sizes.append(len(batch))
            yield batch

    created = lifecycle.create_table(caller, ref, pa.RecordBatchReader.from_batches(rows.schema, counted()), mode)
    # A repeated request is answered without its rows being read.
    return Ingested(ref, None, created.version, sum(sizes) or sum(map(len, source())))
