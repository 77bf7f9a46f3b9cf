"""Stores a request's body in one cell, or in a new row, in one commit."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import ConcurrentModification, Conflict, InvalidInput, NotFound, PreconditionFailed
from lancegate.core.names import At, TableRef
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.blobs.finding import BlobColumn
from lancegate.door.reads import scanning
from lancegate.door.reads.row_keys import row_key
from lancegate.door.writes import idempotency, row_writes
from lancegate.door.writes.committing import Written
from lancegate.services.transfers.imports import json_lines
from lancegate.services.transfers.imports.chunks import File
from lancegate.services.transfers.imports.options import ReadOptions
from lancegate.services.transfers.imports.plans import Planner

_DETAIL = "upload blob"


class Key(NamedTuple):
    column: str
    value: str


@dataclass(frozen=True)
class BlobUpload:
    table: TableRef
    at: At
    column: str
    body: Path  # a spool file
    key: Key | None = None
    values: dict[str, Any] = field(default_factory=dict)  # the other columns of a new row
    if_match: str | None = None
    only_if_new: bool = False


def store(caller: Caller, upload: BlobUpload) -> Written:
    if upload.key is None:
        if upload.if_match:
            raise InvalidInput("If-Match needs key_column and key_value.")
        return _insert(caller, upload, {})
    while True:
        with suppress(_RowCameOrWent):
            return _store_by_key(caller, upload, upload.key)


def row_id_afterwards(caller: Caller, upload: BlobUpload, written: Written) -> str | None:
    """The row's id after an upload by row id. Without stable row ids, a changed row gets a new one, and comes last."""
    if upload.key is None or upload.key.column != scanning.ROW_ID:
        return None
    table = open_table(caller, upload.table, Action.SELECT, upload.at, detail=_DETAIL)
    if table.version != written.version and not table.reads_history:
        return None
    table = table.moved_to(At(written.version, branch=upload.at.branch))
    if scanning.count(table, row_key(table, *upload.key).where):
        return upload.key.value
    last = scanning.scan(table, columns=[], offset=scanning.count(table) - 1, with_row_id=True).read_all()
    return str(last[scanning.ROW_ID][0])


class _RowCameOrWent(ConcurrentModification):
    """The row appeared or vanished after an insert or an update was chosen, and before the write lock was taken."""


def _store_by_key(caller: Caller, upload: BlobUpload, given: Key) -> Written:
    def look() -> OpenTable:
        """Open the table to select, since learning whether a key is taken needs the right to read."""
        return open_table(caller, upload.table, Action.SELECT, upload.at, detail=_DETAIL)

    def check() -> None:
        if _count_checked(look(), upload, given) != matching:
            raise _RowCameOrWent("The row was added or deleted meanwhile.")
        if matching:
            _check_unchanged(caller, upload, given)

    table = look()
    key = row_key(table, *given)
    # What the first try of a repeated request has written must not make the repeat fail its conditions.
    matching = (
        scanning.count(table, key.where) if idempotency.is_recorded(caller) else _count_checked(table, upload, given)
    )
    if not matching:
        return _insert(caller, upload, {given.column: key.cell}, check)
    table = open_table(caller, upload.table, Action.UPDATE, upload.at, also=[Action.SELECT], detail=_DETAIL)
    return row_writes.put_blob(table, upload.column, key.where, upload.body, check)


def _count_checked(table: OpenTable, upload: BlobUpload, given: Key) -> int:
    """How many rows have the key, if the upload's conditions allow that many."""
    key, named = row_key(table, *given), f"{given.column} = {given.value[:100]!r}"
    matching = scanning.count(table, key.where)
    if matching > 1:
        raise Conflict(f"More than one row has {named}. Use a column that is unique.")
    if matching and upload.only_if_new:
        raise PreconditionFailed(f"{table.ref} already has a row where {named}.")
    if not matching and key.cell is None:
        raise NotFound(f"{table.ref} has no row where {named}.")
    if not matching and upload.if_match:
        raise PreconditionFailed(f"{table.ref} has no row where {named}, and If-Match asks for one.")
    return matching


def _check_unchanged(caller: Caller, upload: BlobUpload, key: Key) -> None:
    if upload.if_match in (None, "*"):
        return
    blob = BlobColumn(caller, upload.table, upload.at, upload.column, key.column).get(key.value)
    if blob is None or blob.etag not in re.findall(r'(?:W/)?"[^"]*"', upload.if_match or ""):
        raise PreconditionFailed("The blob's ETag is not one that If-Match names.")


def _insert(
    caller: Caller, upload: BlobUpload, key: dict[str, pa.Array], check: Callable[[], None] = lambda: None
) -> Written:
    table = open_table(caller, upload.table, Action.INSERT, upload.at, detail=_DETAIL)
    for name in upload.values:
        if table.field(name).name in (upload.column, *key):
            raise InvalidInput(f"values must not name {name!r}, which the request already sets.", field="values")
    nulls = {each.name: pa.nulls(1) for each in table.schema if each.nullable and each.name != upload.column}
    cells = nulls | _cells(table, upload) | key
    row = pa.table(cells) if cells else pa.table({upload.column: [None]}).select([])  # one row, of no columns
    return row_writes.insert_with_file(table, row, upload.column, upload.body, check)


def _cells(table: OpenTable, upload: BlobUpload) -> dict[str, pa.Array]:
    """The values are read as one line of an imported JSON Lines file would be."""
    if not upload.values:
        return {}
    chunk = json_lines.chunk_of(File("values", upload.body, 0), [(1, upload.values)], 0, unit="")
    planner = Planner(ReadOptions(), pa.schema(map(table.field, upload.values)))
    planner.add(chunk)
    row = planner.plan().batch(chunk)
    return dict(zip(row.schema.names, row.columns, strict=True))
