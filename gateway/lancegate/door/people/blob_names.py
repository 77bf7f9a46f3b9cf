"""Finds the other keys of a blob's row, so that the audit log can be searched by any one of them."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, NotFound, TableUnreadable, TooLarge
from lancegate.core.names import LATEST, At
from lancegate.door.access import decisions, snapshots
from lancegate.door.people import lineage
from lancegate.door.reads.row_keys import key_text, naming_field
from lancegate.engine.reads import keys, scans
from lancegate.engine.snapshots import Snapshot
from lancegate.records.catalog.models import Table

SECONDS = 20
_RECENT_VERSIONS = 10  # how many recent versions to search for a row's other keys, which an update may have changed


class Key(NamedTuple):
    column: str
    value: str
    branch: str | None = None  # a row id holds only in its own version
    version: int | None = None


def keys_of_row(caller: Caller, table: Table, asked: Key, used: Collection[tuple[str, At]]) -> set[Key]:
    """Find every key of the row that ``asked`` names. ``used`` lists the key columns and versions that readers used.

    Any other column is searched only for a caller who may read it, or the log would confirm guesses at its values.
    """
    found, columns = {asked}, {column for column, _ in used}
    try:
        head = snapshots.snapshot_of(table, LATEST)
        history = lineage.catch_up(table)
    except (NotFound, TableUnreadable):
        return found
    certain, _ = history.names_for(asked.column.casefold(), history.fields)
    same = [asked.column, *(each for each in sorted({*columns, *head.schema.names}) if each.casefold() in certain)]
    is_open = asked.column in (scans.ROW_ID, getattr(naming_field(head.schema), "name", None)) or columns & set(same)
    if not (is_open or decisions.may(caller, Action.SELECT, table.ref, unrestricted=True)):
        return found
    found |= {asked._replace(column=each) for each in same}
    newest_first = sorted(used, key=lambda each: -(each[1].version or 0))
    by_row_id = [at for column, at in newest_first if column == scans.ROW_ID and asked.column != scans.ROW_ID]
    by_others = [at for column, at in newest_first if column not in same and asked.column != scans.ROW_ID]
    give_up, has_seen_row = time.monotonic() + SECONDS, False
    for number, at in enumerate(dict.fromkeys([At(asked.version, branch=asked.branch), *by_others])):
        if has_seen_row and number > _RECENT_VERSIONS and at not in by_row_id:
            continue
        if time.monotonic() > give_up:
            raise TooLarge(
                f"Finding the row in each version that was read takes over {SECONDS} s. Give since or until."
            )
        with suppress(NotFound, InvalidInput, TableUnreadable):  # it was vacuumed, or lacks the column
            others = set(_keys_in(snapshots.snapshot_of(table, at), same, asked.value, columns))
            found, has_seen_row = found | others, has_seen_row or bool(others)
    return found


def _keys_in(snapshot: Snapshot, names: list[str], text: str, columns: Collection[str]) -> Iterator[Key]:
    fields = {field.name: field for field in snapshot.schema if keys.can_be_key(field)}
    fields[scans.ROW_ID] = scans.ROW_ID_FIELD
    if (field := next((fields[name] for name in names if name in fields), None)) is None:
        return
    value = keys.parse_key(field, text)
    wanted = [name for name in fields if name in columns and name not in (*names, scans.ROW_ID)]
    where = scans.Rows(keys.key_filter(field, [value]))
    rows = scans.read(snapshot, where, wanted, with_row_id=True, limit=2).read_all()
    if len(rows):
        yield Key(field.name, key_text(field, value))
    if len(rows) == 1:
        yield Key(scans.ROW_ID, str(rows[scans.ROW_ID][0]), snapshot.branch, snapshot.version)
        for name in wanted:
            if (own := keys.key_values(rows[name])[0]) is not None:
                yield Key(name, key_text(fields[name], own))
