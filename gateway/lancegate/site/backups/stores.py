"""Where a backup lies: in one zip file, or beside others in a folder or under an S3 prefix.

Either way it has the database, the secret key, ``contents.json``, which is written last, and ``lists/<table id>.json``
for each table. These name the objects in ``tables/``, which the backups of one folder share.
"""

import json
import os
import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lancegate.core import durable
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.door.catalogs import backups

CONTENTS = "contents.json"
OBJECTS = "tables"
PIECE = 8 * 2**20
_BACKUPS = "backups"
# The folder may hold other things too, such as a home's own tables. Only names that match these are ever deleted.
_BACKUP_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z")
_TABLE_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Damaged(InvalidInput):
    def __init__(self, store: object, cause: object) -> None:
        super().__init__(f"{store} is not a whole Lancegate backup: {cause}")


class Store(ABC):
    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> Iterator[bytes]: ...

    @abstractmethod
    def write(self, name: str, content: Iterable[bytes]) -> None: ...

    def earlier_copies(self, table_id: str) -> dict[str, str | None]:
        """The objects that are here already, each with its checksum if the latest backup recorded one."""
        return {}

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(b"".join(self.read(name)))
        except ValueError as error:
            raise Damaged(self, f"{name} is not JSON") from error


def list_name(table_id: str) -> str:
    return f"lists/{table_id}.json"


class ZipStore(Store):
    def __init__(self, archive: zipfile.ZipFile, path: str) -> None:
        self._archive, self._path = archive, path

    def __str__(self) -> str:
        return self._path

    def has(self, name: str) -> bool:
        return name in self._archive.NameToInfo

    def read(self, name: str) -> Iterator[bytes]:
        try:
            with self._archive.open(name) as file:
                yield from iter(lambda: file.read(PIECE), b"")
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
            raise Damaged(self, error) from error

    def write(self, name: str, content: Iterable[bytes]) -> None:
        entry = zipfile.ZipInfo(name, datetime.now(UTC).timetuple()[:6])
        entry.compress_type = zipfile.ZIP_STORED if name.startswith(OBJECTS) else zipfile.ZIP_DEFLATED
        with self._archive.open(entry, "w", force_zip64=True) as file:
            file.writelines(content)


class FolderStore(Store):
    """One of the backups in a folder. Each is named by the time at which it began."""

    def __init__(self, files: backups.Files, name: str) -> None:
        self._files, self.name = files, name

    def __str__(self) -> str:
        return self._files.uri(f"{_BACKUPS}/{self.name}")

    def _path(self, name: str) -> str:
        return name if name.startswith(OBJECTS) else f"{_BACKUPS}/{self.name}/{name}"

    def has(self, name: str) -> bool:
        return self._files.facts(self._path(name)) is not None

    def read(self, name: str) -> Iterator[bytes]:
        start = 0
        try:
            while piece := self._files.read_range(self._path(name), start, PIECE):
                yield piece
                if len(piece) < PIECE:
                    return
                start += PIECE
        except FileNotFoundError:
            raise Damaged(self, f"{name} is missing") from None

    def write(self, name: str, content: Iterable[bytes]) -> None:
        backups.write(self._files, self._path(name), content)

    def earlier_copies(self, table_id: str) -> dict[str, str | None]:
        folder, recorded = f"{OBJECTS}/{table_id}", {}
        for latest in self.finished()[-1:]:
            if latest.has(list_name(table_id)):
                recorded = {each["object"]: each for each in latest.read_json(list_name(table_id))}
        copies: dict[str, str | None] = {}
        for path, facts in self._files.walk(folder):
            if (entry := recorded.get(name := f"{folder}/{path}")) is None or entry["size"] == facts.size:
                copies[name] = entry and entry["sha256"]
        return copies

    def finished(self) -> list["FolderStore"]:
        """The folder's completed backups, oldest first."""
        every = (FolderStore(self._files, name) for name in self._begun())
        return [each for each in every if each.has(CONTENTS)]

    def _begun(self) -> list[str]:
        return list(filter(_BACKUP_NAME.fullmatch, self._files.folders(_BACKUPS)))

    def prune(self, keep: int, lost: Iterable[str]) -> None:
        """Keep the newest backups, and the last that holds each of the ``lost`` tables. Delete all that only the others
        need."""
        kept = (finished := self.finished())[-keep:]
        for table_id in lost:
            kept += [each for each in finished if each.has(list_name(table_id))][-1:]
        kept = list(dict.fromkeys(kept))
        for name in set(self._begun()) - {each.name for each in kept}:
            self._files.delete(f"{_BACKUPS}/{name}/{CONTENTS}")
            self._files.delete_folder(f"{_BACKUPS}/{name}")
        for table_id in filter(_TABLE_ID.fullmatch, self._files.folders(OBJECTS)):
            lists = [each.read_json(list_name(table_id)) for each in kept if each.has(list_name(table_id))]
            needed, folder = {entry["object"] for entries in lists for entry in entries}, f"{OBJECTS}/{table_id}"
            self._files.delete(*{f"{folder}/{path}" for path, _ in self._files.walk(folder)} - needed)
            if not needed:
                self._files.delete_folder(folder)


def is_folder(place: str) -> bool:
    return "://" in place or place.endswith("/") or os.path.isdir(place)


@contextmanager
def new(place: str) -> Iterator[Store]:
    """Open a store for a new backup. Only its owner can read it, as it holds the secret key."""
    if is_folder(place):
        if "://" not in place:
            Path(place).mkdir(mode=0o700, parents=True, exist_ok=True)
        mask = os.umask(0o077)
        try:
            yield FolderStore(backups.files_at(place), f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
        finally:
            os.umask(mask)
        return
    if os.path.lexists(place):
        raise Conflict(f"{place} already exists.")
    with durable.replacing(Path(place)) as draft:
        draft.touch(0o600)
        with zipfile.ZipFile(draft, "w") as archive:
            yield ZipStore(archive, place)


@contextmanager
def existing(place: str, at: str | None) -> Iterator[Store]:
    """Open a backup to read. In a folder that is the latest one, or the latest whose name starts with ``at``."""
    if is_folder(place):
        found = FolderStore(backups.files_at(place), "").finished()
        if not (matching := [each for each in found if each.name.startswith(at or "")]):
            names = ", ".join(each.name for each in found[-20:])
            raise InvalidInput(f"{place} holds no such backup. It has {names or 'none'}.")
        yield matching[-1]
        return
    try:
        archive = zipfile.ZipFile(place)
    except zipfile.BadZipFile as error:
        raise Damaged(place, error) from error
    with archive:
        yield ZipStore(archive, place)
