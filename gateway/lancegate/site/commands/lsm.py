"""``writer``, the process behind the LSM write path, and ``checkpoint``, which asks a running server for one."""

from pathlib import Path

import click

from lancegate.site import remote, startup
from lancegate.site.processes import Process


@click.command()
@startup.home_option
@startup.host_option
@click.option("--port", default=8402, show_default=True, type=click.IntRange(1, 65535))
@startup.certificate_option
@startup.key_option
def writer(home: Path, host: str, port: int, tls_certificate: Path | None, tls_key: Path | None) -> None:
    """Run the LSM writer alone."""
    address = startup.check_port(host, port)
    startup.check_tls(tls_certificate, tls_key)
    startup.load_django(home)

    from lancegate.entrances.writer.server import run

    run(address, port, tls_certificate, tls_key)


@click.command()
@click.argument("table")
@remote.with_session
@remote.wait_option
def checkpoint(session: remote.Session, table: str, wait: bool) -> None:
    """Fold a table's fresh rows into its base."""
    remote.run_job(session, "checkpoint", table, {}, wait=wait)


commands = [writer, checkpoint]
processes = [Process("writer", port_offset=2, internal=True)]
