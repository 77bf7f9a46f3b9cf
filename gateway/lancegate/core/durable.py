"""File operations that survive a power cut.

A file's bytes and its name reach the disk separately: the bytes need an fsync of the file, and the name needs an fsync
of its folder.
"""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sync(path: Path | str) -> None:
    """Wait until a file's bytes, or the names in a folder, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folders(folder: Path) -> None:
    """As ``mkdir -p``."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def rename(source: Path | str, target: Path | str) -> None:
    """Move a folder, or a file whose bytes are already on disk. A file at ``target`` is replaced."""
    os.replace(source, target)
    for folder in {Path(target).parent, Path(source).parent}:
        sync(folder)


def link(source: Path | str, target: Path) -> None:
    """Give a file a second name. Raises FileExistsError if that is taken."""
    sync(source)
    os.link(source, target)
    sync(target.parent)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write. When the block succeeds, that file atomically replaces ``target``."""
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        yield draft
        sync(draft)
        rename(draft, target)
    finally:
        draft.unlink(missing_ok=True)
