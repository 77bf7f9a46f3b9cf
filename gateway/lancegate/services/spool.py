"""Request bodies on disk, under the home."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from cachetools.func import ttl_cache
from django.conf import settings

from lancegate.core.arrow.spools import PREFIX

_ABANDONED_SECONDS = 24 * 3600


def new_file() -> IO[bytes]:
    """It is removed when it is closed."""
    _tidy_now_and_then()
    return tempfile.NamedTemporaryFile(prefix=PREFIX, dir=settings.SPOOL)


@contextmanager
def new_folder() -> Iterator[Path]:
    _tidy_now_and_then()
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=settings.SPOOL) as folder:
        yield Path(folder)


@ttl_cache(ttl=3600)
def _tidy_now_and_then() -> None:
    """Remove abandoned files from here too, since the scheduler sees only its own machine's spool."""
    threading.Thread(target=remove_abandoned, name="spool", daemon=True).start()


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
    """Remove old spool files. Only a process that was killed leaves any behind."""
    for path in settings.SPOOL.glob(f"{PREFIX}*"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
