"""A table's labels as a backup holds them, so that a table which is restored alone comes back with them."""

from typing import Any
from uuid import UUID

from django.db import connection

from lancegate.core.processes import changes
from lancegate.door.people import labels
from lancegate.records.labels.models import ColumnOrigin, ColumnTag

Packed = dict[str, list[dict[str, Any]]]

_ORIGIN = ("source_name", "source_column", "aliases", "masked_as", "is_copy", "inherits_masks")


def labelled_ids() -> set[str]:
    """The ids of labelled tables. A backup made before an upgrade may find a database with no label tables yet."""
    has_labels = "labels_columntag" in connection.introspection.table_names()
    return set(map(str, labels.labelled_tables(None))) if has_labels else set()


def packed(table_id: UUID) -> Packed:
    """Serialize a table's labels under every name a column has had, as the versions that show a rename may be gone."""
    view = labels.known_view(table_id)
    return {
        "tags": [
            {"column": name, "tag": tag} for column, tag in labels.tags_of(table_id) for name in view.names_of(column)
        ],
        "origins": [
            {"column": name, "source_id": str(each.source_id)} | {key: getattr(each, key) for key in _ORIGIN}
            for each in labels.origins_of(table_id)
            for name in view.names_of(each.column)
        ],
    }


def unpack(table_id: UUID, given: Packed) -> None:
    """Restore packed labels. It takes no lock, so use it only on a table that is still being created."""
    for tag in given.get("tags", ()):
        ColumnTag.objects.get_or_create(table_id=table_id, **tag)
    for origin in given.get("origins", ()):
        key = {name: origin[name] for name in ("column", "source_id", "source_column")}
        ColumnOrigin.objects.get_or_create(table_id=table_id, **key, defaults=origin)
    changes.announce()
