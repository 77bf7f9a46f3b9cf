"""A form is sent once, and nothing that was typed or chosen is dropped."""

import html
import re
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from tests.support.browser import follow
from tests.support.console import OpenForm, session, try_password
from tests.support.data import clips, customers
from tests.support.server import PASSWORD, fresh_name, wait_until
from tests.support.sql import put_documents


@pytest.fixture(scope="module")
def console(server):
    return session(server).http


def test_a_form_that_is_sent_again_acts_once(server, admin, console):
    name = server.put(customers(1))
    form = OpenForm(console, f"/tables/{name}/new-row")
    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(lambda _: form.send(c0="7").status_code, range(3))) == {302}
    assert console.get(f"/tables/{name}").text.count("Added the row") == 1
    assert len(admin.rows(name)) == 2

    # Once its record may have expired, nobody can tell whether it was sent.
    form.values["_form"] = ["1 nonce admin"]
    assert form.asked_again(c0="7").send().is_redirect
    assert form.send(_form="1 nonce ada").status_code == 409
    assert len(admin.rows(name)) == 3

    admin.post("triggers", name=name, job={"kind": "optimize", "table": name})
    renew = OpenForm(console, f"/jobs/triggers/{name}/secret")
    assert len({re.search(r"whsec_[^<]+", renew.send().text)[0] for _ in range(2)}) == 1
    admin.delete(f"triggers/{name}")


def test_a_post_from_another_site_is_still_refused(server):
    client = session(server).http
    for origin in ({}, {"origin": "http://localhost:1"}):
        reply = client.post("/sign-out", data={"csrfmiddlewaretoken": "a" * 64}, headers=origin)
        assert (reply.status_code, "nothing was done" in reply.text) == (403, True)
    assert client.get("/catalog").status_code == 200


def test_names_branches_and_versions_are_kept(server, admin, console):
    space = f"lance.{fresh_name()}"
    admin.post("namespaces", name=space)
    admin.post("tables", name=f"{space}.t1", columns=[{"name": "id", "type": "int64"}])
    assert OpenForm(console, f"/tables/{space}.t1/rename").send(name="t2").headers["location"] == f"/tables/{space}.t2"
    assert admin.patch(f"tables/{space}.t2", name="t3")["name"] == f"{space}.t3"
    admin.post("sql", 200, sql=f"CREATE VIEW {space}.v1 AS SELECT id FROM {space}.t3")
    assert OpenForm(console, f"/views/{space}.v1/edit").send(name="v2").headers["location"] == f"/views/{space}.v2"

    name = put_documents(server)
    version = admin.post(f"tables/{name}/branches", name="wip")["parent_version"]
    piece = re.search(r'hx-get="(/jobs/rules[^"]+)', console.get(f"/tables/{name}/maintenance?branch=wip").text)[1]
    for link in re.findall(r'href="(/jobs/new-[^"]+)', console.get(html.unescape(piece)).text):
        OpenForm(console, html.unescape(link)).send(name=name, kind="vacuum")
    for kind in ("schedules", "triggers"):
        assert OpenForm(console, f"/jobs/{kind}/{name}").send().is_redirect
        assert admin.get(f"{kind}/{name}")["job"]["options"] == {"branch": "wip"}
        admin.delete(f"{kind}/{name}")

    admin.call("DELETE", f"tables/{name}/rows", 200, branch="wip", filter="id = 0")
    admin.call("DELETE", f"tables/{name}/rows", 200, filter="id = 6")
    for at, found in (("branch=wip", {6}), (f"branch=wip&version={version}", {0, 6}), (f"version={version}", {0, 6})):
        page = console.get(f"/tables/{name}/search?text=lantern&filter=id IN (0, 6)&{at}").text
        code = {key: html.unescape(text) for key, text in re.findall(r'<pre id="snippet-(\w+)"[^>]*>([^<]+)', page)}
        assert {row["id"] for row in admin.post("sql", 200, sql=code["SQL"])["results"]} == found
        assert all(part in code["curl"] and part in code["Python"].replace("'", "") for part in at.split("&"))

    page = console.get(f"/tables/{name}/versions/publish?branch=wip&unique_key=tenant").text
    editor = console.get(html.unescape(re.search(r'href="([^"]+)">See the rows', page)[1])).text
    sql = html.unescape(re.search('name="sql" value="([^"]+)', editor)[1])
    assert len(admin.post("sql", 200, sql=sql)["results"]) == 11


