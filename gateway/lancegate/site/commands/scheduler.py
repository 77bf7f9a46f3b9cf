"""``scheduler``: the work that is done at intervals."""

from pathlib import Path

import click

from lancegate.core.processes.loading import loading
from lancegate.site import startup
from lancegate.site.processes import Process


@click.command()
@startup.home_option
def scheduler(home: Path) -> None:
    """Run the scheduler alone."""
    startup.load_django(home)

    with loading():
        from lancegate.entrances.worker.scheduler import run

    run()


commands = [scheduler]
processes = [Process("scheduler")]
