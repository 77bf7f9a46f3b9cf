"""Decides when a request gets a thread. It waits on the event loop, where it holds nothing that others need.

Threads are not all that users compete for. More requests at once than there are cores only add memory, and make
everyone else wait for the cores and for Python's interpreter lock. So a user runs only a few at a time, unless the
cores turn out to be idle, as when tables are on S3.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field

import psutil
from cachetools import LRUCache
from django.conf import settings

from lancegate.core.errors import Throttled
from lancegate.core.processes import machine
from lancegate.core.processes.places import Claim, Places
from lancegate.core.processes.visits import ClientLeft, Visit
from lancegate.records.iam import limits
from lancegate.records.iam.limits import Limits

CORES = machine.cores()
LOOK_SECONDS = 0.05
HALF_LIFE_SECONDS = 1.0  # how fast a user's recorded thread time decays
# A user who keeps over half a thread busy yields to users who use under a quarter as much.
HEAVY_SECONDS, LIGHTER = 0.7, 4
COMPANY_SECONDS = 3.0  # how long a user counts as present after a request


@dataclass
class Account:
    """One user's recent use of this process. Callers with no credentials share one account for each address."""

    name: str
    limits: Limits = field(default_factory=limits.of_server)
    scans: int = 0
    seen: float = 0
    _spent: float = 0
    _spent_at: float = 0
    _working: int = 0
    _extra: int = 0  # requests that may run beyond the usual number, since the cores were idle
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def spent(self, change: int = 0) -> float:
        """The user's thread-seconds, with exponential decay. ``change`` is added to their number of running threads."""
        with self._lock:
            now = time.monotonic()
            kept: float = 0.5 ** ((now - self._spent_at) / HALF_LIFE_SECONDS)
            self._spent = self._spent * kept + self._working * HALF_LIFE_SECONDS * 1.44 * (1 - kept)
            self._spent_at, self._working = now, self._working + change
            return self._spent

    def pace(self, is_busy: bool) -> None:
        self._extra = self._extra // 2 if is_busy else min(self._extra + 2, self.limits.requests)

    def most_active(self, *, gives_way: bool) -> int:
        if time.monotonic() - self.seen > 1:
            self._extra = 0
        return (max(CORES // 2, 1) if gives_way else 2 * CORES) + self._extra


class Admission:
    def __init__(self) -> None:
        self._places = Places(settings.WEB_THREADS)
        self._accounts: LRUCache[str, Account] = LRUCache(4096)
        self._present: dict[str, Account] = {}  # ordered from least to most recently seen
        self._queued: dict[str, Account] = {}
        self._pacing: asyncio.Task[None] | None = None

    def account(self, name: str) -> Account:
        return self._accounts.get(name) or self._accounts.setdefault(name, Account(name))

    def rest(self, account: Account, change: int) -> None:
        account.spent(-change)
        self._places.rest(account.name, change)

    @asynccontextmanager
    async def thread(self, account: Account, visit: Visit, *, is_new: bool) -> AsyncIterator[None]:
        """Wait for a thread, and hold it for the block.

        Only a new request can be refused. A reply that has begun waits for as long as it takes.
        """
        if is_new and self._places.waiting(account.name) >= (most := settings.MAX_QUEUED_REQUESTS_PER_USER):
            raise Throttled(f"{most} of your requests are waiting already (LANCEGATE_MAX_QUEUED_REQUESTS_PER_USER).")
        claim = self._places.claim(account.name, *self._limits_for(account))
        self._note_present(account)
        held = ExitStack()
        held.callback(self._places.leave, account.name, claim)
        try:
            if not claim.done():
                await self._wait(account, claim, visit.left, is_new)
            account.spent(1)
            held.callback(account.spent, -1)
            yield
        finally:
            self._note_present(account)
            if visit.left_behind is None:
                held.close()
            else:
                visit.left_behind.add_done_callback(lambda _: held.close())

    def _note_present(self, account: Account) -> None:
        account.seen = time.monotonic()
        self._present.pop(account.name, None)
        self._present[account.name] = account
        while account.seen - (oldest := next(iter(self._present.values()))).seen > COMPANY_SECONDS:
            del self._present[oldest.name]

    def _limits_for(self, account: Account) -> tuple[int, int]:
        spent = account.spent() if len(self._present) > 1 else 0
        gives_way = spent > HEAVY_SECONDS and any(other.spent() * LIGHTER < spent for other in self._present.values())
        return account.limits.requests, account.most_active(gives_way=gives_way)

    async def _wait(self, account: Account, claim: Claim, left: threading.Event, is_new: bool) -> None:
        self._queued[account.name] = account
        self._pacing = self._pacing or asyncio.create_task(self._pace())
        given, deadline = asyncio.wrap_future(claim), time.monotonic() + (seconds := settings.QUEUE_SECONDS)
        while not (await asyncio.wait([given], timeout=0.25))[0]:
            if left.is_set():
                raise ClientLeft
            if is_new and time.monotonic() > deadline:
                raise Throttled(
                    f"Your other requests have kept this one waiting for {seconds:g} seconds "
                    "(LANCEGATE_QUEUE_SECONDS). Send fewer at once."
                )
        if left.is_set():
            raise ClientLeft

    async def _pace(self) -> None:
        """While anyone waits, let more run if the cores are idle, and fewer if not."""
        psutil.cpu_percent()
        while self._queued:
            spent = time.process_time()
            await asyncio.sleep(LOOK_SECONDS)
            cores_used = (time.process_time() - spent) / LOOK_SECONDS
            # Other programs may keep the machine busy while this process has nothing to do but wait.
            is_busy = (psutil.cpu_percent() > 100 - 50 / CORES and cores_used > 0.2) or cores_used > 0.4 * CORES
            self._queued = {name: each for name, each in self._queued.items() if self._places.waiting(name)}
            for account in self._queued.values():
                self._note_present(account)
                account.pace(is_busy)
                self._places.limit(account.name, *self._limits_for(account))
        self._pacing = None
