"""A form acts on what it showed, and the API takes the same guard."""

import re

import pyarrow as pa
import pytest

from lancegate.core import version_ranges
from tests.support.console import OpenForm, session
from tests.support.data import customers
from tests.support.server import fresh_name, grant, wait_until
from tests.support.upkeep import versions_of


@pytest.fixture(scope="module")
def console(server):
    return session(server).http


def keyed(admin):
    name = fresh_name()
    columns = [{"name": "id", "type": "int64"}, *({"name": each, "type": "string"} for each in ("a", "b"))]
    admin.post("tables", name=name, columns=columns, primary_key=["id"])
    admin.post(f"tables/{name}/rows", rows=[{"id": 1, "a": "old", "b": "old"}])
    return name


def finished(admin, job_id):
    return wait_until(lambda: (job := admin.get(f"jobs/{job_id}"))["finished_at"] and job)


def test_a_drop_takes_only_what_its_page_showed(admin, console):
    space = fresh_name("space")
    admin.post("namespaces", name=f"lance.{space}")
    form = OpenForm(console, f"/catalog/drop-namespace?in=lance.{space}")
    table = {"name": f"lance.{space}.t", "columns": [{"name": "id", "type": "int64"}]}
    admin.post("tables", **table)
    form = form.asked_again(name=space)
    assert table["name"] in form.text

    drop = OpenForm(console, f"/tables/{table['name']}/drop")
    admin.delete(f"tables/{table['name']}")
    admin.post("tables", **table)
    drop.asked_again(name="t")
    form = form.asked_again()
    admin.get(f"tables/{table['name']}")
    assert form.send().is_redirect
    admin.get(f"namespaces/lance.{space}", 404)


def test_a_restore_a_vacuum_and_deleted_references_ask_again_after_a_write(server, admin, console):
    name = server.put(customers(2))
    at = f"/tables/{name}"

    def append():
        server.put(customers(1, 50), name, mode="append")

    append()
    restore = OpenForm(console, f"{at}/versions/restore?version=1")
    append()
    restore = restore.asked_again()
    assert ("2 removed" in restore.text, server.dataset(name).version) == (True, 3)
    assert [restore.send().status_code for _ in range(2)] == [302, 302]
    assert server.dataset(name).version == 4

    admin.post(f"tables/{name}/tags", name="live", version=1)
    admin.post(f"tables/{name}/branches", name="wip")
    forms = [OpenForm(console, f"{at}/versions/delete-{rest}") for rest in ("tag?name=live", "branch?name=wip")]
    admin.patch(f"tables/{name}/tags/live", version=4)
    admin.call("DELETE", f"tables/{name}/rows", 200, branch="wip", filter="id = 0")
    for form in forms:
        assert form.asked_again().send().is_redirect

    keep = {"vacuum-older_than_days": 0, "vacuum-retain_last": 1, "vacuum-grace_minutes": 0, "kind": "vacuum"}
    token = {"csrfmiddlewaretoken": console.cookies["lancegate_csrf"]}
    vacuum = OpenForm(console, f"{at}/maintenance", console.post(f"{at}/maintenance", data=keep | token))
    append()
    vacuum = vacuum.asked_again(confirmed="")
    assert "4 versions" in vacuum.text
    job = re.search("job=([^&]+)", vacuum.send(only_listed="1-3").headers["location"])[1]
    assert finished(admin, job)["result"]["versions"] == "1-3"
    assert versions_of(server.dataset(name)) == [4, 5]


def test_ranges_name_exactly_their_versions():
    for bits in range(256):
        versions = [number for number in range(8) if bits >> number & 1]
        assert re.fullmatch(version_ranges.PATTERN, text := version_ranges.spell(versions))
        assert version_ranges.among(range(10), text) == versions
    assert version_ranges.among([1, 2, 5, 9], "9,1-2,2-5,7-3") == [1, 2, 5, 9]


