"""Tells a commit that lost to another writer from one that could never have worked."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from lancegate.core import fences
from lancegate.core.errors import ConcurrentModification
from lancegate.engine.failures import is_lance_failure, translated

# Compaction reports these as a plain OSError.
_LOST = re.compile(r"[Cc]ommit conflict|Incompatible transaction|Too many concurrent writers")


@contextmanager
def contested() -> Iterator[None]:
    """As ``translated``, but a lost race is a ``ConcurrentModification``: nothing was committed."""
    fences.check()
    with translated():
        try:
            yield
        except Exception as error:
            if is_lance_failure(error) and _LOST.search(str(error)):
                raise ConcurrentModification("Another writer changed the same part of the table.") from error
            raise
