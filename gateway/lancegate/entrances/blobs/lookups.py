"""Caches open blob columns while the door says that they are current, and looks up unknown keys in batches."""

import asyncio
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import TypeVar

from django.db import close_old_connections

from lancegate.core.errors import LancegateError
from lancegate.core.processes import changes
from lancegate.door.blobs.finding import BlobColumn, Found

Result = TypeVar("Result")

MAX_BATCH = 256

# A pool separate from Django's, so that slow pages and slow disks do not hold each other up.
_threads = ThreadPoolExecutor(16, "blobs")


def in_thread(work: Callable[[], Result]) -> asyncio.Future[Result]:
    def run() -> Result:
        close_old_connections()  # this thread's connection may predate a restart of the database
        return work()

    return asyncio.get_running_loop().run_in_executor(_threads, run)


class Lookups:
    """One open column. While a lookup runs, further keys queue, and then share one scan and one audit commit."""

    def __init__(self, column: BlobColumn, stamp: changes.Stamp) -> None:
        self.column = column
        self.stamp = stamp  # taken before the caller was identified, which is before the door was asked
        self._waiting: list[tuple[str, asyncio.Future[Found]]] = []
        self._worker: asyncio.Task[None] | None = None

    def is_current(self) -> bool:
        return self.stamp.holds() and self.column.table.is_current()

    def find(self, key: str) -> asyncio.Future[Found]:
        answer: asyncio.Future[Found] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, answer))
        if self._worker is None:
            self._worker = asyncio.create_task(self._drain())
        return answer

    async def _gathered(self) -> bool:
        """Yield to the event loop until keys stop arriving, and return whether any are waiting.

        Starting the lookup sooner would only compete with the loop for the GIL.
        """
        await asyncio.sleep(0)
        count = -1
        while count < len(self._waiting) < MAX_BATCH:
            count = len(self._waiting)
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        return bool(self._waiting)

    async def _drain(self) -> None:
        while await self._gathered():
            batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
            keys = [key for key, _ in batch]
            results: Mapping[str, Found | Exception]
            try:
                results = await in_thread(partial(self.column.find, keys))
            except Exception as error:
                results = dict.fromkeys(keys, error)
            for key, answer in batch:
                if answer.cancelled():
                    continue
                if isinstance(result := results[key], Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)
        self._worker = None


class OpenColumns:
    """The columns that are open on this event loop, each under the credentials and address that opened it."""

    def __init__(self) -> None:
        self._open: dict[Hashable, Lookups] = {}
        self._opening: dict[Hashable, asyncio.Future[Lookups]] = {}

    def current(self, key: Hashable) -> Lookups | None:
        lookups = self._open.get(key)
        return lookups if lookups is not None and lookups.is_current() else None

    async def open(self, key: Hashable, open_column: Callable[[], BlobColumn]) -> Lookups:
        """Open the column, or share the result of another request that is opening it.

        An opening that began before this request is shared only if it is still current.
        """
        if earlier := self._opening.get(key):
            await asyncio.wait([earlier])
            if lookups := self.current(key):
                return lookups
        # Whatever is under way by now began after this request arrived.
        if key not in self._opening:
            self._opening[key] = asyncio.create_task(self._open_anew(key, open_column))
            return await asyncio.shield(self._opening[key])
        with suppress(LancegateError):
            return await asyncio.shield(self._opening[key])
        # The shared refusal was logged for another request's blob, so open the column again for this one.
        stamp = changes.stamp()
        return Lookups(await in_thread(open_column), stamp)

    async def _open_anew(self, key: Hashable, open_column: Callable[[], BlobColumn]) -> Lookups:
        self._open.pop(key, None)
        try:
            stamp = changes.stamp()
            lookups = Lookups(await in_thread(open_column), stamp)
        finally:
            del self._opening[key]
        # Evict stale entries, which come first. That releases the old versions of their tables.
        for stale in list(takewhile(lambda each: not self._open[each].stamp.holds(), self._open)):
            del self._open[stale]
        self._open[key] = lookups
        return lookups
