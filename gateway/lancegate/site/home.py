"""The home folder: the database, the secret key and spool files. It is read before Django is set up."""

import errno
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from lancegate.core import durable

DEFAULT = "~/.lancegate"
DATABASE = "lancegate.sqlite3"
SECRET_KEY = "secret-key"
_SCRATCH_FOLDERS = ("spool", "locks", "broker", "broker/messages")  # nothing in them has to outlast a restart
_WRITTEN = (*_SCRATCH_FOLDERS, "changes", DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm")


def prepare() -> Path:
    home = Path(os.environ.get("LANCEGATE_HOME") or DEFAULT).expanduser().resolve()
    home.mkdir(parents=True, exist_ok=True)
    if home.stat().st_mode & 0o777 != 0o700:
        home.chmod(0o700)
    tempfile.TemporaryFile(dir=home).close()  # fail here, in plain words, rather than inside SQLite
    for folder in (home / name for name in _SCRATCH_FOLDERS):
        if folder.is_file():
            folder.unlink(missing_ok=True)
        folder.mkdir(exist_ok=True)
    for path in (home / name for name in _WRITTEN):
        if not os.access(path, os.W_OK) and path.exists():
            raise PermissionError(errno.EACCES, f"{path.name} is read-only")
    return home


def secret_key(home: Path) -> str:
    """The secret key, made on first use. It is linked into place atomically, so processes that start together agree."""
    path = home / SECRET_KEY
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=home) as file, suppress(FileExistsError):
            file.write(secrets.token_urlsafe(50))
            file.flush()
            durable.link(file.name, path)
    return path.read_text().strip()
