"""Lets only a refresh write to a materialized view, and keeps views in step with their tables."""

from collections.abc import Iterator
from contextlib import contextmanager

from lancegate.core.errors import InvalidInput
from lancegate.door.access import metadata
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.records.views import registry
from lancegate.records.views.models import View

_WRITES = (Change.ROWS, Change.UPSERT, Change.REPLACE, Change.PUBLISH)
_MAKE_NO_VERSION = (Change.REFERENCE, Change.CLONE, Change.RENAME, Change.REMOVE)


def guard(table: OpenTable, change: Change) -> None:
    if change in _WRITES and not table.is_for_refresh and registry.by_id(table.id):
        raise InvalidInput(f"{table.ref} is a materialized view, which only its refresh writes. Change its source.")


@contextmanager
def note_own_versions(table: OpenTable, change: Change) -> Iterator[None]:
    """Record a view's new version after a change that keeps its rows. An unrecorded one forces a full comparison."""
    yield
    if change not in (*_WRITES, *_MAKE_NO_VERSION) and table.branch is None and registry.by_id(table.id):
        View.objects.filter(id=table.id, version=table.version).update(version=table.latest().version)


@contextmanager
def follow_columns(table: OpenTable, change: Change) -> Iterator[None]:
    """Update the column names that views read after a rename, which is detected by the unchanged field id."""
    yield
    if change in (Change.SCHEMA, Change.PUBLISH) and table.branch is None:
        for source in registry.direct_readers(table.id):
            before, after = metadata.field_ids(table), metadata.field_ids(latest := table.latest())
            names = {after[name]: name for name in latest.stored_schema.names}
            followed = [[written, names.get(before.get(now, -1), now)] for written, now in source.columns]
            if followed != source.columns:
                source.columns = followed
                source.save(update_fields=["columns"])


before_change = [guard]
around_change = [note_own_versions, follow_columns]
