"""Connect's first offer is a key that only reads, and comments are edited on the Schema tab."""

import pyarrow as pa
from playwright.sync_api import expect

from tests.support.server import PASSWORD, Person, grant


def test_connect_offers_a_key_that_reads_one_table_and_expires(server, visit):
    chosen, other = server.put(pa.table({"id": [1]})), server.put(pa.table({"id": [1]}))
    owner = server.person(grant(chosen, "data:*"), grant(other), password=PASSWORD)
    owner.rows(chosen), owner.rows(other)
    page = visit(server, owner.name)

    page.goto(f"/connect?client=agents&table=lance.public.{chosen}")
    expect(page.locator("#snippet-1")).to_contain_text(f"{server.url}/mcp")
    page.get_by_role("link", name="Make a read-only key").click()
    page.get_by_label("Label").fill("helpdesk")
    page.get_by_role("button", name="Make the key").click()
    agent = Person(server, owner.name, page.locator("#secret").inner_text())

    assert agent.rows(chosen) == [{"id": 1}]
    agent.get(f"tables/{other}/rows", 403)
    agent.post(f"tables/{chosen}/rows", 403, rows=[{"id": 2}])
    (key,) = agent.list_all(f"users/{owner.name}/keys")
    assert key["expires_at"]
    page.goto("/account")
    page.get_by_role("link", name="Revoke helpdesk").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("helpdesk")
    assert not page.problems


def test_comments_are_edited_on_the_schema_tab(server, admin, visit):
    name = server.put(pa.table({"id": [1]}))
    page = visit(server)
    page.goto(f"/tables/lance.public.{name}/schema")
    for link, text in (("Comment", "<i>About</i> all"), ("Comment on id", "The number")):
        page.get_by_role("link", name=link, exact=True).click()
        page.get_by_label("Comment").fill(text)
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text(text)).to_be_visible()

    described = admin.get(f"tables/{name}")
    assert (described["comment"], described["columns"][0]["comment"]) == ("<i>About</i> all", "The number")
