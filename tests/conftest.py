import os
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from tests.support import browser as chromium
from tests.support import receivers
from tests.support.cluster import Services
from tests.support.server import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# These folders have the longest files. Left to the end, one would run alone while the other workers stood idle.
FIRST = ("console", "docs", "soak", "fuzz", "site", "distributed", "cluster", "upkeep", "catalogs", "sql", "lsm")


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="run every test server on PostgreSQL, Redis and S3")


def pytest_configure(config):
    config.addinivalue_line("markers", "local: about local folders or SQLite by nature, so left out by --cluster")
    config.addinivalue_line("markers", "sample: one of the few that CI runs again with --cluster")


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.parent.name not in FIRST)
    if config.getoption("cluster"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("local")])
        items[:] = [item for item in items if not item.get_closest_marker("local")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where every service is meant to be installed, a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("FORBID_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def services(pytestconfig, tmp_path_factory):
    with Services(tmp_path_factory.mktemp("services")) as shared:
        if pytestconfig.getoption("cluster"):
            Server.cluster = shared
            shared.let_pylance_in()
        yield shared


@pytest.fixture(scope="session")
def s3(services):
    return services.s3


@pytest.fixture(scope="session")
def new_root(tmp_path_factory):
    """Gives an empty place for tables: a folder or, with ``--cluster``, a prefix on S3."""
    return partial(tmp_path_factory.mktemp, "root") if Server.cluster is None else Server.cluster.new_root


@pytest.fixture
def root(new_root):
    return new_root()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared, so a test makes tables and users of its own. One that stops or changes a server starts another.

    Its autopilot starts no job, which would add versions to a table at any moment.
    """
    with Server(tmp_path_factory.mktemp("server"), AUTOPILOT_JOBS=0) as running:
        yield running


@pytest.fixture(scope="session")
def admin(server):
    return server.admin


@pytest.fixture(scope="session")
def stranger(server):
    """A user with a valid key and no policy."""
    return server.person()


@pytest.fixture(scope="session")
def demo_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("demo"), "--demo") as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, it occupies this thread's event loop."""
    if chromium.CHROMIUM is None:
        pytest.skip("Chromium is not on PATH, and CHROMIUM does not name it")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield chromium.launch(playwright)


@pytest.fixture
def visit(browser):
    """``visit(server, name)`` gives a signed-in page."""
    pages = []

    def signed_in(*arguments, **options):
        pages.append(chromium.sign_in(browser, *arguments, **options))
        return pages[-1]

    yield signed_in
    for page in pages:
        page.context.close()


@pytest.fixture
def receiver():
    with receivers.listening() as server:
        yield server
