import os
from collections import Counter

import pytest

from tests.fuzz.harm import cap_memory, no_harm_to
from tests.fuzz.world import World
from tests.support.fuzzing import SCALE
from tests.support.server import Server


@pytest.fixture(scope="package")
def fuzzed(tmp_path_factory, services):
    """A server to make a mess in, whose jobs stay queued. PostgreSQL refuses more than SQLite, so is preferred."""
    options = {"WEBHOOK_ALLOW_PRIVATE": True, "SQL_JOB_SECONDS": 0, "S3_TIMEOUT_SECONDS": 60}
    if os.environ.get("FUZZ_DATABASE") != "sqlite":
        options["DATABASE_URL"] = services.postgres.new_database()
    server = Server(tmp_path_factory.mktemp("fuzzed"), **options).start()
    try:
        cap_memory(server)
        for role in ("worker", "scheduler"):
            for process in server.processes(role):
                process.suspend()
        yield server
    finally:
        server.crash()


@pytest.fixture(autouse=True)
def unharmed(fuzzed):
    with no_harm_to(fuzzed):
        yield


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
