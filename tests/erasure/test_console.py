import json

from tests.support.console import session
from tests.support.data import NORTH_ONLY
from tests.support.erasure import ADA, people
from tests.support.server import PASSWORD, grant
from tests.support.sql import status
from tests.support.tour import serious_findings


def test_a_dry_run_leads_to_the_question_and_that_to_a_receipt(server, admin, visit):
    from playwright.sync_api import expect

    table = server.put(people())
    status(admin, f"CREATE TAG 'training' ON {table}")
    page = visit(server)
    page.goto(f"/tables/{table}/maintenance")
    page.get_by_role("link", name="Erase rows").click()
    page.get_by_label("Rows to erase").fill("mail = 1")
    page.get_by_role("button", name="Dry run").click()
    expect(page.get_by_text("There is no column")).to_be_visible()
    page.get_by_label("Rows to erase").fill(f"email = '{ADA}'")
    page.get_by_role("button", name="Dry run").click()
    expect(page.get_by_role("heading", name="Erase 1 row for good?")).to_be_visible()
    expect(page.get_by_role("region", name="Tables")).to_contain_text("training: 1")
    assert serious_findings(page) == []
    asked = page.url

    page.get_by_role("button", name="Erase", exact=True).click()

    expect(page.get_by_role("status")).to_contain_text("admin erased 1 row")
    assert serious_findings(page) == []
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert admin.post("erasures/verify", 200, receipt=json.loads(download.value.path().read_text()))["genuine"]
    page.goto(asked)
    expect(page.get_by_role("status")).to_contain_text("no longer kept")
    assert ADA.partition("@")[0] not in asked + page.content()
    page.goto(f"/tables/{table}/versions")
    page.get_by_role("link", name="Changed by an erasure").click()
    expect(page.get_by_role("heading", name="Receipt of an erasure")).to_be_visible()


def test_the_sql_editor_forgets_statements_that_name_what_is_erased(server, visit):
    from playwright.sync_api import expect

    table, page = server.put(people()), visit(server)
    page.goto("/sql")
    for sql in (
        "SELECT 41 + 1",
        f"SELECT id FROM {table} WHERE email = '{ADA}'",
        f"ERASE FROM {table} WHERE email = '{ADA}'",
    ):
        page.evaluate("sql => ace.edit(document.querySelector('.ace_editor')).setValue(sql, 1)", sql)
        with page.expect_response(lambda reply: reply.request.method == "POST"):
            page.locator("#run").click()
        expect(page.locator("#cancel")).to_be_hidden()
    expect(page.locator("#outcome")).to_contain_text("succeeded")
    kept = page.evaluate("JSON.stringify(localStorage)") + page.url
    assert "41 + 1" in kept
    assert ADA.partition("@")[0] not in kept


def test_the_page_is_closed_to_the_restricted_and_to_strangers(server):
    table = server.put(people())
    for statements in ([], [grant(table, "*", **NORTH_ONLY)], [grant(table, "*", masks={"email": "redact"})]):
        person = server.person(*statements, password=PASSWORD)
        assert session(server, person.name).http.get(f"/tables/{table}/erase").status_code == 403
