import re

from playwright.sync_api import expect

from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import PASSWORD, grant


def test_from_a_branch_to_a_diff_to_a_failed_check_to_a_publish(server, visit):
    table = server.put(customers(), enable_stable_row_ids=True)
    page = visit(server)
    page.goto(f"/tables/lance.public.{table}")
    page.get_by_role("link", name="Versions").click()
    page.get_by_role("link", name="New branch").click()
    page.get_by_label("Name").fill("stage")
    page.get_by_role("button", name="Create branch").click()
    expect(page.get_by_role("heading", name="Versions of stage")).to_be_visible()

    stage = server.dataset(table).checkout_version(("stage", None))
    stage.update({"tenant": "'<b>west</b>'"}, "id = 3")
    stage.insert(customers(2, 50))
    page.get_by_role("link", name="Compare stage with main").click()
    expect(page.get_by_label("Kinds of change")).to_have_text(re.compile(r"2 added\s*1 changed\s*0 removed"))
    expect(page.locator("td del")).to_have_text("south")
    expect(page.locator("td ins")).to_have_text("<b>west</b>")

    page.get_by_role("link", name="Review and publish").click()
    page.get_by_label("Every row must satisfy").fill("tenant IN ('north', 'south')")
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_label("Findings")).to_contain_text("failed: 1 row broke it")
    assert server.dataset(table).version == 1

    page.get_by_role("link", name="2 added").click()
    expect(page.get_by_label("Every row must satisfy")).to_have_value("tenant IN ('north', 'south')")
    page.get_by_role("button", name="Publish").click()
    page.get_by_role("link", name="See the rows").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("west")])
    page.go_back()
    expect(page.get_by_label("Findings")).to_contain_text("failed: 1 row broke it")

    stage.delete("id = 3")
    page.get_by_role("button", name="Run checks").click()
    expect(page.get_by_text("Readers would have 21 rows")).to_be_visible()
    stage.delete("id = 4")
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_role("alert")).to_contain_text("changed since the page was opened")
    assert server.dataset(table).version == 1
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("Readers now get version 2")).to_be_visible()
    assert server.dataset(table).count_rows() == 20

    page.goto(f"/tables/{table}/versions/diff?from_version=1&to_version=1")
    page.locator("[name=to_branch]").select_option("stage")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("[name=to_version]")).to_have_value(str(stage.version))
    assert page.problems == []


def test_tags_restore_and_protection_work_from_their_pages(server, admin):
    table, client = server.put(customers()), session(server).http
    server.put(customers(2, 50), table, mode="append")
    at = f"/tables/{table}/versions"
    assert "cannot name a tag" in submit(client, f"{at}/new-tag?version=1", name="a/b").text
    submit(client, f"{at}/new-tag?version=1", name="live")
    assert "2 added" in client.get(f"{at}/publish-tag?name=live").text
    move = {"version": 2, "publish": ""}
    assert "has moved" in submit(client, f"{at}/publish-tag?name=live", seen_version=2, **move).text
    submit(client, f"{at}/publish-tag?name=live", seen_version=1, **move)
    assert admin.get(f"tables/{table}/tags/live")["version"] == 2
    assert "2 removed" in client.get(f"{at}/restore?version=1").text
    submit(client, f"{at}/restore?version=1")
    submit(client, f"{at}/delete-tag?name=live")
    assert (server.dataset(table).count_rows(), server.dataset(table).tags.list()) == (20, {})
    submit(client, f"{at}/protection", protected="on", filters="id >= 0")
    assert "id &gt;= 0" in client.get(f"{at}/protection").text
    assert "Main is protected" in client.get(at).text
    assert client.get(submit(client, f"{at}/diff?from_version=2").headers["location"]).status_code == 200


def test_a_restricted_user_sees_their_own_rows_and_no_control_that_would_fail(server):
    table = server.put(customers())
    server.put(customers(2, 50), table, mode="append")
    user = server.person(grant(table, masks={"email": "redact"}, **NORTH_ONLY), password=PASSWORD)
    client = session(server, user.name).http
    timeline, diff = (client.get(f"/tables/{table}/versions{rest}").text for rest in ("", "/diff?from_version=1"))
    assert [text for text in ("Restore version", "New branch", "+2") if text in timeline] == []
    assert ("1 added" in diff, "secret" in diff) == (True, False)
    assert client.get(f"/tables/{table}/versions/protection").status_code == 403
    assert client.get(f"/tables/{server.put(customers())}/versions").status_code == 403
