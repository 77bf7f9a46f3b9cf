"""What commands share: their options, loading Django, and checking that a port is free."""

import errno
import fcntl
import os
import socket
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from lancegate.core.processes import lifeline
from lancegate.core.processes.loading import loading
from lancegate.site import home

PORT_WAIT_SECONDS = 3  # the processes of a server that was just killed hold its ports a moment longer

home_option = click.option(
    "--home",
    envvar="LANCEGATE_HOME",
    default=home.DEFAULT,
    show_default=True,
    type=click.Path(path_type=Path, readable=False),
    help="The folder for the database, the secret key and spool files.",
)
host_option = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
port_option = click.option("--port", default=8400, show_default=True, type=click.IntRange(1, 65533))
grace_option = click.option(
    "--grace-seconds",
    envvar="LANCEGATE_GRACE_SECONDS",
    default=6,
    show_default=True,
    type=click.IntRange(1),
    help="How long a stop waits for downloads and other requests that are under way.",
)
_FILE = click.Path(path_type=Path)
certificate_option = click.option(
    "--tls-certificate", envvar="LANCEGATE_TLS_CERTIFICATE", type=_FILE, help="A PEM certificate chain."
)
key_option = click.option("--tls-key", envvar="LANCEGATE_TLS_KEY", type=_FILE, help="Its PEM private key.")


def use_home(folder: Path) -> None:
    """Make this the home of this process and of those that it starts."""
    os.environ["LANCEGATE_HOME"] = str(folder.expanduser().absolute())
    os.environ["DJANGO_SETTINGS_MODULE"] = "lancegate.site.settings"
    try:
        lifeline.hold(str(home.prepare()))
    except OSError as error:
        raise click.ClickException(f"Cannot write to the home folder {folder}: {error.strerror}.") from error


def lock_home() -> None:
    """Lock the home against any other ``serve`` until this process ends. Forks do not inherit the lock."""
    folder = os.environ["LANCEGATE_HOME"]
    try:
        lock = os.fdopen(os.open(f"{folder}/locks/serve", os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0)
        os.register_at_fork(after_in_child=lock.close)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        message = f"Another server is using the home {folder}. Stop it first, or name another folder with --home."
        raise click.ClickException(message) from None
    except OSError as error:
        raise click.ClickException(f"Cannot write to the home folder {folder}: {error.strerror}.") from error


def existing(folder: Path) -> Path:
    """Refuse a home that does not exist, for commands that would otherwise make an empty one at a mistyped path."""
    if not folder.expanduser().is_dir():
        raise click.ClickException(f"There is no home at {folder}. Name the server's with --home.")
    return folder


def set_django_up() -> None:
    import django
    from django.core.exceptions import ImproperlyConfigured

    try:
        with loading():
            django.setup()
    except (ValueError, ImproperlyConfigured) as error:
        raise click.ClickException(f"Cannot use the settings: {error}") from error


def load_django(folder: Path) -> None:
    use_home(folder)
    set_django_up()

    from django.db import DatabaseError

    from lancegate.core.processes import locks

    with suppress(DatabaseError):  # the database may not be up yet, and the first lock repeats this check
        locks.check_sessions()


def check_port(host: str, port: int) -> str:
    """Check that the port is free and return the host's IP. Granian would silently share a port with another server."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        _wait_until_free(address[:2], family)
    except OSError as error:
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise click.ClickException(f"Cannot listen on {host} port {port}: {reason}.") from error
    return str(address[0])


def _wait_until_free(address: tuple[Any, ...], family: int) -> None:
    give_up = time.monotonic() + PORT_WAIT_SECONDS
    while True:
        try:
            return socket.create_server(address, family=family).close()
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > give_up:
                raise
        time.sleep(0.05)


def check_tls(certificate: str | Path | None, key: str | Path | None) -> bool:
    """Whether TLS is on. Half of a pair, or one that cannot be loaded, must never fall back to plain HTTP."""
    if not certificate and not key:
        return False
    if not certificate or not key:
        raise click.ClickException("Set both LANCEGATE_TLS_CERTIFICATE and LANCEGATE_TLS_KEY, or neither.")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise click.ClickException(f"Cannot use the certificate {certificate} with the key {key}: {error}") from error
    return True