def test_an_address_follows_its_columns_through_a_rename(server, admin, console):
    name = server.put(customers(4))
    admin.patch(f"tables/{name}/columns/tenant", name="Region")
    admin.delete(f"tables/{name}/columns/email")
    shared = f"/tables/{name}?column=id&column=tenant&column=email&sort=tenant&filter=tenant = 'north'"
    page = console.get(shared, follow_redirects=True)
    assert (page.url.params.get_list("column"), page.url.params["sort"]) == (["id", "Region"], "Region")
    assert (page.text.count("Open row"), "no column email" in page.text) == (2, True)


def test_each_failed_build_has_its_own_second_try(server, admin, console):
    name = server.put(pa.table({each: pa.array([[1.0] * 8], pa.list_(pa.float32(), 8)) for each in "ab"}))
    for column in "ab":
        job = admin.post("jobs", 202, kind="index", table=name, options={"column": column, "type": "ivf_pq"})
    wait_until(lambda: len(admin.get("jobs", table=name, state="failed")["results"]) == 2)
    form = OpenForm(console, f"/tables/{name}/maintenance", marker='name="fix"')
    second = re.findall('name="fix" value="([^"]+)', form.text)[1]
    again = re.search("job=([^&]+)", form.send(fix=second, job="index").headers["location"])[1]
    assert admin.get(f"jobs/{again}")["options"] == job["options"]


def test_people_forms_survive_errors_switches_reloads_back_and_older_tabs(server, admin, visit):
    page, name = visit(server), fresh_name("user")
    page.goto("/people/new-user")
    page.get_by_label("Name").fill("not/a/name")
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    follow(page.get_by_role("button", name="Create"))
    page.get_by_role("alert").wait_for()
    assert PASSWORD not in page.content()
    page.get_by_label("Name").fill(name)
    with page.expect_event("load"):
        page.get_by_role("button", name="Create").dblclick()
    follow(page.get_by_role("link", name="New key"))
    assert try_password(server, name, PASSWORD).is_redirect
    admin.patch(f"users/{name}", is_active=False)
    page.go_back()
    follow(page.get_by_role("button", name="Save"))
    expect(page.get_by_role("alert")).to_contain_text("Enabled is now off")
    follow(page.get_by_role("link", name="New key"))
    follow(page.get_by_role("button", name="Make the key"))
    secret = page.locator("#secret").text_content()
    page.reload()
    assert (page.locator("#secret").text_content(), len(admin.list_all(f"users/{name}/keys"))) == (secret, 1)

    page.goto("/people/new-policy")
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Masks").fill("email: redact")
    follow(page.get_by_role("link", name="JSON"))
    statements = page.get_by_label("Statements")
    statements.fill(statements.input_value().replace("redact", "hash"))
    page.get_by_role("link", name="Form").click()
    expect(page.get_by_label("Masks")).to_have_value("email: hash")
    expect(page.get_by_label("Name", exact=True)).to_have_value(name)

    page.goto("/audit")
    page.get_by_label("User").fill(name)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export as CSV").click()
    assert {name in line for line in download.value.path().read_text().splitlines()[1:]} == {True}

    def sign_in(tab):
        tab.get_by_label("Name").fill("admin")
        tab.get_by_label("Password").fill(PASSWORD)
        tab.get_by_role("button", name="Sign in").click()

    older, entrance = page.context.new_page(), page.context.new_page()
    for tab, address in ((older, "/people/groups"), (entrance, "/sign-in"), (page, "/people/new-group")):
        tab.goto(address)
    page.get_by_label("Name").fill(name)
    for _ in range(2):
        sign_in(entrance)
        entrance.get_by_role("button", name="Sign out").wait_for()
        entrance.goto("/sign-in")
    older.get_by_role("button", name="Sign out").click()
    older.get_by_role("button", name="Sign in").wait_for()
    page.get_by_role("button", name="Save").click()
    page.get_by_text("You were signed out").wait_for()
    sign_in(page)
    page.get_by_role("button", name="Send it").click()
    page.get_by_role("link", name="New group").wait_for()
    admin.delete(f"groups/{name}")
    assert page.problems == []


