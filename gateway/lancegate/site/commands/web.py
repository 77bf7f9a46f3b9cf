"""``web``: the console, the APIs and the blob gateway."""

import multiprocessing
import os
import resource
from contextlib import suppress
from pathlib import Path

import click

from lancegate.core.processes import machine
from lancegate.site import startup
from lancegate.site.processes import WEB, Process
from lancegate.site.supervisor import START_METHOD

# Each download holds a socket and a file. Slow readers must never use up the slots that others need.
MAX_CONNECTIONS = 16_384
MEMORY_FOR_A_WORKER = 6 * 2**30


def default_workers() -> int:
    """The default number of web processes, given the cores, the memory and the database.

    A process keeps one core busy with Python, and leaves another to Lance. Its caches may grow to several GiB. Each of
    its threads may hold a connection to PostgreSQL, which allows only 100 by default.
    """
    has_postgres = any(name.startswith("LANCEGATE_DATABASE_URL") for name in os.environ)
    return max(min(machine.cores() // 2, machine.memory_bytes() // MEMORY_FOR_A_WORKER, 2 if has_postgres else 8), 1)


@click.command()
@startup.home_option
@startup.host_option
@startup.port_option
@click.option(
    "--workers",
    envvar="LANCEGATE_WEB_WORKERS",
    default=default_workers,
    type=click.IntRange(1),
    help="The default goes by the cores and the memory.",
)
@startup.certificate_option
@startup.key_option
@startup.grace_option
def web(
    home: Path,
    host: str,
    port: int,
    workers: int,
    tls_certificate: Path | None,
    tls_key: Path | None,
    grace_seconds: int,
) -> None:
    """Run the web server alone."""
    from granian import Granian
    from granian.constants import Interfaces
    from granian.log import LogLevels

    startup.use_home(home)
    startup.check_tls(tls_certificate, tls_key)
    _allow_many_files()
    multiprocessing.set_start_method(START_METHOD, force=True)  # only the workers load Lance
    Granian(
        "lancegate.site.front:application",
        address=startup.check_port(host, port),
        port=port,
        interface=Interfaces.ASGINL,
        workers=workers,
        process_name=f"lancegate {WEB}",
        websockets=False,
        ssl_cert=tls_certificate,
        ssl_key=tls_key,
        backpressure=MAX_CONNECTIONS,
        log_level=LogLevels.error,
        workers_kill_timeout=grace_seconds,
    ).serve()


def _allow_many_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(4 * MAX_CONNECTIONS, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


commands = [web]
processes = [Process(WEB, port_offset=0)]
