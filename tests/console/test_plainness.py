"""Inputs need no JSON, mistakes are told in plain words, and nothing is offered that cannot work."""

import html
import json
import re
import shlex
from datetime import date
from urllib.parse import urlencode

import lance
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from lancegate.site.urls import handler500
from tests.support.browser import follow
from tests.support.console import OpenForm, session
from tests.support.data import clips, customers
from tests.support.server import PASSWORD, fresh_name, grant, wait_until
from tests.support.sql import put_documents

ENGINE_TEXT = re.compile(r"Utf8|Int64|Date32|[A-Z]\w+ \{|wildcard|coerce|signature|[Ll]iteral|scalar")


@pytest.fixture(scope="module")
def console(server):
    return session(server).http


def command_in(page):
    return shlex.split(html.unescape(re.search('<pre id="command"[^>]*>([^<]+)', page)[1]).replace("\\\n", ""))


def test_mistakes_say_what_to_type(server, admin):
    name = server.put(pa.table({"id": [1], "t": ["a"], "b": [True], "d": [date(2020, 1, 1)], "l": [[1]]}))
    filters = {
        "id = 'abc'": "In id = 'abc', the value 'abc' is not a whole number. Write digits alone",
        "t = 5": "single quotes",
        "d > 'june'": "2024-06-30",
        "l = 1": "array_has",
        "id": "is not a condition",
        "id LIKE 'a%'": "CAST(column AS text)",
        "id IN ('a', 1)": "'a': it is not a whole number",
        "id AND b": "join conditions",
        "t + 1 > 2": "between text and a whole number",
        "lower(id) = 'a'": "'lower' cannot take a whole number",
        "count(*) > 1": "GROUP BY",
    }
    statements = {
        "SELECT t, count(*) FROM {}": "Add it to GROUP BY",
        "SELECT idd FROM {}": "There is no column 'idd'. Did you mean id? The columns are id, t, b, d, l.",
        "SELECT sum(t) FROM {}": "'sum' cannot take text",
        "SELECT id, id FROM {}": "with AS",
        "SELECT substr(t) FROM {}": "substr(column, 1, 3)",
        "SELECT * FROM {} WHERE b = 1": "true or false, with no quotes",
        "ALTER TABLE {} RENAME COLUMN t TO b": "There is already a column 'b'",
        "UPDATE {} SET id = 'x'": "'x': it is not a whole number",
    }
    said = [(admin.get(f"tables/{name}/rows", 400, filter=text), advice) for text, advice in filters.items()]
    said += [(admin.post("sql", 400, sql=text.format(name)), advice) for text, advice in statements.items()]
    said += [(admin.post(f"tables/{name}/rows", 400, rows=[{"d": "june"}]), "2024-06-30")]
    assert [each for each, advice in said if advice not in each["error"] or ENGINE_TEXT.search(each["error"])] == []


def test_a_retriever_is_saved_only_if_it_can_work_and_its_curl_line_does(server, admin, console):
    table, name = put_documents(server), fresh_name("find")
    saved = {"name": name, "kind": "text", "parameters": [{"name": "q", "type": "string"}]}
    for sql, problem in {
        f"SELECT nope FROM {table} WHERE body = $q": "nope",
        f"SELECT id FROM match('{table}', 'nope', $q)": "nope",
        f"SELECT id FROM {table} WHERE body LIKE '%${{q}}%'": "Inside quotes",
        f"SELECT id FROM {table} WHERE body = '$q'": "Inside quotes",
        f"SELECT id FROM {table}_gone WHERE body = $q": "_gone",
    }.items():
        assert problem in admin.post("retrievers", 400, **saved, sql=sql)["error"], sql
    admin.post("retrievers", **saved, sql=f"SELECT id FROM match('{table}', 'body', $q) -- it's about '${{q}}'")
    *_, url, _, body = command_in(OpenForm(console, f"/sql/retrievers/{name}").send(**{"value-q": "lantern's"}).text)
    assert json.loads(body) == {"parameters": {"q": "lantern's"}}
    assert admin.http.post(url, json=json.loads(body)).is_success
    for sql in (
        f"vector_search('{table}', 'embedding', $q)",
        f"{table} VERSION AS OF $q",
        f"match('{table}', $q, 'a')",
    ):
        admin.patch(f"retrievers/{name}", sql=f"SELECT id FROM {sql}")
    admin.delete(f"retrievers/{name}")


