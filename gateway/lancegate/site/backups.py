"""One file that holds the database and the secret key. Tables are not in it: back their folders up as any others."""

import os
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

from lancegate.core.errors import Conflict, InvalidInput, Unsupported
from lancegate.site.home import DATABASE, SECRET_KEY


def write_backup(home: Path, target: Path) -> None:
    """SQLite's own backup gives a consistent copy while the server runs."""
    if os.environ.get("LANCEGATE_DATABASE_URL"):
        raise Unsupported("This backs up SQLite. For PostgreSQL, use pg_dump and keep the secret key beside the dump.")
    if not (home / DATABASE).exists():
        raise InvalidInput(f"There is no database in {home}.")
    if target.exists():
        raise Conflict(f"{target} already exists.")
    with tempfile.TemporaryDirectory(dir=home / "spool") as scratch:
        copy = Path(scratch) / DATABASE
        with closing(sqlite3.connect(home / DATABASE, timeout=60)) as live, closing(sqlite3.connect(copy)) as still:
            live.backup(still)
        with tempfile.NamedTemporaryFile(dir=target.parent) as file:  # mode 0600, and in place only once it is whole
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.write(copy, DATABASE)
                if (home / SECRET_KEY).exists():
                    archive.write(home / SECRET_KEY, SECRET_KEY)
            file.flush()
            os.fsync(file.fileno())
            os.link(file.name, target)


def restore_backup(source: Path, home: Path) -> None:
    """Only into a home with no database, so that nothing is ever overwritten under a running server."""
    if any(home.glob(f"{DATABASE}*")):
        raise Conflict(f"{home} already has a database. Stop the server and move {DATABASE}* away, or use a new home.")
    with tempfile.TemporaryDirectory(dir=home / "spool") as scratch:
        try:
            with zipfile.ZipFile(source) as archive:
                names = [SECRET_KEY, DATABASE] if SECRET_KEY in archive.namelist() else [DATABASE]
                archive.extractall(scratch, names)
        except (zipfile.BadZipFile, zlib.error, KeyError) as error:
            raise InvalidInput(f"{source} is not a whole Lancegate backup: {error}") from error
        for name in names:
            os.chmod(shutil.move(Path(scratch) / name, home / name), 0o600)
