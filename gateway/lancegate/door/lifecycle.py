"""Makes tables."""

import itertools
import os

import pyarrow as pa

from lancegate.catalog import registry
from lancegate.catalog.models import Catalog, Table
from lancegate.core import locks
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import TableExists
from lancegate.core.names import DEFAULT_NAMESPACE, TableRef, check_new_part
from lancegate.door import decisions, listings, locating
from lancegate.engine import discovery, writes


def create_table(caller: Caller, ref: TableRef, rows: pa.RecordBatchReader) -> None:
    """Make a table from rows that the server itself has built: they are not checked for blob URIs."""
    decisions.require(caller, Action.CREATE_TABLE, ref, whole=True, detail="create")
    check_new_part(ref.name, "table")
    listings.check_namespace(caller, ref.namespace)
    catalog = registry.get_catalog(ref.catalog)
    if catalog.read_only:
        decisions.refuse(caller, Action.CREATE_TABLE, ref, f"The catalog {ref.catalog!r} is read-only.")
    with locks.hold(f"name {ref}"):
        if locating.exists(ref):
            raise TableExists(f"The table {ref} already exists.")
        for gone in Table.objects.filter(full_name=str(ref)):
            registry.free_name(gone)
        record = Table.objects.create(
            catalog=catalog,
            full_name=str(ref),
            namespace_name=str(ref.namespace),
            path=_unused_path(catalog, ref),
            state=Table.State.MISSING,
        )
        location = locating.location_of(record)
        try:
            writes.create(location, rows, author=caller.user, stable_row_ids=catalog.stable_row_ids)
        except BaseException:
            writes.remove(location)
            record.delete()
            raise
        registry.set_state([record.id], Table.State.PRESENT)


def _unused_path(catalog: Catalog, ref: TableRef) -> str:
    at_top = ref.path == (DEFAULT_NAMESPACE,) and discovery.keeps_tables_at_top(catalog.root)
    stem = ref.name if at_top else "/".join((*ref.path, ref.name))
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(
        path
        for path in (each + discovery.SUFFIX for each in stems)
        if not os.path.lexists(f"{catalog.root}/{path}") and not catalog.tables.filter(path=path).exists()
    )
