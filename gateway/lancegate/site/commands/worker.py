"""``worker``: the process that runs jobs."""

import warnings
from pathlib import Path

import click

from lancegate.core.extras import need_extra
from lancegate.site import startup
from lancegate.site.processes import Process


@click.command()
@startup.home_option
def worker(home: Path) -> None:
    """Run a job worker alone."""
    startup.load_django(home)

    from django.conf import settings

    from lancegate.entrances.worker.consumer import run

    if settings.REDIS_URL:
        need_extra("redis", "LANCEGATE_REDIS_URL")
    # Celery's advice to root is to pass --uid, which this command does not have.
    warnings.filterwarnings("ignore", "(?s).*superuser privileges")
    run()


commands = [worker]
processes = [Process("worker")]
