"""Reads the summaries of a page of tables. Those on S3 are read concurrently, with a timeout."""

import functools
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from django.conf import settings
from django.db import close_old_connections

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import LancegateError, Unavailable
from lancegate.core.names import TableRef
from lancegate.core.versions import Summary
from lancegate.door.access import metadata, unaudited
from lancegate.records.catalog import registry

THREADS_PER_CATALOG = 4
PATIENCE = 5  # multiplies the timeout for a page of a single catalog, which delays no other catalog

Outcome = Summary | LancegateError


def gather(caller: Caller, refs: Sequence[TableRef], *, is_patient: bool) -> dict[TableRef, Outcome]:
    pending: dict[TableRef, Future[Outcome]] = {}
    for ref in refs:
        if (record := registry.find_table(ref)) is not None and record.catalog.is_on_s3:
            pending[ref] = _threads(record.catalog_id).submit(_read_in_thread, caller, ref)
    outcomes = {ref: _read(caller, ref) for ref in refs if ref not in pending}
    done, _ = wait(pending.values(), settings.LISTING_WAIT_SECONDS * (PATIENCE if is_patient else 1))
    for ref, future in pending.items():
        future.cancel()
        outcomes[ref] = future.result() if future in done else Unavailable("The catalog's store has not answered yet.")
    return outcomes


@functools.lru_cache(32)
def _threads(catalog_id: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS_PER_CATALOG, f"summaries {catalog_id}")


def _read_in_thread(caller: Caller, ref: TableRef) -> Outcome:
    close_old_connections()
    return _read(caller, ref)


def _read(caller: Caller, ref: TableRef) -> Outcome:
    try:
        return metadata.summary(unaudited.open_table(caller, ref, Action.SELECT, detail="listing"))
    except LancegateError as error:
        return error