def test_a_row_from_an_old_version_is_shown_as_it_now_is_and_keeps_what_was_typed(admin, console):
    name = keyed(admin)
    admin.post(f"tables/{name}/tags", name="then")
    admin.patch(f"tables/{name}/rows", filter="true", values={"a": "newer"})
    edit, delete = (OpenForm(console, f"/tables/{name}/rows/0/{verb}?tag=then") for verb in ("edit", "delete"))
    edit = edit.asked_again(c2="mine")
    assert "a is now “newer”" in edit.text
    assert "newer" in delete.asked_again().text
    assert edit.send().is_redirect
    assert admin.rows(name) == [{"id": 1, "a": "newer", "b": "mine"}]

    add, drop = (OpenForm(console, f"/tables/{name}/{rest}") for rest in ("new-row", "schema/drop?column=b"))
    admin.delete(f"tables/{name}/columns/a")
    drop.asked_again()
    add = add.asked_again(c0="2", c1="for a", c2="for b")
    assert "for a" in add.text
    assert add.send().is_redirect
    assert admin.rows(name, filter="id = 2") == [{"id": 2, "b": "for b"}]


def test_an_older_form_undoes_nothing_that_was_changed_meanwhile(server, admin, console):
    ada, bob, cyd = (server.person().name for _ in range(3))
    admin.post("groups", name=(group := fresh_name("group")), users=[ada, bob])
    members, user = OpenForm(console, f"/people/groups/{group}"), OpenForm(console, f"/people/users/{ada}")
    admin.patch(f"groups/{group}", users=[ada])
    admin.patch(f"users/{ada}", is_active=False, attributes={"level": 3})
    assert members.asked_again(users=[ada, bob, cyd]).send().is_redirect
    user = user.asked_again(**{"attributes-name": "tenant", "attributes-value": "north"})
    assert "Enabled is now off" in user.text
    assert user.send().is_redirect
    saved = admin.get(f"users/{ada}")
    assert (saved["is_active"], saved["attributes"]) == (False, {"tenant": "north", "level": 3})
    assert set(admin.get(f"groups/{group}")["users"]) == {ada, cyd}


def test_each_edited_thing_is_guarded_in_its_form_and_in_the_api(server, admin, console):
    table, name, user = keyed(admin), fresh_name("thing"), server.person().name
    job, off = {"kind": "optimize", "table": table}, {"enabled": False}
    admin.post("groups", name=name)
    admin.post("policies", name=name, statements=[grant(table)])
    admin.post("schedules", name=name, job=job, cron="0 0 1 1 *")
    admin.post("triggers", name=name, job=job)
    hook = {"url": server.url.replace("127.0.0.1", "localhost"), "events": ["job.failed"]}
    admin.post("webhooks", name=name, **hook, **off)  # it stays off, so nothing is ever sent
    admin.post("retrievers", name=name, kind="text", sql=f"SELECT * FROM {table}")
    admin.post("catalogs", name=name)
    for route, page, change in [
        (f"users/{user}", f"/people/users/{user}", {"is_active": False}),
        (f"groups/{name}", f"/people/groups/{name}", {"users": [user]}),
        (f"policies/{name}", f"/people/policies/{name}", {"users": [user]}),
        (f"schedules/{name}", f"/jobs/schedules/{name}", off),
        (f"triggers/{name}", f"/jobs/triggers/{name}", off),
        (f"webhooks/{name}", f"/jobs/webhooks/{name}", {"events": ["tag.moved"]}),
        (f"retrievers/{name}", f"/sql/retrievers/{name}/edit", {"description": "new"}),
        (f"tables/{table}/autopilot", f"/tables/{table}/autopilot", {"retain_last": 9}),
        (f"tables/{table}/protection", f"/tables/{table}/versions/protection", {"min_rows": 1}),
        (f"catalogs/{name}/autopilot", f"/catalog/{name}/autopilot", {"retain_last": 9}),
        (f"catalogs/{name}", f"/catalog/{name}/settings", {"stable_row_ids": True}),
    ]:
        url, form = f"/api/v1/{route}", OpenForm(console, page)
        seen = {"if-match": admin.http.get(url).headers["etag"]}
        assert [admin.http.patch(url, json=change, headers=seen).status_code for _ in range(2)] == [200, 412], route
        if route.count("/") == 1:
            assert admin.http.delete(url, headers=seen).status_code == 412, route
        assert form.asked_again().send().is_redirect, route
        assert admin.get(route).items() >= change.items() or "protection" in route, route
    for kind in ("schedules", "triggers", "webhooks", "catalogs", "policies", "retrievers"):
        admin.delete(f"{kind}/{name}")