def test_table_forms_keep_their_options_and_their_place(server, admin, visit):
    page = visit(server)
    name = server.put(clips([b"one", b"two", b"three"]))
    page.goto(f"/tables/{name}?sort=id")
    page.get_by_label("Filter").fill("id < 2")
    follow(page.get_by_role("button", name="Apply"))
    page.get_by_role("link", name="Open row 2").click()
    follow(page.get_by_role("link", name="Edit"))
    page.get_by_label("tenant").fill("west")
    with page.expect_event("load"):
        page.get_by_role("button", name="Save").dblclick()
    expect(page.get_by_label("Filter")).to_have_value("id < 2")
    assert ("sort=id" in page.url, "column" in page.url, server.dataset(name).version) == (True, False, 2)

    page.get_by_role("link", name="Open row 1").click()
    follow(page.get_by_role("link", name="Replace"))

    def replace(content, answer):
        page.locator("[type=file]").set_input_files({"name": "f", "mimeType": "text/plain", "buffer": content})
        page.get_by_role("button", name="Replace").click()
        expect(page.locator("tbody [role=status]")).to_contain_text(answer)

    replace(b"first", "version 3")
    replace(b"second", "version 4")
    assert [admin.blob(name, key).content for key in range(3)] == [b"second", b"two", b"three"]

    page.goto(f"/tables/{name}/maintenance")
    page.get_by_label("Rows per fragment").fill("77")
    page.get_by_label("Keep versions for days").fill("99")
    page.get_by_role("form", name="Optimize").get_by_role("button", name="Dry run").click()
    page.get_by_text("Dry run:").wait_for()
    expect(page.get_by_label("Rows per fragment")).to_have_value("77")
    expect(page.get_by_label("Keep versions for days")).to_have_value("99")

    page.goto(f"/tables/{put_documents(server)}/indexes/build?column=embedding")
    page.get_by_label("Metric").select_option("cosine")
    page.get_by_text("More options").click()
    page.get_by_label("Partitions", exact=True).fill("2")
    page.get_by_label("Type").select_option("ivf_pq")
    page.get_by_text("Sub-vectors").wait_for()
    expect(page.get_by_label("Metric")).to_have_value("cosine")
    expect(page.get_by_label("Partitions", exact=True)).to_have_value("2")

    page.goto("/import")
    page.locator("[type=file]").first.set_input_files(
        {"name": f"{fresh_name()}.csv", "mimeType": "text/csv", "buffer": b"a\n1\n"}
    )
    page.get_by_role("button", name="Upload and preview").click()
    page.get_by_role("button", name="Create the table").click()
    page.get_by_text("1 row was imported").wait_for()
    page.go_back()
    assert "/import/preview" in page.url
    expect(page.get_by_text("1 row was imported")).to_be_visible()
    assert page.problems == []


def test_the_editor_writes_only_where_it_says_and_survives_a_failed_export(server, admin, visit):
    name, user = server.put(customers(2)), fresh_name("user")
    admin.post("users", name=user, password=PASSWORD, is_admin=True)
    page = visit(server, user)
    page.goto("/sql?sql=SET lance.wap.branch = wip")
    page.get_by_role("button", name="Run").click()
    page.get_by_text("Writes go to the branch wip").wait_for()
    page.request.post(
        "/sql/run",
        form={
            "sql": "RESET lance.wap.branch",
            "csrfmiddlewaretoken": page.locator("[name=csrfmiddlewaretoken]").first.input_value(),
        },
    )
    page.evaluate("sql => ace.edit('editor').setValue(sql, 1)", f"DELETE FROM {name}")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#outcome")).to_contain_text("Writes now go to main")
    expect(page.locator("#staging")).not_to_contain_text("wip")
    assert server.dataset(name).count_rows() == 2
    page.get_by_role("button", name="Run").click()
    page.locator("#outcome table").wait_for()
    assert server.dataset(name).count_rows() == 0

    page.evaluate("ace.edit('editor').setValue('SELECT nothing', 1)")
    page.get_by_text("Export", exact=True).click()
    page.get_by_role("button", name="CSV").click()
    expect(page.locator("#outcome .error")).to_contain_text("nothing")
    expect(page).to_have_url(re.compile(r"/sql\?sql=SELECT"))
    assert page.evaluate("ace.edit('editor').getValue()") == "SELECT nothing"
    admin.delete(f"users/{user}")


def test_back_to_a_form_that_was_refused_shows_the_form(server, visit):
    page, name = visit(server), fresh_name()
    for leave in (page.get_by_role("link", name="Cancel"), page.get_by_role("button", name="Create")):
        page.goto("/new-view")
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_label("Query").fill("SELECT nope")
        page.get_by_role("button", name="Create").click()
        expect(page.locator(".field-error")).to_contain_text("nope")
        page.get_by_label("Query").fill("SELECT 1 AS one")
        leave.click()
        page.wait_for_url("**/views**")
        page.go_back()
        expect(page.get_by_role("heading", name="New view")).to_be_visible()