def test_a_short_name_is_found_asked_about_and_offered_only_to_those_who_may_use_it(server, admin, console):
    short, spaces = fresh_name(), [f"lance.{fresh_name('space')}" for _ in range(2)]
    first, second = (f"{space}.{short}" for space in spaces)
    for space in spaces:
        admin.post("namespaces", name=space)
    admin.post("tables", name=first, columns=[{"name": "id", "type": "int64"}])
    reader = server.person(grant(first, row_filter="id > 0"), password=PASSWORD)
    assert (
        "Allowed by" in console.get(f"/people/check?user={reader.name}&action=data:SelectTable&resource={short}").text
    )
    assert "table:Create" in console.get(f"/audit?table={short}").text.partition("<tbody>")[2]
    assert f"Give the full name: {first}" in OpenForm(console, "/jobs/new-trigger").send(name=short, table=short).text
    admin.post("tables", name=second, columns=[{"name": "id", "type": "int64"}])
    assert " or ".join(sorted([first, second])) in console.get(f"/jobs?table={short}").text
    for person, names in ((admin, {first, second}), (reader, {first}), (server.person(password=PASSWORD), set())):
        client = session(server, person.name).http
        assert set(client.get(f"/jump/tables?q={short}").json()["names"]) == names
        assert (second in client.get(f"/jobs?table={short}").text) == (second in names)


def test_saving_a_form_untouched_changes_no_attribute_and_no_option(server, admin, console):
    attributes = {
        "a": "42",
        "b": 42,
        "c": 2.0,
        "d": True,
        "e": ["x", "y"],
        "f": [1, "1"],
        "g": [],
        "h": " ",
        "i": "a\nb",
    }
    user, table = server.person(**attributes).name, put_documents(server)
    assert OpenForm(console, f"/people/users/{user}").send().is_redirect
    assert json.dumps(admin.get(f"users/{user}")["attributes"], sort_keys=True) == json.dumps(attributes)
    options = {"column": "body", "index_type": "FTS", "language": "english", "max_token_length": None, "stem": False}
    admin.post("triggers", name=table, job={"kind": "index", "table": table, "options": options})
    assert OpenForm(console, f"/jobs/triggers/{table}").send().is_redirect
    assert admin.get(f"triggers/{table}")["job"]["options"] == options
    admin.delete(f"triggers/{table}")


def test_attributes_booleans_options_and_table_names_have_fields(server, admin, visit):
    page, name = visit(server), fresh_name("user")
    table = server.put(clips([b"a"]).append_column("done", [[False]]))
    page.goto("/people/new-user")
    page.get_by_label("Name").fill(name)
    for row, (key, kind, value) in enumerate([("zip", "text", "01"), ("level", "number", "x"), ("gone", "text", "y")]):
        page.get_by_label("Attribute", exact=True).nth(row).fill(key)
        page.get_by_label("Type of the value").nth(row).select_option(kind)
        page.get_by_label("Value", exact=True).nth(row).fill(value)
    page.get_by_role("button", name="Remove").nth(2).click()
    follow(page.get_by_role("button", name="Create"))
    expect(page.get_by_role("alert")).to_contain_text("level must be a number")
    page.get_by_label("Value", exact=True).nth(1).fill("3")
    follow(page.get_by_role("button", name="Create"))
    follow(page.get_by_role("link", name="Give access"))
    assert admin.get(f"users/{name}")["attributes"] == {"zip": "01", "level": 3}
    admin.rows(table)
    page.get_by_label("Search the catalog").fill(table)
    expect(page.locator("#known-tables option")).to_have_text([f"lance.public.{table}"])
    page.get_by_label("Search the catalog").fill(f"lance.public.{table}")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Resources")).to_have_value(f"lance.public.{table}")

    page.goto(f"/jobs/new-trigger?table={table}")
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Rows per fragment").fill("9")
    page.get_by_label("Job").select_option("vacuum")
    expect(page.get_by_label("Rows per fragment")).to_be_hidden()
    page.get_by_label("Keep at least the newest").fill("0")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_label("Keep at least the newest")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Keep at least the newest").fill("5")
    page.get_by_role("button", name="Save").click()
    *_, header, url = shlex.split(page.locator("#command").text_content())
    assert admin.get(f"triggers/{name}")["job"]["options"] == {"retain_last": 5}
    assert server.nobody.http.post(url, headers=[header.split(": ")]).status_code == 202
    admin.delete(f"triggers/{name}")

    page.goto(f"/tables/{table}/rows/0/edit")
    page.get_by_label("done").select_option("true")
    page.get_by_role("button", name="Save").click()
    page.get_by_text("Changed 1 row").wait_for()
    page.goto(f"/tables/{table}/upload")
    page.locator("[type=file]").set_input_files({"name": "f", "mimeType": "text/plain", "buffer": b"b"})
    page.get_by_label("id", exact=True).fill("1")
    page.get_by_label("done").select_option("true")
    page.get_by_role("button", name="Upload").click()
    page.get_by_text("Stored in version").wait_for()
    assert [row["done"] for row in admin.rows(table)] == [True, True]
    assert page.problems == []


