"""Request bodies on disk, under the home."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from django.conf import settings

_PREFIX = "body-"
_ABANDONED_SECONDS = 24 * 3600


def new_file() -> IO[bytes]:
    """It is removed when it is closed."""
    return tempfile.NamedTemporaryFile(prefix=_PREFIX, dir=settings.SPOOL)


@contextmanager
def on_disk(body: IO[bytes]) -> Iterator[Path]:
    """The path of a request's body. The front keeps small ones in memory, and these are written out first."""
    if isinstance(name := getattr(body, "name", None), str):
        yield Path(name)
        return
    with new_file() as file:
        body.seek(0)
        shutil.copyfileobj(body, file)
        file.flush()
        yield Path(file.name)


def remove_abandoned() -> None:
    """Only a process that was killed leaves any behind."""
    for path in settings.SPOOL.glob(f"{_PREFIX}*"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()
