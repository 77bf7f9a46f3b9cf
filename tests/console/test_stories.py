"""Two whole stories, from a file to a shared, searchable table, and from the other side of its row filter."""

import json
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.browser import follow, redraw, sign_in
from tests.support.server import PASSWORD, fresh_name
from tests.support.tour import serious_findings, tour

ROWS = [
    {"id": 1, "tenant": "north", "email": "secret1@example.org", "body": "A lantern by the harbor"},
    {"id": 2, "tenant": "south", "email": "secret2@example.org", "body": "A secret lantern"},
    {"id": 3, "tenant": "north", "email": "secret3@example.org", "body": "Stones in the river"},
]


@pytest.fixture(scope="module")
def story(browser, server, tmp_path_factory):
    """An admin imports a file, indexes it, searches it and shares it under a filter, all in the console."""
    table, colleague, file = fresh_name("notes"), fresh_name("colleague"), tmp_path_factory.mktemp("story") / "n.jsonl"
    file.write_text("\n".join(map(json.dumps, ROWS)))
    page = sign_in(browser, server)

    def click(name, role="link"):
        follow(page.get_by_role(role, name=name, exact=True).first)

    click("Catalog")
    click("Import files")
    page.get_by_label("Choose files").set_input_files(file)
    page.get_by_label("Table", exact=True).fill(table)
    click("Upload and preview", "button")
    click("Create the table", "button")
    click("Open the table")

    click("Indexes")
    click("Build an index")
    redraw(page.get_by_label("Column"), "body")
    redraw(page.get_by_label("Type"), "inverted")
    page.get_by_role("button", name="Build").click()
    expect(page.get_by_role("cell", name="body_idx", exact=True)).to_be_visible()

    click("Search")
    page.get_by_label("Words").fill("lantern")
    click("Search", "button")
    expect(page.locator("mark")).to_have_text(["lantern", "lantern"])
    expect(page.get_by_role("status")).to_contain_text("body_idx")

    server.admin.post("users", name=colleague, attributes={"tenant": "north"}, password=PASSWORD)
    click("Access")
    click("Share")
    page.get_by_label("Name", exact=True).fill(colleague)
    page.get_by_label(colleague).check()
    page.get_by_label("data:UpdateTable").check()
    page.get_by_label("Row filter").fill("tenant = ${user.tenant}")
    page.get_by_label("Masks").fill("email: redact")
    page.get_by_role("button", name="Preview the rows it admits").click()
    expect(page.locator("#preview")).to_contain_text("2 of 3")
    click("Save", "button")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    return SimpleNamespace(page=page, table=table, colleague=colleague)


def test_every_page_that_an_admin_can_reach_is_accessible_and_free_of_errors(story):
    page, table = story.page, f"/tables/{story.table}"
    findings = {kind: serious_findings(page) for kind in tour(page, table, f"{table}/search?text=lantern", "/sign-in")}
    assert {"overview", "table-versions", "table-maintenance", "table-access", "jobs", "audit"} <= findings.keys()
    assert {kind: found for kind, found in findings.items() if found} == {}
    assert page.problems == []


def test_a_restricted_user_sees_only_their_share_on_every_page(story, server, visit):
    page, table = visit(server, story.colleague), f"/tables/{story.table}"
    pages = {kind: page.inner_text("main") for kind in tour(page, table, f"{table}/search?text=lantern")}
    assert "harbor" in pages["table-data"]
    assert "1 result" in pages["table-search"]
    assert {"overview", "catalog", "table-row", "row-edit", "table-versions", "account"} <= pages.keys()
    assert not {"users", "audit", "table-access", "table-drop", "row-delete", "column-new"} & pages.keys()
    assert [kind for kind, text in pages.items() if "secret" in text or "south" in text] == []
    assert page.problems == []
