"""Appends that happen exactly once: each commit carries a note of how far its sink has come.

Lance forgets a commit's properties when its version is vacuumed, so each note is copied to the database afterwards.
Before a commit, the database is told that one is pending. Whoever comes next, a vacuum included, first looks it up.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import pyarrow as pa
from django.conf import settings
from django.db import IntegrityError
from django.utils import timezone

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow.columns import primary_key
from lancegate.core.arrow.row_streams import Batches
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.door.access import commits, incoming, metadata
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.door.writes import committing
from lancegate.engine.transfers import committed_offsets as engine
from lancegate.engine.transfers.committed_offsets import Mark as Mark
from lancegate.engine.writes.transactions import Properties, Undecided
from lancegate.engine.writes.unique_keys import RepeatedKey as RepeatedKey
from lancegate.records.sinks.models import CommittedOffsets


class Superseded(Conflict):
    """The committed offsets are no longer where the caller last saw them, and nothing was written."""

    def __init__(self) -> None:
        super().__init__("The sink was moved, deleted or run elsewhere meanwhile.")


@dataclass
class InDoubt(Exception):
    """A commit was interrupted, and another program has since removed all that would tell whether it happened."""

    table: str
    before: Mark
    after: dict[str, Any]


def read(table: OpenTable, sink: UUID) -> Mark:
    table.expect(Action.INSERT)
    if (row := _row(table, sink)).pending is None and row.version < table.version:
        _catch_up(table, row)  # there may be many versions to look through, so other writers do not wait for it
    with commits.lock(table):
        return _catch_up(table.latest(), _row(table, sink))


def append(
    table: OpenTable, sink: UUID, rows: pa.Table | None, after: Mark, note: dict[str, Any], *, upsert: bool = False
) -> Mark:
    """Commit the rows and the note together, if the committed offsets are still at ``after``.

    With ``upsert``, each row replaces any earlier one with its primary key.
    """
    mark = Mark(after.sequence + 1, note)

    def attempt(current: OpenTable) -> committing.Written:
        if _catch_up(current, row := _row(current, sink)) != after:
            raise Superseded
        with engine.MarkedAppend(
            commits.snapshot(current), settings.SPOOL, current.record.catalog.external_bases
        ) as edit:
            if rows is not None:
                whole = incoming.with_computed(current, incoming.for_table(current, rows.to_reader()).read_all())
                typed = incoming.insertable(current, Batches.of(whole))
                if upsert:
                    check_upsert(current)
                    typed = Batches.of(edit.make_way(typed.read_all()))
                edit.append(typed.schema, typed)
            _update(row, pending={"note": note, "files": edit.files})
            version = edit.commit_marked(current.caller.user, sink, mark)
        with suppress(Superseded):  # another runner has found the commit first
            _copy(row, mark, version)
        return committing.Written(version, inserted=0 if rows is None else len(rows))

    table.expect(Action.INSERT)
    if _row(table, sink).version < table.version:
        read(table, sink)
    committing.apply(table, Change.ROWS, attempt)
    return mark


def check_upsert(table: OpenTable) -> None:
    """A row is replaced whole, so no column may be masked."""
    table.expect(Action.INSERT, Action.UPDATE, Action.SELECT)
    if not primary_key(table.schema):
        raise InvalidInput(f"Upserts need a primary key, and {table.ref} has none.", field="mode")
    incoming.check_unmasked(table, computed.given_schema(table.schema).names)


def move(table: OpenTable, sink: UUID, after: Mark, note: dict[str, Any]) -> Mark:
    """Set the offsets without a commit. This also resolves an ``InDoubt`` state."""
    table.expect(Action.INSERT)
    with commits.lock(table):
        current, row = table.latest(), _row(table, sink)
        with suppress(InDoubt):
            _catch_up(current, row)
        if row.sequence != after.sequence:
            raise Superseded
        _update(row, sequence=after.sequence + 1, note=note, version=current.version, pending=None)
    return Mark(row.sequence, note)


def recover(table: OpenTable) -> None:
    """Under the write lock: look up the commits that were interrupted, while their versions are still there."""
    for row in CommittedOffsets.objects.filter(table_id=table.id, pending__isnull=False):
        with suppress(InDoubt, Superseded):
            _catch_up(table, row)


def _row(table: OpenTable, sink: UUID) -> CommittedOffsets:
    try:
        return CommittedOffsets.objects.get_or_create(
            sink_id=sink, table_id=table.id, defaults={"version": table.version}
        )[0]
    except IntegrityError as error:
        raise Superseded from error


def _catch_up(table: OpenTable, row: CommittedOffsets) -> Mark:
    """Update the database's copy of the offsets to the table's version, and return them."""
    if row.version == table.version and row.pending is None:
        return Mark(row.sequence, row.note)
    seen = row.version if row.version <= table.version else 0  # another program has made the table anew

    def later(noted: Properties) -> Mark | None:
        mark = engine.mark_in(noted, row.sink_id)
        return mark if mark and mark.sequence > row.sequence else None

    try:
        landed = metadata.find_commit(table, seen, later, newest=True)
        mark = later(landed.properties) if landed else None
    except Undecided:  # the data files of a pending commit may still show that it landed
        mark = Mark(row.sequence + 1, row.pending["note"]) if row.pending else None
        if row.pending and not metadata.holds_any_file(table, row.pending["files"]):
            raise InDoubt(str(table.ref), Mark(row.sequence, row.note), row.pending["note"]) from None
    if mark:
        _copy(row, mark, table.version)
    else:
        _update(row, version=table.version, pending=None)
    return Mark(row.sequence, row.note)


def _copy(row: CommittedOffsets, mark: Mark, version: int) -> None:
    _update(row, sequence=mark.sequence, note=mark.note, version=version, pending=None, committed_at=timezone.now())


def _update(row: CommittedOffsets, **values: Any) -> None:
    """Update the row by compare-and-swap. Raises ``Superseded`` if someone else has changed it since it was read."""
    same = {"sequence": row.sequence, "version": row.version, "pending__isnull": row.pending is None}
    if not CommittedOffsets.objects.filter(pk=row.pk, **same).update(**values):
        raise Superseded
    vars(row).update(values)
