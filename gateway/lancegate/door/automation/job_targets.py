"""What the job engine must know of a table without reading it. Nothing here is shown to a caller."""

from uuid import UUID

from lancegate.core.errors import NotFound
from lancegate.core.names import TableRef
from lancegate.door.access import metadata
from lancegate.records.catalog.models import Table


def find(ref: TableRef) -> UUID | None:
    try:
        return metadata.look_up(ref)[0].id
    except NotFound:
        return None


def version_of(table_id: UUID, branch: str | None) -> int | None:
    """None if the table or the branch is gone."""
    record = Table.objects.filter(id=table_id).first()
    try:
        return metadata.latest_version(record, branch) if record else None
    except NotFound:
        return None
