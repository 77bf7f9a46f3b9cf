"""The blob route asks S3 for a table's version only now and then, so it must be told of our own changes."""

from collections.abc import Iterator
from contextlib import contextmanager

from lancegate.core.processes import changes
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable


@contextmanager
def announced(table: OpenTable, _: Change) -> Iterator[None]:
    try:
        yield
    finally:
        if table.record.catalog.is_on_s3:
            changes.announce()


around_change = [announced]
