"""Reads a backup: to verify it, or to put it back."""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from django.conf import settings

from lancegate.core.errors import InvalidInput
from lancegate.core.names import TableRef
from lancegate.door.catalogs import backups
from lancegate.door.catalogs.backups import Source
from lancegate.site.backups import database
from lancegate.site.backups.making import FORMAT, Entry, Progress
from lancegate.site.backups.stores import CONTENTS, Damaged, Store
from lancegate.site.home import DATABASE, SECRET_KEY


@dataclass
class Restored:
    tables: list[str] = field(default_factory=list)
    left_alone: list[str] = field(default_factory=list)


class Backup:
    def __init__(self, store: Store, progress: Progress) -> None:
        self._store, self._progress = store, progress
        contents: dict[str, Any] = {"format": 1, "home": "", "tables": []}
        contents["files"] = [{"object": name} for name in (DATABASE, database.DUMP, SECRET_KEY) if store.has(name)]
        if store.has(CONTENTS):
            contents = store.read_json(CONTENTS)
        if contents["format"] > FORMAT:
            raise InvalidInput(f"{store} was made by a later release of Lancegate. Upgrade first.")
        self._files = {entry["object"]: entry for entry in contents["files"]}
        if not self._files.keys() - {SECRET_KEY}:
            raise Damaged(store, "it holds no database")
        self._home, self._tables = contents["home"], contents["tables"]
        self._total = sum(each.get("size", 0) for each in (*self._files.values(), *self._tables)) or 1
        self._done = 0

    def _read(self, entry: Entry) -> Iterator[bytes]:
        """Yield the object's bytes, and raise Damaged at the end if they do not match its checksum."""
        checksum = hashlib.sha256()
        for piece in self._store.read(entry["object"]):
            checksum.update(piece)
            self._done += len(piece)
            self._progress("", min(self._done / self._total, 1))
            yield piece
        if entry.get("sha256") not in (None, checksum.hexdigest()):
            raise Damaged(self._store, f"{entry['object']} has changed")

    def _files_of(self, table: dict[str, Any]) -> list[Entry]:
        return list(json.loads(b"".join(self._read(table["list"]))))

    def verify(self) -> list[str]:
        """Read every byte. Gives the tables' names."""
        for entry in self._files.values():
            sum(map(len, self._read(entry)))
        for table in self._tables:
            for entry in self._files_of(table):
                sum(map(len, self._read(entry)))
        return [name for table in self._tables if (name := table["source"]["name"])]

    def restore_database(self) -> None:
        kind = DATABASE if DATABASE in self._files else database.DUMP
        database.check_room(self._store, kind)
        with tempfile.TemporaryDirectory(dir=settings.SPOOL) as scratch:
            for name in self._files.keys() & {kind, SECRET_KEY}:
                with Path(scratch, name).open("wb") as file:
                    file.writelines(self._read(self._files[name]))
            key = Path(scratch, SECRET_KEY) if SECRET_KEY in self._files else None
            database.load(self._store, Path(scratch, kind), key)

    def restore_tables(self, patterns: Sequence[str]) -> Restored:
        """Restore the tables that match these patterns, where ``*`` is a wildcard. ``*`` alone includes the trash."""
        chosen = {table["source"]["id"]: table for pattern in patterns for table in self._matching(pattern)}
        if chosen and database.is_migrated():
            backups.record([Source(**table["source"]) for table in chosen.values()], "restore from a backup")
        restored = Restored()
        for table in chosen.values():
            source = Source(**table["source"])
            files = {entry["path"]: partial(self._read, entry) for entry in self._files_of(table)}
            there = backups.copy_in(source, files, self._home, table.get("labels", {}))
            if source.name and there is None:
                restored.tables.append(source.name)
            elif source.name:
                restored.left_alone.append(source.name if there == source.name else f"{source.name} (now {there})")
        return restored

    def _matching(self, pattern: str) -> list[dict[str, Any]]:
        if pattern == "*":
            return list(self._tables)
        full = pattern.replace("[", "[[]") if "*" in pattern else None
        found = [
            table
            for table in self._tables
            if (name := table["source"]["name"])
            and (fnmatchcase(name, full) if full else name == str(TableRef.parse(pattern)))
        ]
        if not found:
            raise InvalidInput(f"{self._store} holds no table named {pattern}.")
        return found