def test_the_api_binds_a_change_to_a_version_or_a_namespace_and_passes_over_no_condition(server, admin):
    name, space = keyed(admin), f"lance.{fresh_name()}"
    admin.post("namespaces", name=space)
    table, contents = (
        admin.http.get(f"/api/v1/{each}").headers["etag"] for each in (f"tables/{name}", f"namespaces/{space}")
    )

    def status(method, route, tag, person=admin, **body):
        return person.http.request(method, f"/api/v1/{route}", json=body, headers={"if-match": tag}).status_code

    assert [status("POST", f"tables/{name}/rows", table, rows=[{"id": n}]) for n in (2, 3)] == [201, 412]
    assert status("POST", f"tables/{name}/restore", table, version=1) == 412
    assert status("DELETE", f"tables/{name}/rows?filter=true", table) == 412
    assert [status("DELETE", f"tables/{name}", tag) for tag in (table, contents, "nonsense")] == [412] * 3
    assert status("DELETE", f"tables/{name}", table, server.person()) == 403
    assert status("POST", "groups", table, name=name) == 412
    assert len(admin.rows(name)) == 2
    admin.post("namespaces", name=f"{space}.inner")
    assert status("DELETE", f"namespaces/{space}?cascade=true", contents) == 412
    server.person().get(f"namespaces/{space}", 403)

    statement = {"sql": f"DELETE FROM {name}", "session": name}
    assert "now go to main" in admin.post("sql", 412, **statement, expected_branch="wip")["error"]
    admin.post("sql", 200, **statement, expected_branch="main")


def test_an_index_is_suggested_and_replaces_another_only_when_confirmed(server, admin, console):
    name = server.put(pa.table({"text": ["a red lantern", "a blue door"], "code": ["a1", "b2"]}))
    build = f"/tables/{name}/indexes/build"
    suggested = [OpenForm(console, f"{build}?column={each}&type=btree&suggested=btree") for each in ("text", "code")]
    assert [form.values["type"] for form in suggested] == [["inverted"], ["btree"]]

    server.dataset(name).create_scalar_index("text", "INVERTED")
    form = suggested[0].asked_again(type="btree")
    assert admin.get("jobs", table=name)["results"] == []
    job = admin.post("jobs", 202, kind="index", table=name, options={"column": "text", "exist_ok": True})
    assert job["options"]["type"] == "inverted"
    tag = re.search('name="replaces" value="([^"]+)', form.text)[1]
    assert form.send(replaces=tag).is_redirect
    wait_until(lambda: admin.get(f"tables/{name}/indexes/text_idx")["type"] == "btree")
    admin.post("jobs", 412, kind="index", table=name, options={"column": "text", "replaces": tag})


def test_a_view_whose_new_name_is_refused_keeps_its_query(server, admin):
    name, taken, browser = fresh_name(), server.put(pa.table({"id": [1]})), session(server).http
    assert OpenForm(browser, "/new-view").send(name=name, query="SELECT 1 AS first_query").is_redirect
    for refused in ("bad name/", taken, "lance.nowhere.v"):
        reply = OpenForm(browser, f"/views/{name}/edit").send(name=refused, query="SELECT 2 AS second_query")
        assert (reply.status_code, "second_query" in reply.text) == (200, True)
        assert "first_query" in browser.get(f"/views/{name}").text
    assert OpenForm(browser, f"/views/{name}/edit").send(name=f"{name}_2", query="SELECT 2 AS second_query").is_redirect
    assert "second_query" in browser.get(f"/views/{name}_2").text