def test_no_change_is_offered_in_a_read_only_catalog_or_on_a_protected_main(server, admin, console, root):
    def offered(*pages):
        text = "".join(console.get(page).text for page in pages)
        return set(re.findall("new-row|new-table|schema/add|new-tag|indexes/build|/drop|/rename|new-namespace", text))

    lance.write_dataset(customers(), root / "t.lance")
    catalog, table = fresh_name("archive"), server.put(customers())
    admin.post("catalogs", name=catalog, root=str(root), read_only=True)
    tabs = (f"/tables/{catalog}.public.t{tab}" for tab in ("", "/schema", "/indexes", "/versions"))
    assert offered(f"/catalog?in={catalog}.public", *tabs) == set()
    assert "Read-only" in console.get(f"/tables/{catalog}.public.t").text
    admin.delete(f"catalogs/{catalog}")

    admin.post(f"tables/{table}/branches", name="wip")
    admin.patch(f"tables/{table}/protection", protected=True)
    assert ["new-row" in offered(f"/tables/{table}{at}") for at in ("", "?branch=wip")] == [False, True]


def test_a_failure_leaves_the_overview_once_mended_and_is_retried_once(server, admin):
    table = server.put(pa.table({"v": pa.array([[1.0] * 8], pa.list_(pa.float32(), 8))}))
    owner = server.person(grant(table, "*"), password=PASSWORD)
    console, job = session(server, owner.name).http, {"kind": "index", "table": table}

    def ended(job):
        return wait_until(lambda: owner.get(f"jobs/{job['id']}")["finished_at"]) and job["id"]

    trigger = owner.post("triggers", name=table, job=job | {"options": {"column": "v", "type": "ivf_pq"}})
    first = ended(
        server.nobody.http.post(trigger["url"], headers={"authorization": f"Bearer {trigger['secret']}"}).json()
    )
    overview = console.get("/overview").text
    assert [text in overview for text in (first, "Failing trigger", "Build an index on v")] == [True] * 3
    assert table not in session(server, server.person(password=PASSWORD).name).http.get("/overview").text
    second = ended(owner.post(f"jobs/{first}/retry", 202))
    assert [f"{each}/retry" in console.get("/jobs").text for each in (first, second)] == [False, True]
    ended(owner.post("jobs", 202, **job, options={"column": "v", "type": "ivf_flat"}))
    overview = console.get("/overview").text
    assert [text for text in (first, second, "Failing") if text in overview] == []
    owner.delete(f"triggers/{table}")


def test_each_parameter_of_a_statement_has_a_field(server, visit):
    page, sql = visit(server), "SELECT $n AS n, ${word} AS word, '$not' AS quoted"
    page.goto(f"/sql?{urlencode({'sql': sql, 'parameters': json.dumps({'n': 2**53 + 1})})}")
    expect(page.locator("#values label")).to_have_text(["$n", "$word"])
    page.get_by_label("$word").fill('say "hi"')
    page.keyboard.press("Enter")
    expect(page.locator("#outcome td")).to_have_text([str(2**53 + 1), 'say "hi"', "$not"])
    page.reload()
    expect(page.get_by_label("$word")).to_have_value('say "hi"')
    assert page.problems == []


def test_a_crash_is_a_page_for_a_browser_and_json_for_a_program(rf):
    replies = [handler500(rf.get("/", headers={"accept": kind})) for kind in ("text/html,*/*", "*/*")]
    assert [each["content-type"].partition(";")[0] for each in replies] == ["text/html", "application/json"]
    assert all(each.status_code == 500 and b"The server failed" in each.content for each in replies)


def test_a_view_that_cannot_work_is_not_saved(server, console):
    name, table = fresh_name(), server.put(pa.table({"id": [1]}))
    reply = OpenForm(console, "/new-view").send(name=name, query=f"SELECT * FROM {table} WHERE id = 'x'")
    assert ("not a whole number" in reply.text, console.get(f"/views/{name}").status_code) == (True, 404)


def test_the_box_for_a_checkpoint_starts_empty(console):
    assert OpenForm(console, "/audit/verify", marker='name="checkpoint"').values["checkpoint"] == [""]
