"""Further workers for a test server."""

import subprocess
from contextlib import contextmanager

import psutil

from tests.support.server import LANCEGATE, clean_environment, fresh_name, wait_until


@contextmanager
def another_worker(server):
    """It has a home of its own where the server's settings allow that. Gives its process once that takes jobs."""
    assert "REDIS_URL" in server.settings, "on the folder broker, a busy worker takes messages from an idle one"
    name = fresh_name("worker")
    home = server.folder / name if "DATABASE_URL" in server.settings else server.home
    log, environment = server.folder / f"{name}.log", clean_environment(**server.settings, HOME=home, LOG_LEVEL="info")

    def is_ready():
        assert process.poll() is None, log.read_text()
        return " ready." in log.read_text()

    with (
        log.open("w") as file,
        subprocess.Popen([LANCEGATE, "worker"], env=environment, stdout=file, stderr=file) as process,
    ):
        try:
            wait_until(is_ready)
            yield psutil.Process(process.pid)
        finally:
            process.terminate()
