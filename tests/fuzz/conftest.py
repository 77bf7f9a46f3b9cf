import os
from collections import Counter

import psutil
import pytest

from tests.fuzz.world import World
from tests.support.fuzzing import SCALE
from tests.support.server import Server

MEMORY_CAP = 4 * 2**30  # for each process. It counts what allocators reserve, which is over 1 GiB at the start.


@pytest.fixture(scope="package")
def fuzzed(tmp_path_factory, services):
    """A server to make a mess in, whose jobs stay queued. PostgreSQL refuses more than SQLite, so is preferred."""
    options = {"WEBHOOK_ALLOW_PRIVATE": True, "SQL_JOB_SECONDS": 0}
    if os.environ.get("FUZZ_DATABASE") != "sqlite":
        options["DATABASE_URL"] = services.postgres.new_database()
    server = Server(tmp_path_factory.mktemp("fuzzed"), **options).start()
    try:
        for process in server.processes():
            process.rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        for role in ("worker", "scheduler"):
            for process in server.processes(role):
                process.suspend()
        yield server
    finally:
        server.crash()


@pytest.fixture(autouse=True)
def unharmed(fuzzed):
    """No test may cost the server a process, or leave a traceback in its log."""
    before, start = psutil.Process(fuzzed.process.pid).children(), fuzzed.log.stat().st_size
    yield
    assert psutil.Process(fuzzed.process.pid).children() == before
    log = fuzzed.log.read_bytes()[start:].decode(errors="replace")
    if "Traceback" in log:
        pytest.fail(log[-3000:], pytrace=False)


@pytest.fixture(scope="package")
def world(fuzzed, services):
    with World(fuzzed, services) as made:
        yield made


@pytest.fixture
def tally(capsys):
    """Counts of cases, which a long run prints."""
    yield (counts := Counter())
    if SCALE > 1:
        with capsys.disabled():
            print("".join(f"\n{count:7} {name}" for name, count in counts.items()))


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only when FUZZ is over 1")


def pytest_collection_modifyitems(config, items):
    if SCALE == 1:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
