"""Answers a read within the client's time budget, though Lance cannot be interrupted inside a batch."""

import functools
import time
from concurrent.futures import ThreadPoolExecutor

from django.conf import settings
from django.db import close_old_connections

from lancegate.core.processes import visits
from lancegate.core.processes.deadlines import OutOfTime
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.routing import Handler


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(settings.WEB_THREADS, "budgeted")


def within_budget(handler: Handler) -> Handler:
    """Make a handler time out at the client's deadline.

    Use it only for reads: abandoned work stops at its next batch, and its result is dropped.
    """

    def work(call: Call, visit: visits.Visit | None) -> object:
        visits.current.set(visit)
        try:
            return handler(call)
        finally:
            close_old_connections()

    @functools.wraps(handler)
    def budgeted(call: Call) -> object:
        if call.deadline is None:
            return handler(call)
        _ = call.body  # read now, since the front discards it with the reply
        answer = _threads().submit(work, call, visit := visits.current.get())
        try:
            return answer.result(call.deadline - time.monotonic())
        except TimeoutError:
            if not answer.cancel() and visit:
                visit.left_behind = answer
            raise OutOfTime from None

    return budgeted
