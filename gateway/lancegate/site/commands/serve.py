"""``serve``, which runs everything, and ``migrate``, which only does its preparation."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lancegate.core.processes.loading import loading
from lancegate.site import startup
from lancegate.site.processes import WEB, all_processes
from lancegate.site.supervisor import Supervisor

if TYPE_CHECKING:
    from lancegate.services.people.first_start import NewAccount

root_option = click.option(
    "--root",
    envvar="LANCEGATE_ROOT",
    help="The root of the catalog 'lance': a folder or an s3:// URI. The default is inside the home.",
)
demo_option = click.option("--demo", is_flag=True, help="Add the catalog 'demo' and a restricted user, once.")


@click.command()
@startup.home_option
@root_option
@startup.host_option
@startup.port_option
@demo_option
@startup.grace_option
def serve(home: Path, root: str | None, host: str, port: int, demo: bool, grace_seconds: int) -> None:
    """Run the whole server, and restart any part of it that dies."""
    startup.use_home(home)
    startup.lock_home()
    arguments: dict[str, list[str]] = {}
    for process in all_processes():
        arguments[process.role] = []
        if process.port_offset is not None:
            address = "127.0.0.1" if process.internal else host
            startup.check_port(address, port + process.port_offset)
            arguments[process.role] = ["--host", address, "--port", str(port + process.port_offset)]
    arguments[WEB] += ["--grace-seconds", str(grace_seconds)]
    has_tls = startup.check_tls(os.environ.get("LANCEGATE_TLS_CERTIFICATE"), os.environ.get("LANCEGATE_TLS_KEY"))
    startup.set_django_up()
    supervisor = Supervisor()
    # Migrate in a separate process, since that loads Lance.
    options = [*(["--root", root] if root else []), *(["--demo"] if demo else [])]
    if status := supervisor.run_once("migrate", [*options, "--starting"]):
        sys.exit(status)
    shown_host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)

    from django.conf import settings

    url = f"{'https' if has_tls else 'http'}://{shown_host}:{port}{settings.PATH_PREFIX}/"
    click.echo(f"Lancegate's console is at {url} (Ctrl-C stops it)")
    needed_by_others = {process.role for process in all_processes() if process.internal}
    supervisor.run(arguments, _withdraw, grace_seconds, needed_by_others)


@click.command()
@startup.home_option
@root_option
@demo_option
@click.option("--move-root", is_flag=True, help="Take --root even if the catalog has tables elsewhere. No file moves.")
@click.option("--starting", is_flag=True, hidden=True, help="Forget the processes that last ran on this machine.")
def migrate(home: Path, root: str | None, demo: bool, move_root: bool, starting: bool) -> None:
    """Prepare the database and the first admin, for processes that are run one by one."""
    startup.load_django(home)

    with loading():
        from django.core.management import call_command
        from django.db import DatabaseError

        from lancegate.core.processes import locks
        from lancegate.door.catalogs import catalogs
        from lancegate.services.people import first_start

    with locks.hold("start-up", wait_seconds=600):
        try:
            call_command("migrate", verbosity=0, skip_checks=True)
        except DatabaseError as error:
            raise click.ClickException(f"Cannot use the database: {str(error).splitlines()[0]}") from error
        catalogs.prepare_default(root and _made_root(root), move_root=move_root)
        password, key = (os.environ.get(f"LANCEGATE_ADMIN_{name}") or None for name in ("PASSWORD", "KEY"))
        _show(first_start.create_admin(password, key), "The first admin")
        if demo:
            from lancegate.services.demo import install

            _show(install.install_demo(), "A demo user, under a row filter and masks")
    if starting:
        for process in all_processes():
            _withdraw(process.role)


def _made_root(root: str) -> str:
    if "://" in root:
        return root
    folder = Path(root).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.ClickException(f"Cannot make the root folder {folder}: {error.strerror}.") from error
    return str(folder)


def _show(account: "NewAccount | None", title: str) -> None:
    if account is not None:
        click.echo(f"\n{title}. These are shown only once:\n  user      {account.name}")
        click.echo(f"  password  {account.password or '(as set in LANCEGATE_ADMIN_PASSWORD)'}")
        click.echo(f"  API key   {account.key or '(as set in LANCEGATE_ADMIN_KEY)'}\n")


def _withdraw(role: str) -> None:
    from django.db import DatabaseError

    from lancegate.records.jobs import presence

    with suppress(DatabaseError):  # on an error, the presence record expires by itself
        presence.withdraw(role)


commands = [serve, migrate]
