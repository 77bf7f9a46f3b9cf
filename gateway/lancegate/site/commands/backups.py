"""``backup`` and ``restore``, for the database and the secret key."""

import os
from pathlib import Path

import click

from lancegate.site import backups, startup


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@startup.home_option
def backup(file: Path, home: Path) -> None:
    """Write the database and the secret key to FILE. The server may be running."""
    startup.use_home(home if os.environ.get("LANCEGATE_DATABASE_URL") else startup.existing(home))
    try:
        backups.write_backup(home.expanduser(), file)
    except OSError as error:
        raise click.ClickException(f"Cannot write {file}: {error.strerror}.") from error
    click.echo(f"Wrote {file}. It holds the secret key, so keep it private. Tables are not in it.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@startup.home_option
def restore(file: Path, home: Path) -> None:
    """Put the backup in FILE into a home that has no database, or into an empty PostgreSQL database."""
    startup.use_home(home)
    backups.restore_backup(file, home.expanduser())
    click.echo(f"Restored {home}.")


commands = [backup, restore]
