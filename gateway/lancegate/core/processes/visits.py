"""State shared between a request's code and the ASGI front. Outside a request, these functions do nothing."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from lancegate.core.errors import LancegateError


class ClientLeft(LancegateError):
    status = 499  # nobody receives it, but the metrics show it

    def __init__(self) -> None:
        super().__init__("The client has hung up.")


@dataclass
class Visit:
    on_rest: Callable[[int], None]
    left: threading.Event = field(default_factory=threading.Event)
    route: str = "other"  # a pattern, never a path: it labels metrics
    is_stoppable: bool = True
    has_scan: bool = False
    left_behind: Future[object] | None = None  # work that outlasts the reply, and keeps its place in the user's share


current: ContextVar[Visit | None] = ContextVar("visit", default=None)


def name_route(pattern: str) -> None:
    if visit := current.get():
        visit.route = pattern


def see_through() -> None:
    """Mark the request as not to be stopped halfway: it is about to change something, perhaps for others too."""
    if visit := current.get():
        visit.is_stoppable = False


def note_scan() -> None:
    """Record that the request has opened a scan, which holds the batches that Lance reads ahead."""
    if visit := current.get():
        visit.has_scan = True


def can_stop() -> bool:
    return (visit := current.get()) is not None and visit.is_stoppable


def check_wanted() -> None:
    """Raise ClientLeft if the client has gone and the request may be stopped. Call it between batches."""
    if (visit := current.get()) and visit.is_stoppable and visit.left.is_set():
        raise ClientLeft


@contextmanager
def resting() -> Iterator[None]:
    """Mark the request as only waiting, so that another request of the same user may run meanwhile. Do not nest it."""
    if (visit := current.get()) is None:
        yield
        return
    visit.on_rest(1)
    try:
        yield
    finally:
        visit.on_rest(-1)
