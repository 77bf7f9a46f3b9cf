"""Chromium, signed in to a console."""

import os
import shutil

from tests.support.server import PASSWORD, wait_until

# The first takes half the CPU of the others.
NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
# The browser may reach loopback and nothing else.
FLAGS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=[*FLAGS, "--disable-gpu"])


def follow(control):
    """Click, and wait until the next page has loaded.

    A click alone may return too soon: a form changes the page's history entry, which Playwright takes for the arrival.
    And a page can be typed in before its scripts have run, which then miss what was typed or chosen.
    """
    control.wait_for()
    control.page.wait_for_load_state()  # or this page's own load would count
    with control.page.expect_event("load"):
        control.click()


def redraw(choice, option):
    """Choose an option for which htmx draws the form anew, and wait until the new form listens."""
    form = choice.evaluate_handle("choice => choice.form")
    choice.select_option(option)
    is_replaced = "form => !form.isConnected && !document.querySelector('.htmx-settling')"
    wait_until(lambda: form.evaluate(is_replaced))


def sign_in(browser, server, name="admin", password=PASSWORD, prefix="", **options):
    """A page in a session of its own. Its ``problems`` list gathers script errors and policy violations."""
    context = browser.new_context(base_url=server.url, **{"viewport": {"width": 1360, "height": 820}} | options)
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.problems = []
    page.on("pageerror", lambda error: page.problems.append(str(error)))
    page.on("console", lambda entry: entry.type == "error" and page.problems.append(entry.text))
    page.goto(f"{prefix}/sign-in")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    follow(page.get_by_role("button", name="Sign in"))
    return page
