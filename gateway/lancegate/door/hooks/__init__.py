"""What features add to every change (see ``door.access.commits``). A module here lists its hooks in any of:

``around_change``: a context manager, entered before the next hooks and left after the change, under the write lock.
``before_change``: called with the table and the kind of change under the write lock. It may raise to refuse.
``after_commit``: called with the table as it now is and the kind of change. It cannot fail the write.
"""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from lancegate.core.errors import NotFound
from lancegate.core.modules import gather
from lancegate.door.access.tables import OpenTable

logger = logging.getLogger(__name__)


@functools.cache
def _listed(moment: str) -> list[Callable[..., Any]]:
    return gather(__name__, moment)


def run(moment: str, table: OpenTable, change: str) -> None:
    for hook in _listed(moment):
        hook(table, change)


@contextmanager
def around(table: OpenTable, change: str) -> Iterator[None]:
    with ExitStack() as entered:
        for hook in _listed("around_change"):
            entered.enter_context(hook(table.latest(), change))
        yield


@contextmanager
def once_committed(table: OpenTable) -> Iterator[None]:
    """Log and swallow errors in the block, so that they cannot fail a write that has already committed."""
    try:
        with suppress(NotFound):  # the change took the table, its name or its branch away
            yield
    except Exception:
        logger.exception("A commit to %s stands, but what follows it failed", table.ref)
