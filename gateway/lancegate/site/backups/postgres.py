"""Copies a PostgreSQL database to and from a file, with PostgreSQL's own programs."""

import os
import shutil
import subprocess
from pathlib import Path

from lancegate.core.errors import Conflict, Unavailable, Unsupported
from lancegate.core.extras import need_extra

_OWN_TABLE = "django_migrations"


def dump(url: str, target: Path) -> None:
    """Dump one consistent snapshot, even while the server runs."""
    _run("pg_dump", url, "--format=custom", f"--file={target}")


def load(url: str, source: Path) -> None:
    """Restore the dump in one transaction, so that an error leaves nothing behind."""
    if is_in_use(url):
        raise Conflict("The database already has Lancegate's tables. Restore into a new, empty database.")
    _run("pg_restore", url, "--single-transaction", "--no-owner", "--no-privileges", str(source))


def is_in_use(url: str) -> bool:
    return _run("psql", url, "--no-psqlrc", "-At", "--command", f"SELECT to_regclass('{_OWN_TABLE}')") != ""


def _run(program: str, url: str, *arguments: str) -> str:
    need_extra("postgres", "LANCEGATE_DATABASE_URL")
    from psycopg import ProgrammingError, conninfo

    if shutil.which(program) is None:
        raise Unsupported(f"{program} is not on PATH. Install PostgreSQL's client programs, no older than its server.")
    try:
        place = {name: str(value) for name, value in conninfo.conninfo_to_dict(url).items()}
    except ProgrammingError:  # its text may quote the password
        raise Unsupported(f"LANCEGATE_DATABASE_URL is not a URL that {program} understands.") from None
    # Pass the password in the environment, since every user of the machine can read a command's arguments.
    secret = {"PGPASSWORD": place.pop("password")} if "password" in place else {}
    command = [program, "--no-password", f"--dbname={conninfo.make_conninfo('', **place)}", *arguments]
    done = subprocess.run(command, env=os.environ | secret, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(" ".join(done.stderr.split())[:500] or f"{program} failed.")
    return done.stdout.strip()
