"""What upkeep does for a primary key: it finds the repeats that a table holds, and keeps an index on the key."""

from typing import TypedDict

from lancegate.core.arrow.column_paths import join_path
from lancegate.core.caller import SYSTEM_USER
from lancegate.door.access import whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.door.upkeep import index_specs
from lancegate.door.upkeep.index_specs import IndexSpec
from lancegate.engine.upkeep import indexes
from lancegate.engine.versions import history
from lancegate.engine.writes import primary_keys
from lancegate.records.upkeep.models import Health

_COUNTED_WHILE_ONE_WAITS = 1_000_000  # most rows for which duplicates are counted while a user waits


class Repeats(TypedDict):
    """How many rows of one version have the key of an earlier row."""

    key: str
    version: int
    rows: int


def repeats(table: OpenTable) -> Repeats | None:
    """Count the rows with a duplicate primary key. For a large table, a user gets the last stored count.

    Counting sorts every key, so a table that had no duplicates is counted again only after another program writes it.
    """
    snapshot = whole_table.for_upkeep(table)
    if not (key := primary_keys.Key(snapshot.schema)):
        return None
    stored = Health.objects.filter(table_id=table.id).values_list("repeats", flat=True)
    last: Repeats | None = stored.first() if table.branch is None else None
    if last and last["key"] == str(key):
        if last["version"] == table.version:
            return last
        if not last["rows"] and history.keeps_keys_unique(snapshot, last["version"]):
            return Repeats(key=str(key), version=table.version, rows=0)
    if table.caller.user != SYSTEM_USER and indexes.indexable_rows(snapshot) > _COUNTED_WHILE_ONE_WAITS:
        return last
    return Repeats(key=str(key), version=table.version, rows=key.count_repeats(snapshot.dataset))


def missing_index(table: OpenTable) -> IndexSpec | None:
    """The index that a large table needs, so that an insert need not read all its keys."""
    present = indexes.describe(whole_table.for_upkeep(table))
    indexed = [column for index in present if index.type in ("btree", "bitmap") for column in index.columns]
    column = primary_keys.column_to_index(whole_table.for_upkeep(table), indexed)
    if column is None or column not in table.clear_schema.names:
        return None
    name = index_specs.default_name(column)
    while any(index.name == name for index in present):
        name = f"key_{name}"
    return IndexSpec(join_path([column]), "btree", name, replace=False)
