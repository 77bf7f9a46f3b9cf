"""Named locks that hold across threads and processes, and that end with the process that holds them."""

import fcntl
import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings

from lancegate.core.errors import Throttled


@contextmanager
def hold(name: str, wait_seconds: float = 120) -> Iterator[None]:
    """Wait for the lock and keep it for the block. It is not re-entrant."""
    folder = settings.HOME / "locks"
    folder.mkdir(exist_ok=True)
    deadline = time.monotonic() + wait_seconds
    with (folder / hashlib.sha256(name.encode()).hexdigest()).open("wb") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise Throttled("Other work on the same object has not finished. Try again.") from None
                time.sleep(0.003)
        yield
