import os
import re
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.fuzz.world import World
from tests.support.fuzzing import SCALE
from tests.support.server import Server

RESIDENT_CAP = 2 * 2**30  # for the web process
# For each process, so that a fault cannot take the machine down. Allocators reserve gigabytes that they never touch.
RESERVED_CAP = 12 * 2**30


@pytest.fixture(scope="package")
def fuzzed(tmp_path_factory, services):
    """A server to make a mess in, whose jobs stay queued. PostgreSQL refuses more than SQLite, so is preferred."""
    options = {"WEBHOOK_ALLOW_PRIVATE": True, "SQL_JOB_SECONDS": 0, "S3_TIMEOUT_SECONDS": 60}
    if os.environ.get("FUZZ_DATABASE") != "sqlite":
        options["DATABASE_URL"] = services.postgres.new_database()
    server = Server(tmp_path_factory.mktemp("fuzzed"), **options).start()
    try:
        for process in server.processes():
            process.rlimit(psutil.RLIMIT_DATA, (RESERVED_CAP, RESERVED_CAP))
        for role in ("worker", "scheduler"):
            for process in server.processes(role):
                process.suspend()
        yield server
    finally:
        server.crash()


@pytest.fixture(autouse=True)
def unharmed(fuzzed):
    """No test may cost the server a process, take it past its memory, or leave a traceback in its log."""
    before, start = psutil.Process(fuzzed.process.pid).children(), fuzzed.log.stat().st_size
    for process in fuzzed.processes("web")[0].children():
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # starts the peak afresh, so only its cause fails
    yield
    assert psutil.Process(fuzzed.process.pid).children() == before
    for process in fuzzed.processes("web")[0].children():
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
        assert int(peak[1]) * 1024 < RESIDENT_CAP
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
