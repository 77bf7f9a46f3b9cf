"""Notes which tables this server writes, as autopilot leaves the others alone."""

from lancegate.core.processes import changes
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.records.catalog.models import Table

_WRITES = (Change.ROWS, Change.UPSERT, Change.SCHEMA, Change.REPLACE, Change.PUBLISH)


def note_written(table: OpenTable, change: Change) -> None:
    is_checkpoint = change is Change.UPKEEP and table.has_write_spec
    if not table.record.is_written_here and table.branch is None and (change in _WRITES or is_checkpoint):
        record = Table.objects.filter(id=table.id, is_written_here=False)
        if record.update(is_written_here=True):
            changes.announce()


after_commit = [note_written]
