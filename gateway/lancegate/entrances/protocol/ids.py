"""From the ids on the wire to our names.

With an ``x-lancedb-database`` header, an id lies inside that catalog. Without one, its first part is the catalog.
"""

from collections.abc import Sequence

from lancegate.core.errors import InvalidInput
from lancegate.core.names import DEFAULT_CATALOG, NamespaceRef, TableRef
from lancegate.records.catalog import registry

DELIMITER = "$"


def split_id(text: str, delimiter: str = DELIMITER) -> list[str]:
    """Split an id into its parts. The delimiter alone names the root, which has none."""
    return [] if text in ("", delimiter) else text.split(delimiter)


def database_parts(database: str | None, prefix: str | None) -> tuple[str, ...]:
    """What the headers put before every id. The path of ``db://lance/sales/eu`` names a namespace."""
    return (database, *filter(None, (prefix or "").split("/"))) if database else ()


def namespace_named(parts: Sequence[str]) -> NamespaceRef | None:
    """The namespace with these parts. No parts gives None: the server itself, whose children are the catalogs."""
    return NamespaceRef(parts[0], tuple(parts[1:])) if parts else None


def table_named(database: Sequence[str], parts: Sequence[str]) -> TableRef:
    return registry.table_in(*place_and_name(database, parts))


def place_and_name(database: Sequence[str], parts: Sequence[str]) -> tuple[NamespaceRef, str]:
    """Split a table's id into namespace and name, with no lookup.

    A bare name with no database is in the default catalog.
    """
    if not parts:
        raise InvalidInput("The table's id is empty.")
    catalog, *path = (*database, *parts[:-1]) or (DEFAULT_CATALOG,)
    return NamespaceRef(catalog, tuple(path)), parts[-1]
