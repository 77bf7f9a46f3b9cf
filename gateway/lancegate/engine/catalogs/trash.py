"""Moves a table's files to the trash and back. A move that was cut short is finished by asking for it again.

A folder is renamed. On S3, and between disks, each file is copied and then deleted. The files are listed first, so
that a table which another program makes at the old place meanwhile is left alone.
"""

import errno
import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from lancegate.core import durable
from lancegate.core.errors import InvalidInput, TableUnreadable
from lancegate.engine.format.paths import REFS, VERSIONS, is_manifest, version_of
from lancegate.engine.snapshots import has_versions
from lancegate.engine.storage.locations import Location
from lancegate.engine.writes import datasets

logger = logging.getLogger(__name__)

AT_ONCE = 4  # leaves most of a store's concurrency limit to user requests
_BATCH = 32
_RECORD = ".json"


class Slot:
    """One table's place in a trash folder."""

    def __init__(self, trash: Location, name: str) -> None:
        self.folder, self._trash = trash / name, trash
        self._record, self._listing = f"{name}{_RECORD}", f"{name}.arriving"

    def prepare(self, origin: Location) -> None:
        """Checks that the move can begin, before anything changes. Then empties the slot and, on S3, lists files."""
        if origin.s3 is None and not all(os.access(each, os.W_OK) for each in (origin.uri, Path(origin.uri).parent)):
            raise InvalidInput("The server may not move the table's folder.")
        self.clear()
        if origin.s3 is not None:
            self._list(origin)

    def take(self, origin: Location, seconds: float) -> bool:
        """Moves the table here, and returns whether all files have arrived. The manifests move even with 0 ``seconds``,
        so no table is left at the origin."""
        if not self.is_arriving():
            if self.folder.files.exists() or _renamed(origin, self.folder):
                return True
            self._list(origin)
        deadline, left = time.monotonic() + seconds, self._left_at(origin)
        head, history, rest = _in_order(left)
        for paths in (history, head):  # the latest version goes last, so that no older one is taken for it
            self._move(origin, paths)
        for start in range(0, len(rest), _BATCH):
            if time.monotonic() >= deadline:
                return False
            self._move(origin, rest[start : start + _BATCH])
        _remove_empty_folders(origin)
        self._trash.files.delete(self._listing)
        return True

    def is_displaced_at(self, origin: Location) -> bool:
        """Whether another table has been made where these files come from, or are to go."""
        if not self.is_arriving():
            return self.folder.files.exists() and has_versions(origin)
        return bool(_manifests(origin).difference(self._left_at(origin)))

    def give_back(self, target: Location) -> bool:
        """Moves the table to ``target``. Returns False, with the slot unchanged, if another table is there by now."""
        if target.files.exists() or not _renamed(self.folder, target):
            there = {path: facts.size for path, facts in target.files.walk()}
            lacking = [path for path, facts in self.folder.files.walk() if there.get(path) != facts.size]
            head, history, rest = _in_order(lacking)
            self._copy_to(target, rest)
            if not self._may_return_to(target):
                if not self.is_arriving():
                    _each(target.files.delete, _in_order([path for path, _ in self.folder.files.walk()])[2])
                return False
            self._copy_to(target, head)  # the table appears complete, and at its latest version
            self._copy_to(target, history)
        try:
            self.clear()
        except TableUnreadable as error:  # credentials that cannot delete must not keep a table in the trash
            logger.warning("Cannot remove %s: %s", self.folder.uri, error.message)
        return True

    def _copy_to(self, target: Location, paths: Sequence[str]) -> None:
        _each(lambda path: target.files.copy(self.folder.files.uri(path), path), paths)

    def _may_return_to(self, target: Location) -> bool:
        """Whether the manifests there, if any, are this table's own: not yet taken, or already given back."""
        head = _in_order(list(_manifests(self.folder)))[0]
        if not head or target.files.read(head[0]) == self.folder.files.read(head[0]):
            return True
        return not self.is_displaced_at(target)

    def is_arriving(self) -> bool:
        """Whether a file-by-file move into the trash has begun and not finished."""
        return self._trash.files.facts(self._listing) is not None

    def destroy(self, origin: Location) -> None:
        """Delete the files that are here, and those that have yet to come."""
        if not self.take(origin, 0):
            _each(origin.files.delete, self._left_at(origin))
            _remove_empty_folders(origin)
        self.clear()

    def clear(self) -> None:
        self._trash.files.delete(self._record)
        self.folder.files.delete_folder()
        self._trash.files.delete(self._listing)

    def size(self) -> int:
        return sum(facts.size for _, facts in self.folder.files.walk())

    def describe(self, record: dict[str, Any]) -> None:
        """Keep a record beside the files, for whoever attaches this root later."""
        self._trash.files.create(self._record, json.dumps(record).encode())

    def _list(self, origin: Location) -> None:
        marks = {path: facts.mark for path, facts in origin.files.walk()}
        self._trash.files.create(self._listing, json.dumps(marks).encode())

    def _left_at(self, origin: Location) -> list[str]:
        marks = json.loads(self._trash.files.read(self._listing) or "{}")
        return [path for path, facts in origin.files.walk() if marks.get(path) == facts.mark]

    def _move(self, origin: Location, paths: Sequence[str]) -> None:
        def move(path: str) -> None:
            with suppress(FileNotFoundError):
                self.folder.files.copy(origin.files.uri(path), path)
                origin.files.delete(path)

        _each(move, paths)


def records(trash: Location) -> Iterator[tuple[str, bytes]]:
    """Each slot's name, and the record that ``Slot.describe`` stored for it."""
    for name in trash.files.names():
        if name.endswith(_RECORD) and (content := trash.files.read(name)):
            yield name.removesuffix(_RECORD), content


def _manifests(table: Location) -> set[str]:
    return set(filter(is_manifest, (f"{VERSIONS}/{name}" for name in table.files.names(VERSIONS))))


def _in_order(paths: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """The latest manifest; the other manifests, with tags and branches; and all else."""
    head = sorted(filter(version_of, paths), key=version_of)[-1:]
    history = {path for path in paths if path.startswith((f"{VERSIONS}/", f"{REFS}/"))}
    return head, sorted(history.difference(head)), [path for path in paths if path not in history]


def _each(act: Callable[[str], None], paths: Sequence[str]) -> None:
    with ThreadPoolExecutor(AT_ONCE, "trash") as pool:
        list(pool.map(act, paths))


def _renamed(source: Location, target: Location) -> bool:
    """Tries to rename the folder. Returns False if the files must be moved one by one instead."""
    if source.s3 is not None:
        return False
    durable.make_folders(Path(target.uri).parent)
    try:
        with suppress(FileNotFoundError):
            durable.rename(source.uri, target.uri)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EBUSY):  # the folder is on another disk, or is a mount point
            raise
        return False
    return True


def _remove_empty_folders(top: Location) -> None:
    if top.s3 is None:
        for folder, _, _ in os.walk(top.uri, topdown=False):
            datasets.remove_if_empty(top.at(folder))
