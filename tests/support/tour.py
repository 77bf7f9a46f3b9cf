"""Follows the console's own links, as far as one page of every kind that a user can reach."""

from urllib.parse import parse_qs, urlsplit

from axe_playwright_python.sync_playwright import Axe
from django.urls import Resolver404, resolve

NOT_PAGES = ("table-export", "audit-export", "iam-download")
# The rest of axe's report takes longer to leave the browser than to make.
VIOLATIONS = "options => axe.run(options).then(report => report.violations)"


def _kind(url):
    parts = urlsplit(url)
    try:
        match = resolve(parts.path)
    except Resolver404:
        return None
    if not match.func.__module__.startswith("lancegate_console") or match.url_name in NOT_PAGES:
        return None
    query = parse_qs(parts.query)
    return (
        match.url_name
        + "".join(f"-{name}" for name in ("json", "like_row") if name in query)
        + "-gallery" * (query.get("view") == ["gallery"])
    )


def tour(page, *first):
    """Open each kind of page in turn, and give its name."""
    waiting = {_kind(url): url for url in first}
    seen = set()
    while waiting:
        kind = next(iter(waiting))
        seen.add(kind)
        assert page.goto(waiting.pop(kind), wait_until="load").ok, page.url
        for url in page.locator("a[href]").evaluate_all("links => links.map(link => link.href)"):
            if (found := _kind(url)) and found not in seen:
                waiting.setdefault(found, url)
        yield kind


def serious_findings(page):
    """What axe rates serious or critical on the open page, in light and in dark."""
    findings = []
    page.evaluate(Axe().axe_script)
    for scheme, only in (("light", {}), ("dark", {"runOnly": ["color-contrast", "link-in-text-block"]})):
        page.emulate_media(color_scheme=scheme)
        violations = page.evaluate(VIOLATIONS, {"resultTypes": ["violations"], "preload": False, **only})
        serious = [each for each in violations if each["impact"] in ("serious", "critical")]
        findings += [(scheme, each["id"], each["nodes"][0]["html"][:150]) for each in serious]
    page.emulate_media(color_scheme="light")
    return findings
