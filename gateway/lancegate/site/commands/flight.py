"""``flight``: SQL over Arrow Flight."""

import os
import signal
import threading
from pathlib import Path

import click

from lancegate.site import logs, startup
from lancegate.site.processes import Process

ROLE = "flight"


@click.command()
@startup.home_option
@startup.host_option
@click.option("--port", default=8401, show_default=True, type=click.IntRange(1, 65535))
@startup.certificate_option
@startup.key_option
def flight(home: Path, host: str, port: int, tls_certificate: Path | None, tls_key: Path | None) -> None:
    """Run the Arrow Flight server alone."""
    startup.load_django(home)

    from lancegate.entrances.flight.server import Server
    from lancegate.records.audit import log, usage
    from lancegate.records.erasure import noticing
    from lancegate.records.jobs import presence

    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    startup.check_tls(tls_certificate, tls_key)
    certificates = [(tls_certificate.read_bytes(), tls_key.read_bytes())] if tls_certificate and tls_key else []
    logs.keep_tracebacks_to_the_log()
    with Server(startup.check_port(host, port), port, certificates):
        presence.keep_announcing(ROLE)
        usage.keep_flushing()
        noticing.keep_watching()
        stopping.wait()
        usage.flush()
        log.flush()
        os._exit(0)  # gRPC's own shutdown would wait for every slow client


commands = [flight]
processes = [Process(ROLE, port_offset=1)]
