import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import browser as chromium
from tests.support.server import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where every service is meant to be installed, a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("FORBID_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared, so a test makes tables and users of its own. One that stops or changes a server starts another."""
    with Server(tmp_path_factory.mktemp("server")) as running:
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
