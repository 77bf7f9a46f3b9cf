"""Writes a backup."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID

from django.conf import settings

from lancegate.core.errors import InvalidInput, Unavailable
from lancegate.core.processes import locks
from lancegate.door.catalogs import backups
from lancegate.door.catalogs.backups import Source, TableFile
from lancegate.door.people import label_backups
from lancegate.site.backups import database, stores
from lancegate.site.backups.stores import CONTENTS, OBJECTS, PIECE, Store
from lancegate.site.home import SECRET_KEY

FORMAT = 2  # format 1 had only the database and the key, and no list of contents

Entry = dict[str, Any]  # an object's name, size and checksum; for a table's file, its path too
Progress = Callable[[str, float], None]  # told what is under way, and how much of the whole is done


@dataclass
class Made:
    name: str = ""
    tables: int = 0
    new_bytes: int = 0
    missing: dict[str, str] = field(default_factory=dict)  # names, by id
    left_on_s3: int = 0


def make(place: str, *, tables: bool, include_s3: bool, keep: int | None, progress: Progress) -> Made:
    """Write a backup. The database is copied first, so each table is at least as new as the database's record of it."""
    database.check_exists()
    if keep and not stores.is_folder(place):
        raise InvalidInput("--keep is for a folder or an S3 prefix. End a new folder's name with a slash.")
    however_spelled = place.rstrip("/") if "://" in place else os.path.realpath(place)
    with locks.hold(f"backup {however_spelled}"), stores.new(place) as store:
        made = Made(str(store), left_on_s3=backups.count_on_s3() if tables and not include_s3 else 0)
        progress("the database", 0)
        sources, entries = _copy_database(store, partial(backups.sources, include_s3=include_s3) if tables else list)
        contents: list[Entry] = []
        labelled = label_backups.labelled_ids()
        for number, source in enumerate(sources):
            files = _copy_table(store, source, made, partial(_report, progress, source, number, len(sources)))
            if files:
                listed = _write(store, stores.list_name(source.id), [json.dumps(files).encode()])
                contents.append({"source": asdict(source), "list": listed, "size": sum(each["size"] for each in files)})
                if source.id in labelled:
                    contents[-1]["labels"] = label_backups.packed(UUID(source.id))
            elif source.name:
                made.missing[source.id] = source.name
        header = {"format": FORMAT, "made_at": datetime.now(UTC).isoformat(), "home": str(settings.HOME)}
        store.write(CONTENTS, [json.dumps(header | {"files": entries, "tables": contents}, indent=1).encode()])
        made.tables = sum(each["source"]["name"] is not None for each in contents)
        if keep and isinstance(store, stores.FolderStore):
            store.prune(keep, made.missing)
    return made


def _report(progress: Progress, source: Source, number: int, count: int, fraction: float) -> None:
    progress(str(source), (number + min(fraction, 1)) / count)


def _copy_database(store: Store, list_tables: Callable[[], list[Source]]) -> tuple[list[Source], list[Entry]]:
    if is_migrated := database.is_migrated():
        backups.adopt_new_tables()
    for _ in range(10):
        with tempfile.TemporaryDirectory(dir=settings.SPOOL) as scratch:
            before = list_tables()
            database.dump(dumped := Path(scratch, database.file_name()))
            # A table was renamed or dropped meanwhile, so the dump may have either name.
            if not set(sources := list_tables()).issuperset(before):
                continue
            if is_migrated:  # an earlier release's log has other columns
                backups.record(sources, "back up")
            with dumped.open("rb") as file:
                entry = _write(store, dumped.name, iter(partial(file.read, PIECE), b""))
            return sources, [entry, _write(store, SECRET_KEY, [settings.SECRET_KEY.encode()])]
    raise Unavailable("Tables kept being renamed or dropped while the database was copied. Try again.")


def _copy_table(store: Store, source: Source, made: Made, report: Callable[[float], None]) -> list[Entry]:
    earlier, done = store.earlier_copies(source.id), 0

    def keep(file: TableFile, content: Iterator[bytes], table_size: int) -> Entry:
        # Lance never changes a file, but a path can be reused, by a tag or by a branch that was recreated.
        edition = hashlib.sha256(f"{file.facts.size} {file.facts.mark}".encode()).hexdigest()[:16]
        name = f"{OBJECTS}/{source.id}/{file.path}@{edition}"

        def reported() -> Iterator[bytes]:
            nonlocal done
            for piece in content:
                yield piece
                report((done := done + len(piece)) / table_size)

        if checksum := earlier.get(name):
            return {"path": file.path, "object": name, "size": file.facts.size, "sha256": checksum}
        # An object left by an interrupted backup is not written again. The file is only read, for its checksum.
        entry = _write(None if name in earlier else store, name, reported())
        made.new_bytes += 0 if name in earlier else entry["size"]
        return {"path": file.path, **entry}

    return backups.copy_out(source, keep)


def _write(store: Store | None, name: str, content: Iterable[bytes]) -> Entry:
    checksum, size = hashlib.sha256(), 0

    def measured() -> Iterator[bytes]:
        nonlocal size
        for piece in content:
            checksum.update(piece)
            size += len(piece)
            yield piece

    if store is None:
        sum(map(len, measured()))
    else:
        store.write(name, measured())
    return {"object": name, "size": size, "sha256": checksum.hexdigest()}
