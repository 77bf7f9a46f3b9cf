"""Finds again, in the latest version, a row that somebody saw in an earlier one."""

from lancegate.core.cells import json_rows
from lancegate.core.columns import is_binary, primary_key
from lancegate.core.errors import Conflict, NotFound
from lancegate.core.quoting import all_of
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads import scanning
from lancegate.engine.reads import keys


def filter_for(seen: OpenTable, row_id: int, latest: OpenTable) -> str:
    """A filter for exactly that row. A row id can pass to another row, so without a key the values must match."""
    by_id = f"{scanning.ROW_ID} = {row_id}"
    names = [field.name for field in seen.schema if not is_binary(field.type)]
    row = scanning.scan(seen, columns=names, where=by_id, with_row_id=True).read_all()
    if not len(row):
        raise NotFound("There is no such row in this version.")
    key = [seen.field(name) for name in primary_key(seen.schema)]
    if key and all(each.name in names and each.name not in seen.masks and keys.can_be_key(each) for each in key):
        by_key = str(all_of(*(keys.key_filter(each, keys.key_values(row[each.name])) for each in key)))
        if scanning.count(latest, by_key) == 1:
            return by_key
    shared = [name for name in names if name in latest.schema.names]
    now = scanning.scan(latest, columns=shared, where=by_id, with_row_id=True).read_all()
    if json_rows(now) != json_rows(row.select(now.column_names)):
        raise Conflict("The row has changed or moved since it was shown. Open it again from the latest version.")
    return by_id
