"""A client's time budget, as a moment on the clock of ``time.monotonic``. None is no budget."""

import time

from lancegate.core.errors import LancegateError
from lancegate.core.processes import visits


class OutOfTime(LancegateError):
    """The client's time budget ran out. It is not a 5xx, which clients would retry with the same budget."""

    code, status = 17, 408

    def __init__(self) -> None:
        super().__init__("Query timeout: the request did not finish within its time budget.")


def check_deadline(deadline: float | None) -> None:
    """Raise if the deadline has passed or the client has disconnected."""
    visits.check_wanted()
    if deadline is not None and time.monotonic() >= deadline:
        raise OutOfTime
