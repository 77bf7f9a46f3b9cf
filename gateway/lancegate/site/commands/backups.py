"""``backup``, ``backup verify`` and ``restore``."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from lancegate.site import startup
from lancegate.site.home import SECRET_KEY

_STEPS = 1000
_at_option = click.option("--at", help="Of a folder's backups, the latest whose name starts so, such as 20260131.")


class _MakesByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_named = not args or args[0] in (*self.commands, "--help")
        return super().parse_args(ctx, args if is_named else ["make", *args])


@click.group(cls=_MakesByDefault, subcommand_metavar="[make] TARGET | verify SOURCE")
def backup() -> None:
    """Back up the database, the secret key and the tables, or verify a backup."""


@contextmanager
def _working(label: str) -> Iterator[Callable[[str, float], None]]:
    """Yield a function that updates a progress bar, which is shown only on a terminal."""
    is_hidden = not sys.stderr.isatty()
    with click.progressbar(length=_STEPS, label=label, file=sys.stderr, item_show_func=str, hidden=is_hidden) as bar:
        try:
            yield lambda item, fraction: bar.update(max(int(fraction * _STEPS) - bar.pos, 0), item)
        except OSError as error:
            raise click.ClickException(f"Cannot use {error.filename or 'the backup'}: {error.strerror}.") from error


@backup.command()
@click.argument("target")
@click.option("--tables/--no-tables", default=True, help="Whether to take in tables at all.")
@click.option("--include-s3", is_flag=True, help="Take in the tables that are on S3 too.")
@click.option("--keep", type=click.IntRange(1), help="Afterwards, delete all but this many of a folder's backups.")
@startup.home_option
def make(target: str, home: Path, tables: bool, include_s3: bool, keep: int | None) -> None:
    """Write a backup while the server runs. TARGET is a new zip file, or a folder or an s3:// prefix, to which only
    what is new is copied."""
    if not os.environ.get("LANCEGATE_DATABASE_URL"):
        startup.existing(home)
    elif not ("LANCEGATE_SECRET_KEY" in os.environ or (home.expanduser() / SECRET_KEY).exists()):
        raise click.ClickException(
            f"There is no secret key in {home}. Set LANCEGATE_SECRET_KEY as the servers have it."
        )
    startup.load_django(home)
    from lancegate.site.backups import making

    with _working("backup") as progress:
        made = making.make(target, tables=tables, include_s3=include_s3, keep=keep, progress=progress)
    click.echo(f"Wrote {made.name}, with {made.tables:,} tables ({made.new_bytes:,} new bytes).")
    click.echo("It holds the secret key, so keep it private.")
    if made.left_on_s3:
        click.echo(f"{made.left_on_s3:,} tables on S3 are not in it. --include-s3 takes them in.")
    if made.missing:
        click.echo(f"These have no files, and are not in it: {', '.join(made.missing.values())}.", err=True)


@backup.command()
@click.argument("source")
@_at_option
def verify(source: str, at: str | None) -> None:
    """Read all of the backup in SOURCE, and compare it with its checksums."""
    with tempfile.TemporaryDirectory() as home:
        startup.load_django(Path(home))
        from lancegate.site.backups import restoring, stores

        with _working("verify") as progress, stores.existing(source, at) as store:
            names = restoring.Backup(store, progress).verify()
    click.echo("\n".join([*sorted(names), f"{store} is whole, with {len(names):,} tables."]))


@click.command()
@click.argument("source")
@click.option("--table", "names", multiple=True, help="Restore only this table, into a home that is in use. * is any.")
@click.option("--tables/--no-tables", default=True, help="Whether to restore tables at all.")
@_at_option
@startup.home_option
def restore(source: str, home: Path, names: tuple[str, ...], tables: bool, at: str | None) -> None:
    """Put a backup into a home that has no database, or into an empty PostgreSQL database. Tables go back where they
    were, and those that are still there are left alone."""
    startup.load_django(home)
    from lancegate.site.backups import database, restoring, stores

    with _working("restore") as progress, stores.existing(source, at) as store:
        found = restoring.Backup(store, progress)
        if names:
            database.check_exists()
        else:
            found.restore_database()
            click.echo(f"Restored the database and the secret key of {home}.")
        try:
            restored = found.restore_tables(names or ["*"] * tables)
        except BaseException:
            if not names:
                click.echo("To go on with the tables, run this again with --table '*'.", err=True)
            raise
    click.echo(f"Restored {len(restored.tables):,} tables.")
    if restored.left_alone:
        click.echo(f"Left alone, as a table is still there: {', '.join(restored.left_alone)}.")


commands = [backup, restore]
