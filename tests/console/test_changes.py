import re

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import PASSWORD, fresh_name, grant, wait_until


@pytest.fixture(scope="module")
def console(server):
    return session(server).http


def accepted(client, path, /, **fields):
    reply = submit(client, path, **fields)
    assert reply.status_code == 302, re.findall(r'role="alert">([^<]*)', reply.text)
    return reply.headers["location"]


def test_a_table_is_made_filled_changed_renamed_and_dropped(admin, console):
    space = fresh_name("space")
    accepted(console, "/catalog/new-namespace?in=lance", name=space)
    columns = "id: int64\nnote: string\nday: date\nseen: bool\nvector: vector<float32, 2>"
    table = accepted(console, f"/catalog/new-table?in=lance.{space}", name="notes", columns=columns, primary_key="id")
    assert "not a valid" in submit(console, f"{table}/new-row", c0="one").text
    accepted(console, f"{table}/new-row", c0="1", c1="it's", c2="2024-02-29", c3="True", c4="[1, 2]")
    accepted(console, f"{table}/rows/0/edit", c0="1", c1="'); --", c2="2024-03-01", c3="false")
    accepted(console, f"{table}/schema/add", name="twice", expression="id * 2")
    accepted(console, f"{table}/schema/add", name="unit price", type="float64")
    accepted(console, f"{table}/schema/rename?column=unit price", name="price")
    accepted(console, f"{table}/schema/drop?column=vector")
    accepted(console, f"{table}/rename", name=f"lance.{space}.memos")
    accepted(console, f"/catalog/rename-namespace?in=lance.{space}", name=f"lance.{space}2")
    name = f"lance.{space}2.memos"
    assert admin.rows(name) == [
        {"id": 1, "note": "'); --", "day": "2024-03-01", "seen": False, "twice": 2, "price": None}
    ]

    assert "That is not memos" in submit(console, f"/tables/{name}/drop", name="notes").text
    accepted(console, f"/tables/{name}/drop", name="memos")
    accepted(console, f"/catalog/drop-namespace?in=lance.{space}2", name=f"{space}2")
    admin.get("tables", 404, namespace=f"lance.{space}2")


def test_a_row_that_another_has_replaced_is_not_deleted_in_its_place(server, console):
    name = server.put(customers(2))
    server.put(customers(2, first=10), name, mode="overwrite")
    assert submit(console, f"/tables/{name}/rows/0/delete?version=1").status_code == 409
    assert server.dataset(name).count_rows() == 2


def test_changes_obey_the_policy(server):
    name = server.put(customers(2))
    writer = server.person(grant(name, "data:*", **NORTH_ONLY, masks={"email": "redact"}), password=PASSWORD)
    analyst, stranger = session(server, writer.name).http, session(server, server.person(password=PASSWORD).name).http
    assert submit(analyst, f"/tables/{name}/rows/1/delete").status_code == 404
    assert "alert" in submit(analyst, f"/tables/{name}/new-row", c0="5", c1="south").text
    assert "alert" in submit(analyst, f"/tables/{name}/rows/0/edit", c0="0", c1="south", c2="0").text
    for client in (analyst, stranger):
        assert submit(client, f"/tables/{name}/schema/drop?column=code").status_code == 403
        assert "not allowed" in submit(client, f"/tables/{name}/drop", name=name).text
    assert submit(stranger, f"/tables/{name}/rows/0/delete").status_code == 403
    assert server.dataset(name).version == 1


def test_a_large_id_is_shown_copied_filtered_and_deleted_exactly(server, visit):
    name = server.put(pa.table({"id": [2**53, 2**53 + 1]}))
    page = visit(server, permissions=["clipboard-read", "clipboard-write"])
    page.goto(f"/tables/{name}?filter=id = 9007199254740993")
    expect(page.locator("td .number")).to_have_text(["9007199254740993"])
    page.get_by_role("link", name="Open row 1").click()
    page.get_by_role("button", name="Copy id").click()
    wait_until(lambda: page.evaluate("navigator.clipboard.readText()") == "9007199254740993")
    page.get_by_role("link", name="Delete").click()
    page.get_by_role("button", name="Delete the row").click()
    page.get_by_role("link", name="Show all rows").click()
    expect(page.locator("td .number")).to_have_text(["9007199254740992"])


def test_a_finding_on_the_overview_is_fixed_in_one_click(server, visit):
    name = server.put(customers(200), max_rows_per_file=2)
    maintainer = server.person(grant(name, "data:SelectTable table:Maintain"), password=PASSWORD)
    page = visit(server, maintainer.name)
    page.goto(f"/tables/{name}/maintenance")
    wait_until(lambda: page.goto("/overview") and page.get_by_role("button", name="Optimize").count(), 120)
    page.get_by_role("button", name="Optimize").click()
    wait_until(lambda: len(server.dataset(name).get_fragments()) == 1)
