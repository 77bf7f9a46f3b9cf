"""Splits JSON objects into the rows that a caller may insert into a table and the rest, each with its reason."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow.json_rows import rows_from_json
from lancegate.core.arrow.row_streams import Batches
from lancegate.core.errors import Forbidden, InvalidInput
from lancegate.door.access import incoming, metadata
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads import scanning
from lancegate.engine.writes import datasets
from lancegate.engine.writes.primary_keys import Key

_AT_ONCE = 1024


@dataclass(frozen=True)
class Validated:
    rows: pa.Table | None
    refused: dict[int, str]


def validate(
    table: OpenTable, objects: Mapping[int, dict[str, Any]], *, ignore_unknown: bool, trial: bool, upsert: bool = False
) -> Validated:
    """``trial`` also writes the rows to memory, which is slower and finds the values that only Lance refuses.

    Unless they are for an ``upsert``, rows are refused whose primary key the table or an earlier row has.
    """
    table.expect(Action.INSERT)
    schema = table.stored_schema
    names = set(schema.names)
    refused: dict[int, str] = {}
    known: list[tuple[int, dict[str, Any]]] = []
    for number, given in objects.items():
        if not ignore_unknown and (unknown := given.keys() - names):
            refused[number] = f"The table has no column {min(unknown)[:200]!r}."
        elif values := {name: value for name, value in given.items() if name in names}:
            known.append((number, values))
        else:
            refused[number] = "The record has none of the table's columns."
    columns = dict.fromkeys(name for _, values in known for name in values)

    key, keys = Key(pa.schema([]) if upsert else schema), list[pa.Table]()
    must_compute = trial or not computed.declared(schema).keys().isdisjoint(incoming.filter_columns(table))

    def accepted(part: list[tuple[int, dict[str, Any]]]) -> list[pa.Table]:
        """Return the rows that pass, bisecting a refused part to isolate the bad records."""
        try:
            rows = rows_from_json([columns | part[0][1], *(values for _, values in part[1:])], schema)
            typed = incoming.for_table(table, rows.to_reader()).read_all()
            typed = incoming.with_computed(table, typed) if must_compute else typed
            list(incoming.insertable(table, Batches.of(typed)))
            if trial:
                datasets.try_writing(typed, metadata.storage_version(table))
        except (InvalidInput, Forbidden, RecursionError) as error:
            if len(part) > 1:
                return accepted(part[: len(part) // 2]) + accepted(part[len(part) // 2 :])
            refused[part[0][0]] = getattr(error, "message", "The record is nested too deeply.")
            return []
        if key:
            keys.append(key.of(typed))
        return [rows]

    parts = [rows for start in range(0, len(known), _AT_ONCE) for rows in accepted(known[start : start + _AT_ONCE])]
    if not keys:
        return Validated(pa.concat_tables(parts) if parts else None, refused)
    is_new = incoming.keys_are_new(scanning.drained(table), pa.concat_tables(keys))
    numbers = [number for number, _ in known if number not in refused]
    for number in itertools.compress(numbers, pc.invert(is_new).to_pylist()):
        refused[number] = f"Its primary key ({key}) is already in the table."
    return Validated(pa.concat_tables(parts).filter(is_new) or None, refused)
