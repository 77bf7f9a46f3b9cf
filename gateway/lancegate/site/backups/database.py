"""Copies the database and the secret key to a backup, and back."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from lancegate.core import durable
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.site.backups import postgres
from lancegate.site.home import DATABASE, SECRET_KEY

DUMP = "lancegate.pgdump"


def file_name() -> str:
    return DUMP if settings.DATABASE_URL else DATABASE


def is_migrated() -> bool:
    """False for the database of an earlier release, until a server of this one has started on it."""
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())


def check_exists() -> None:
    if settings.DATABASE_URL and not postgres.is_in_use(settings.DATABASE_URL):
        raise InvalidInput("That database has none of Lancegate's tables.")
    if not settings.DATABASE_URL and not (settings.HOME / DATABASE).exists():
        raise InvalidInput(f"There is no database in {settings.HOME}.")


def dump(target: Path) -> None:
    """Copy the database to ``target``. The copy is consistent even while the server runs."""
    if settings.DATABASE_URL:
        return postgres.dump(settings.DATABASE_URL, target)
    with (
        closing(sqlite3.connect(settings.HOME / DATABASE, timeout=60)) as live,
        closing(sqlite3.connect(target)) as still,
    ):
        live.backup(still)


def check_room(source: object, kind: str) -> None:
    """Refuse a restore if the home has a database, which a server may be using, or is set up for another kind."""
    if any(settings.HOME.glob(f"{DATABASE}*")):
        raise Conflict(
            f"{settings.HOME} already has a database. To restore tables into it, name them with --table. "
            f"To restore everything, stop the server and move {DATABASE}* away, or use a new home."
        )
    if kind != file_name():
        advice = "PostgreSQL. Set" if kind == DUMP else "SQLite. Unset"
        raise InvalidInput(f"{source} is a backup of {advice} LANCEGATE_DATABASE_URL.")


def load(source: object, dumped: Path, key: Path | None) -> None:
    secret = key.read_text().strip() if key else None
    if secret and os.environ.get("LANCEGATE_SECRET_KEY", "").strip() not in ("", secret):
        raise Conflict(f"LANCEGATE_SECRET_KEY is not the key in {source}, so its secrets would be unreadable.")
    if settings.DATABASE_URL:
        postgres.load(settings.DATABASE_URL, dumped)
    for name, file in ((SECRET_KEY, key), (DATABASE, None if settings.DATABASE_URL else dumped)):
        if file is not None:
            with durable.replacing(settings.HOME / name) as draft:
                os.chmod(shutil.move(file, draft), 0o600)
    settings.SECRET_KEY = secret or settings.SECRET_KEY  # it decrypts the credentials of the catalogs on S3
