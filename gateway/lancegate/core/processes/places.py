"""Shares a fixed number of threads or processes among users, so that none can take them all."""

import math
import threading
from collections import Counter, deque
from concurrent.futures import Future

Claim = Future[None]  # done once the place is given


class Places:
    """A user gets a place only while they hold fewer than are free. So one user can take half, two a third each, and a
    newcomer finds one at once. A freed place goes to whoever holds the fewest, and each user's claims keep their order.
    """

    def __init__(self, size: int) -> None:
        self._free = size
        self._held: Counter[str] = Counter()
        self._resting: Counter[str] = Counter()
        self._queues: dict[str, deque[Claim]] = {}
        self._limits: dict[str, tuple[float, float]] = {}
        self._lock = threading.RLock()

    def claim(self, user: str, most: float = math.inf, most_active: float = math.inf) -> Claim:
        """Queue for a place, and always call ``leave`` afterwards. ``most_active`` does not count resting places."""
        claim: Claim = Future()
        with self._lock:
            self._queues.setdefault(user, deque()).append(claim)
            self.limit(user, most, most_active)
        return claim

    def limit(self, user: str, most: float, most_active: float) -> None:
        """Update the user's limits, if they have claims waiting."""
        with self._lock:
            if user in self._queues:
                self._limits[user] = most, most_active
                self._give()

    def leave(self, user: str, claim: Claim) -> None:
        """Give the place back, or stop waiting for it."""
        with self._lock:
            if claim.done():
                self._free += 1
                _add(self._held, user, -1)
                self._give()
            else:
                self._queues[user].remove(claim)
                self._forget_if_served(user)

    def rest(self, user: str, change: int) -> None:
        """Count one of the user's places as waiting for something else (1), or as active again (-1)."""
        with self._lock:
            _add(self._resting, user, change)
            self._give()

    def waiting(self, user: str) -> int:
        return len(self._queues.get(user, ()))

    def _may_take(self, user: str) -> bool:
        held, (most, most_active) = self._held[user], self._limits[user]
        return held < min(most, self._free) and held - self._resting[user] < most_active

    def _give(self) -> None:
        while ready := [user for user in self._queues if self._may_take(user)]:
            user = min(ready, key=self._held.__getitem__)
            claim = self._queues[user].popleft()
            self._queues[user] = self._queues.pop(user)  # move the user to the back, so that ties go round-robin
            self._forget_if_served(user)
            self._free -= 1
            self._held[user] += 1
            claim.set_result(None)

    def _forget_if_served(self, user: str) -> None:
        if not self._queues[user]:
            del self._queues[user], self._limits[user]


def _add(counts: Counter[str], user: str, change: int) -> None:
    counts[user] += change
    if not counts[user]:
        del counts[user]
