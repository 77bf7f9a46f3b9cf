"""The writer process's side of ``writer_link``. What reaches it was decided and audited by the process that sent it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar
from uuid import UUID

import pyarrow as pa

from lancegate.core.errors import TableNotFound, Unavailable
from lancegate.core.names import LATEST
from lancegate.core.processes import changes
from lancegate.door.access import snapshots
from lancegate.door.lsm import writer_address
from lancegate.engine.lsm.owner import Owner
from lancegate.records.catalog.models import Table
from lancegate.records.lsm.models import WatchedTable

Result = TypeVar("Result")


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    owner: Owner | None = None


_slots: defaultdict[UUID, _Slot] = defaultdict(_Slot)
_lock = threading.Lock()


def put(table_id: UUID, rows: pa.Table, is_awaited: Callable[[], bool]) -> int:
    """Write rows unless the sender has given up: it has then released its lock, so they could overwrite newer rows."""

    def act(owner: Owner) -> int:
        if not is_awaited():
            raise Unavailable("The sender has gone.")
        return owner.put(rows)

    return _with_handover(table_id, act)


def seal(table_id: UUID) -> None:
    _with_handover(table_id, Owner.seal)


def _with_handover(table_id: UUID, act: Callable[[Owner], Result]) -> Result:
    """Run ``act``, and retry once if another machine's writer may have taken a bucket. The retry claims it back."""
    try:
        with _owning(table_id) as owner:
            return act(owner)
    except Unavailable:
        if not writer_address.has_rivals():
            raise
    with _owning(table_id) as owner:
        return act(owner)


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
        memwal = snapshots.snapshot_of(_record(table_id), LATEST).memwal
        if memwal is None:
            raise Unavailable("The table's write spec was removed meanwhile. Try again.")
        if slot.owner is None or slot.owner.is_idle:
            # Before the first row: a clone, or a table that another program set up, is not watched yet.
            WatchedTable.objects.get_or_create(table_id=table_id)
            slot.owner = Owner(memwal)
        slot.owner.follow(memwal)
        yield slot.owner
