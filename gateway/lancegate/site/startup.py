"""What commands share: their options, loading Django, and checking that a port is free."""

import os
import socket
from pathlib import Path

import click

from lancegate.site import home, supervisor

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


def use_home(folder: Path) -> None:
    """Make this the home of this process and of those that it starts."""
    supervisor.end_with_supervisor()
    os.environ["LANCEGATE_HOME"] = str(folder.expanduser().absolute())
    os.environ["DJANGO_SETTINGS_MODULE"] = "lancegate.site.settings"
    try:
        home.prepare()
    except OSError as error:
        raise click.ClickException(f"Cannot write to the home folder {folder}: {error.strerror}.") from error


def load_django(folder: Path) -> None:
    import django
    from django.core.exceptions import ImproperlyConfigured

    use_home(folder)
    try:
        django.setup()
    except (ValueError, ImproperlyConfigured) as error:
        raise click.ClickException(f"A LANCEGATE_ setting is not valid: {error}") from error


def check_port(host: str, port: int) -> str:
    """The host's IP address. Granian shares ports, so without this it would quietly split one with another server."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address[:2], family=family).close()
    except OSError as error:
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise click.ClickException(f"Cannot listen on {host} port {port}: {reason}.") from error
    return str(address[0])
