from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY, customers
from tests.support.lsm import enabled_table, held_write_lock, keyed, post_upsert
from tests.support.server import PASSWORD, grant


def test_a_checkpoint_is_seen_to_drain_the_buckets(server, admin, visit):
    from playwright.sync_api import expect

    name, page = server.put(keyed(range(10))), visit(server)
    page.goto(f"/tables/{name}/lsm")
    page.get_by_label("Sharding").select_option("bucket")
    page.get_by_role("button", name="Enable").click()
    expect(page.get_by_text("No upserts yet")).to_be_visible()
    buckets = page.get_by_role("region", name="Buckets")

    post_upsert(admin, name, keyed(range(5, 105)))
    expect(page.locator("#fresh-rows")).to_have_text("100")
    expect(buckets.get_by_text("Filling")).to_have_count(4)
    page.get_by_role("button", name="Flush").click()
    expect(page.locator("#generations")).to_have_text("4")
    post_upsert(admin, name, keyed(range(105, 205)))

    with held_write_lock(server, name):
        page.get_by_role("button", name="Checkpoint").click()
        expect(buckets.get_by_text("Compacting to 2")).to_have_count(4)
        expect(page.get_by_label("Progress: Checkpoint").first).to_be_visible()
    expect(buckets.get_by_text("Drained")).to_have_count(4)
    expect(page.locator("#fresh-rows")).to_have_text("0")
    assert server.dataset(name).count_rows() == 205

    page.get_by_role("link", name="Disable").click()
    page.get_by_role("button", name="Disable").click()
    expect(page.get_by_role("button", name="Enable")).to_be_visible()
    assert page.problems == []


def test_the_tab_says_why_a_table_cannot_have_a_spec(server):
    console = session(server).http
    assert "no primary key" in console.get(f"/tables/{server.put(customers())}/lsm").text
    reply = submit(console, f"/tables/{server.put(keyed([1, 1]))}/lsm", sharding="unsharded", column="id")
    assert "duplicate primary keys" in reply.text


def test_a_filtered_reader_sees_no_counts_and_no_controls(server):
    name = enabled_table(server)
    console = session(server, server.person(grant(name, **NORTH_ONLY), password=PASSWORD).name).http
    page = console.get(f"/tables/{name}/lsm").text
    assert "4 buckets by id" in page
    assert [text for text in ("Fresh rows", "Checkpoint<", "Disable") if text in page] == []
    for step in ("", "/flush", "/compact", "/checkpoint", "/disable"):
        assert submit(console, f"/tables/{name}/lsm{step}").status_code == 403
    assert console.get(f"/tables/{enabled_table(server)}/lsm/buckets").status_code == 403
