"""One file that holds the database and the secret key. Tables are not in it: back their folders up as any others."""

import os
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

from lancegate.core.errors import Conflict, InvalidInput
from lancegate.site import dumps
from lancegate.site.home import DATABASE, SECRET_KEY

DUMP = "lancegate.pgdump"


def _postgres_url() -> str:
    return os.environ.get("LANCEGATE_DATABASE_URL", "")


def _key_in_use(home: Path) -> str:
    file = home / SECRET_KEY
    return os.environ.get("LANCEGATE_SECRET_KEY", "").strip() or (file.read_text().strip() if file.exists() else "")


def write_backup(home: Path, target: Path) -> None:
    """The copy is consistent while the server runs."""
    url = _postgres_url()
    if not (dumps.is_in_use(url) if url else (home / DATABASE).exists()):
        raise InvalidInput(
            "That database has none of Lancegate's tables." if url else f"There is no database in {home}."
        )
    if target.exists():
        raise Conflict(f"{target} already exists.")
    key = _key_in_use(home)
    if url and not key:
        raise InvalidInput(f"There is no secret key in {home}. Set LANCEGATE_SECRET_KEY as the servers have it.")
    with tempfile.TemporaryDirectory(dir=home / "spool") as scratch:
        copy = Path(scratch, DUMP if url else DATABASE)
        if url:
            dumps.dump(url, copy)
        else:
            with closing(sqlite3.connect(home / DATABASE, timeout=60)) as live, closing(sqlite3.connect(copy)) as still:
                live.backup(still)
        with tempfile.NamedTemporaryFile(dir=target.parent) as file:  # mode 0600, and in place only once it is whole
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.write(copy, copy.name)
                if key:
                    archive.writestr(SECRET_KEY, key)
            file.flush()
            os.fsync(file.fileno())
            os.link(file.name, target)


def restore_backup(source: Path, home: Path) -> None:
    """Only where there is no database yet, so that nothing is ever overwritten under a running server."""
    url = _postgres_url()
    if any(home.glob(f"{DATABASE}*")):
        raise Conflict(f"{home} already has a database. Stop the server and move {DATABASE}* away, or use a new home.")
    with tempfile.TemporaryDirectory(dir=home / "spool") as scratch:
        _unpack(source, Path(scratch), DUMP if url else DATABASE)
        key, given = Path(scratch, SECRET_KEY), os.environ.get("LANCEGATE_SECRET_KEY")
        if given and key.exists() and key.read_text().strip() != given.strip():
            raise Conflict(f"LANCEGATE_SECRET_KEY is not the key in {source}, so its secrets would be unreadable.")
        if url:
            dumps.load(url, Path(scratch, DUMP))
        for file in filter(Path.exists, (key, Path(scratch, DATABASE))):
            os.chmod(shutil.move(file, home / file.name), 0o600)


def _unpack(source: Path, folder: Path, database: str) -> None:
    try:
        with zipfile.ZipFile(source) as archive:
            names = archive.namelist()
            if database == DATABASE and DUMP in names:
                raise InvalidInput(f"{source} is a backup of PostgreSQL. Set LANCEGATE_DATABASE_URL.")
            if database == DUMP and DATABASE in names:
                raise InvalidInput(f"{source} is a backup of SQLite. Unset LANCEGATE_DATABASE_URL.")
            archive.extractall(folder, [SECRET_KEY, database] if SECRET_KEY in names else [database])
    except (zipfile.BadZipFile, zlib.error, KeyError) as error:
        raise InvalidInput(f"{source} is not a whole Lancegate backup: {error}") from error
