"""The writer process's side of ``writer_link``. What reaches it was decided and audited by the process that sent it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from uuid import UUID

import pyarrow as pa

from lancegate.catalog.lsm.models import WatchedTable
from lancegate.catalog.models import Table
from lancegate.core import changes
from lancegate.core.errors import TableNotFound, Unavailable
from lancegate.core.names import LATEST
from lancegate.door import locating
from lancegate.engine.memwal.owner import Owner


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    owner: Owner | None = None


_slots: defaultdict[UUID, _Slot] = defaultdict(_Slot)
_lock = threading.Lock()


def put(table_id: UUID, rows: pa.Table, is_awaited: Callable[[], bool]) -> int:
    """A sender who has given up no longer holds other writes off, so its rows could overwrite newer ones."""
    with _owning(table_id) as owner:
        if not is_awaited():
            raise Unavailable("The sender has gone.")
        return owner.put(rows)


def seal(table_id: UUID) -> None:
    with _owning(table_id) as owner:
        owner.seal()


@changes.cached_until_change
def _record(table_id: UUID) -> Table:
    record = Table.objects.select_related("catalog").filter(id=table_id).first()
    if record is None:
        raise TableNotFound("The table was dropped meanwhile.")
    return record


@contextmanager
def _owning(table_id: UUID) -> Iterator[Owner]:
    with _lock:
        slot = _slots[table_id]
    with slot.lock:
        memwal = locating.snapshot_of(_record(table_id), LATEST).memwal
        if memwal is None:
            raise Unavailable("The table's write spec was removed meanwhile. Try again.")
        if slot.owner is None or slot.owner.is_idle:
            # Before the first row: a clone, or a table that another program set up, is not watched yet.
            WatchedTable.objects.get_or_create(table_id=table_id)
            slot.owner = Owner(memwal)
        slot.owner.follow(memwal)
        yield slot.owner
