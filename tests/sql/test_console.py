import pytest

from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY, clips, customers, picture
from tests.support.server import PASSWORD, fresh_name, grant
from tests.support.sql import ENDLESS, put_documents


def test_each_person_sees_their_own_share_of_a_result(server):
    name = server.put(customers(4))
    analyst = server.person(grant(name, **NORTH_ONLY, masks={"email": "redact"}), password=PASSWORD)
    people = ("admin", analyst.name, server.person(password=PASSWORD).name)

    def post(person, route, **fields):
        client = session(server, person).http
        client.get("/sql")
        return client.post(route, data={"csrfmiddlewaretoken": client.cookies["lancegate_csrf"], **fields})

    admin, filtered, stranger = (post(each, "/sql/run", sql=f"SELECT * FROM {name}").text for each in people)
    assert "secret-1" in admin
    assert ("secret" in filtered, "2 rows" in filtered, "filtered or masked" in filtered) == (False, True, True)
    assert "not allowed" in stranger
    assert post(analyst.name, "/sql/export", sql=f"SELECT email FROM {name}", format="csv").text.count("***") == 2
    assert post("admin", "/sql/export", sql=f"DELETE FROM {name}", format="csv").status_code == 400
    forged = "SELECT '<script>' AS \"<b>\", named_struct('size', 1, 'url', 'javascript:alert(1)') AS link"
    page = post("admin", "/sql/run", sql=forged).text
    assert ("<script>" in page, "<b>" in page, "href" in page) == (False, False, False)


def test_a_retriever_is_saved_tried_and_deleted(server):
    client, name = session(server).http, fresh_name()
    sql = f"SELECT id FROM vector_search('{put_documents(server)}', 'embedding', ${{qvec}}, ${{k}})"
    fields = {"name": name, "kind": "vector", "catalog": "lance", "sql": sql}
    assert "$k, which is not declared" in submit(client, "/sql/new-retriever", **fields, parameters="qvec: vector").text
    assert submit(client, "/sql/new-retriever", **fields, parameters="qvec: vector\nk: integer = 3").is_redirect
    assert "k: integer = 3" in client.get(f"/sql/retrievers/{name}/edit").text
    assert "3 rows" in submit(client, f"/sql/retrievers/{name}", **{"value-qvec": "1, 1"}).text
    assert "type vector" in submit(client, f"/sql/retrievers/{name}", **{"value-qvec": "one"}).text
    submit(client, f"/sql/retrievers/{name}/delete")
    assert name not in client.get("/sql/retrievers").text


def test_the_editor_completes_runs_cancels_and_remembers(server, visit):
    expect = pytest.importorskip("playwright.sync_api").expect
    name, page = server.put(clips([picture()])), visit(server)
    server.admin.get(f"tables/{name}")  # on S3 it would be listed only after the next sweep

    def run(sql):
        page.evaluate("sql => ace.edit('editor').setValue(sql, 1)", sql)
        page.get_by_role("button", name="Run").click()

    page.goto(f"/sql?sql=SELECT media FROM {name} WHERE ten")
    page.wait_for_selector(".ace_keyword")
    page.keyboard.press("Control+Space")
    page.wait_for_selector(".ace_autocomplete .ace_line")
    page.keyboard.press("Enter")
    page.keyboard.type(" = 'north'")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#outcome img")).to_have_js_property("naturalWidth", 8)
    assert "tenant" in page.url

    run(ENDLESS)
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert").last).to_contain_text("canceled")
    run("SELECT 1\nFROM t WHERE a b")
    expect(page.locator("#outcome")).to_contain_text("line 2, column 16")
    assert page.evaluate("ace.edit('editor').getCursorPosition()") == {"row": 1, "column": 15}
    run("SET lance.wap.branch = trial")
    expect(page.locator("#staging")).to_contain_text("trial")
    run("RESET lance.wap.branch")
    expect(page.locator("#staging")).not_to_contain_text("trial")

    page.reload()
    page.get_by_text("History", exact=True).click()
    page.get_by_role("button", name="SELECT media").click()
    page.get_by_role("button", name="Save as a retriever").click()
    expect(page.get_by_label("Query")).to_have_value(f"SELECT media FROM {name} WHERE tenant = 'north'")
    assert page.problems == []
