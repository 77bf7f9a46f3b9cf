import numpy as np
import pyarrow as pa

from tests.support.browser import follow, redraw
from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY
from tests.support.lsm import held_write_lock
from tests.support.server import PASSWORD, grant
from tests.support.upkeep import articles, fragmented, fragments_of, vectors, versions_of

# Each value that the bar takes, kept across the reload that ends the job.
WATCH_THE_BAR = """
new MutationObserver(() => {
  const bar = document.querySelector("progress[aria-label^='Progress: ']");
  if (bar) sessionStorage.seen = `${sessionStorage.seen ?? ""} ${bar.value}`;
}).observe(document, { childList: true, subtree: true });
"""


def test_a_build_is_started_and_its_bar_moves_and_finishes(server, visit):
    from playwright.sync_api import expect

    values = np.random.default_rng(0).random((20_000, 128), dtype="float32")
    table = server.put(pa.table({"id": range(len(values)), "vector": vectors(values)}))
    page = visit(server)
    page.add_init_script(WATCH_THE_BAR)
    page.goto(f"/tables/{table}/indexes")
    follow(page.get_by_role("link", name="Build an index"))
    redraw(page.get_by_label("Column"), "vector")
    expect(page.get_by_label("Metric")).to_be_visible()
    redraw(page.get_by_label("Type"), "ivf_pq")
    page.get_by_text("Sub-vectors").wait_for(state="attached")
    page.get_by_text("More options").click()
    page.get_by_label("Sub-vectors").fill("16")
    page.get_by_label("Partitions", exact=True).fill("64")
    with held_write_lock(server, table):  # or a quick build could end between two polls
        page.get_by_role("button", name="Build").click()
        expect(page.get_by_label("Progress: ")).to_have_attribute("value", "0.970", timeout=200_000)

    expect(page.get_by_role("row", name="vector_idx")).to_contain_text("100%", timeout=200_000)
    seen = [float(value) for value in page.evaluate("sessionStorage.seen").split()]
    assert seen == sorted(seen)
    assert any(seen[0] < value < 1 for value in seen)
    page.get_by_role("link", name="Drop vector_idx").click()
    page.get_by_role("button", name="Drop").click()
    expect(page.get_by_text("No indexes")).to_be_visible()
    assert page.problems == []


def test_a_finding_is_fixed_and_a_vacuum_first_says_what_will_go(server, admin, visit):
    from playwright.sync_api import expect

    table, page = fragmented(server), visit(server)
    page.goto(f"/tables/{table}/maintenance")
    page.get_by_role("form", name="Optimize").get_by_role("button", name="Dry run").click()
    expect(page.get_by_text("20 of 20 fragments")).to_be_visible()
    page.get_by_role("row", name="Small fragments").get_by_role("button").click()
    expect(page.get_by_text("20 fragments became 1.")).to_be_visible()

    page.get_by_label("Keep versions for days").fill("0")
    page.get_by_label("Minutes to keep").fill("0")
    page.get_by_role("button", name="Vacuum…").click()
    expect(page.get_by_text("2 versions and")).to_contain_text("would be deleted")
    assert versions_of(server.dataset(table)) == [1, 2, 3]
    page.get_by_role("button", name="Delete them").click()
    expect(page.get_by_text("were deleted")).to_be_visible()
    assert (fragments_of(server.dataset(table)), versions_of(server.dataset(table))) == (1, [3])

    page.get_by_role("link", name="Set for this table").click()
    page.get_by_label("Run upkeep unattended").check()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Autopilot is on.")).to_be_visible()
    assert admin.get(f"tables/{table}/autopilot")["enabled"]
    assert page.problems == []


def test_the_tabs_show_each_person_only_what_they_may_know_and_do(server):
    table = server.put(articles(444))
    for column in ("id", "email"):
        server.dataset(table).create_scalar_index(column, "BTREE")
    rules = {"masks": {"email": "redact"}, **NORTH_ONLY}
    limited, reader, stranger = (
        session(server, server.person(*statements, password=PASSWORD).name).http
        for statements in ([grant(table, "data:SelectTable table:Maintain", **rules)], [grant(table)], [])
    )
    indexes, form, upkeep = (
        limited.get(f"/tables/{table}/{tab}").text for tab in ("indexes", "indexes/build", "maintenance")
    )
    assert ("id_idx" in indexes, "email_idx" in indexes, "Rows covered" in indexes) == (True, False, False)
    assert ('value="tenant"' in form, 'value="email"' in form) == (True, False)
    assert ("444 rows" in upkeep, "Optimize" in upkeep) == (False, True)
    vacuum = {"vacuum-older_than_days": 0, "vacuum-retain_last": 1, "vacuum-grace_minutes": 0}
    assert submit(limited, f"/tables/{table}/maintenance", kind="vacuum", **vacuum).status_code == 403

    assert "Drop" not in reader.get(f"/tables/{table}/indexes").text.partition("<table")[2]
    for path in ("maintenance", "autopilot", "indexes/build", "indexes/drop?index=id_idx"):
        assert {person.get(f"/tables/{table}/{path}").status_code for person in (reader, stranger)} == {403}
    assert stranger.get(f"/tables/{table}/indexes").status_code == 403
