"""Counts each user's open downloads in this process, whichever route serves them."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings

from lancegate.core.errors import Throttled

_open: Counter[str] = Counter()
_lock = threading.RLock()  # a download that was abandoned may be ended by the garbage collector, on any thread


@contextmanager
def counted(user: str) -> Iterator[None]:
    with _lock:
        if _open[user] >= (limit := settings.MAX_DOWNLOADS_PER_USER):
            raise Throttled(f"{user} already has {limit} open downloads (LANCEGATE_MAX_DOWNLOADS_PER_USER).")
        _open[user] += 1
    try:
        yield
    finally:
        with _lock:
            _open[user] -= 1
