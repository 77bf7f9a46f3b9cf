"""Views and the import of documents, in the console."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import follow
from tests.support.console import session, submit
from tests.support.data import customers
from tests.support.models import Endpoint
from tests.support.server import PASSWORD, fresh_name, grant
from tests.support.sql import status, values


@pytest.fixture
def model(admin):
    with Endpoint() as endpoint:
        yield endpoint.add_to(admin)


def settles_as_fresh(page):
    """Until its job has ended the page has no button to refresh, and is about to reload itself."""
    expect(page.get_by_text("Fresh", exact=True)).to_be_visible()
    expect(page.get_by_role("button", name="Refresh")).to_be_visible()


def test_a_view_is_made_refreshed_and_edited(server, admin, visit):
    table, name = server.put(customers(4)), fresh_name("m")
    page = visit(server, "admin")
    page.get_by_role("link", name="Views").click()
    page.get_by_role("link", name="New view").click()
    page.get_by_label("Name").fill(name)
    page.get_by_label("Kind").select_option("materialized")
    page.get_by_label("Query").fill(f"SELECT nothing FROM {table}")
    page.get_by_role("button", name="Create").click()
    expect(page.get_by_text("no column 'nothing'")).to_be_visible()
    page.get_by_label("Query").fill(f"SELECT id, '<b>' AS mark FROM {table}")
    page.get_by_role("button", name="Create").click()
    page.wait_for_url(lambda url: "new-view" not in url)

    page.goto(f"{server.url}/views/{name}/edit")
    page.get_by_label("Refresh by itself").uncheck()
    page.get_by_role("button", name="Save").click()
    settles_as_fresh(page)
    expect(page.get_by_label("Definition")).to_contain_text("'<b>' AS mark")
    status(admin, f"DELETE FROM {table} WHERE id > 0")
    page.reload()
    expect(page.get_by_text("Stale")).to_be_visible()
    page.get_by_role("button", name="Refresh").click()
    settles_as_fresh(page)
    page.get_by_role("link", name="Show rows").click()
    expect(page.get_by_role("link", name="Materialized view")).to_be_visible()
    assert values(admin, f"SELECT id FROM {name}") == [0]


def test_a_plain_view_is_shown_to_its_readers_and_changed_only_by_those_who_may(server, admin):
    table, name = server.put(customers(4)), fresh_name("v")
    own = session(server).http
    assert submit(own, "/new-view", name=name, kind="plain", query=f"SELECT id FROM {table}").status_code == 302
    reader = session(server, server.person(grant(name), password=PASSWORD).name).http
    outsider = session(server, server.person(password=PASSWORD).name).http
    assert table in reader.get(f"/views/{name}").text
    assert name not in outsider.get("/views").text
    assert outsider.get(f"/views/{name}").status_code == submit(reader, f"/views/{name}/drop").status_code == 403
    submit(own, f"/views/{name}/edit", name=name, query="SELECT 7 AS id")
    assert values(admin, f"SELECT id FROM {name}") == [7]
    submit(own, f"/views/{name}/drop")
    admin.get(f"views/{name}", 404)


def test_a_folder_of_documents_is_imported_ready_to_search(server, admin, visit, model, tmp_path):
    (folder := tmp_path / fresh_name() / "sea").mkdir(parents=True)
    (folder / "a.md").write_text("a river")
    page = visit(server, "admin")
    page.goto(f"{server.url}/import")
    follow(page.get_by_role("link", name="Import documents"))
    page.get_by_label("Choose a folder").set_input_files(folder.parent)
    page.get_by_label("Model").select_option(model.name)
    page.get_by_role("button", name="Import").click()
    expect(page.get_by_text("The documents can be searched")).to_be_visible()
    assert values(admin, f"SELECT name FROM hybrid_search('{folder.parent.name}_chunks', query => 'river')") == [
        "sea/a.md"
    ]
