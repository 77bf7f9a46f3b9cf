import pytest

from tests.support.console import session, submit, try_password
from tests.support.data import NORTH_ONLY, clips
from tests.support.server import PASSWORD, fresh_name, grant
from tests.support.sql import put_documents

MANAGER = {"effect": "allow", "actions": ["iam:Manage"], "resources": ["*"]}


@pytest.fixture(scope="module")
def table(server):
    return server.put(clips([b"north", b"south", b"north too"]))


@pytest.fixture(scope="module")
def analyst(server, table):
    return server.person(grant(table, "data:*", **NORTH_ONLY, masks={"tenant": "redact"}), tenant="north")


def test_viewing_as_a_user_shows_their_share_changes_nothing_and_is_audited_under_both_names(
    server, admin, analyst, table
):
    viewer = session(server)
    submit(viewer.http, f"/people/users/{analyst.name}/view-as")
    assert "Filtered view" in viewer.http.get(f"/tables/{table}").text
    assert [viewer.blob(table, key).status_code for key in (0, 1)] == [200, 404]
    assert viewer.http.get("/people").status_code == 403
    assert submit(viewer.http, f"/people/users/{analyst.name}/new-key").status_code == 403
    assert {record["viewed_by"] for record in admin.list_all("audit", user=analyst.name)} == {"admin"}
    submit(viewer.http, "/view-as/end")
    assert viewer.blob(table, 1).content == b"south"


def test_viewing_ends_with_the_right_to_it(server, admin, analyst, table):
    manager = server.person(MANAGER, password=PASSWORD)
    viewer = session(server, manager.name)
    submit(viewer.http, f"/people/users/{analyst.name}/view-as")
    assert viewer.blob(table, 0).status_code == 200
    admin.delete(f"policies/{manager.name}")
    assert viewer.blob(table, 0).status_code == viewer.http.get(f"/tables/{table}").status_code == 403


def test_the_api_views_as_a_user_only_for_managers(admin, analyst, stranger, table):
    header = {"x-lancegate-view-as": analyst.name}
    assert admin.http.get(f"/api/v1/tables/{table}/count", headers=header).json()["count"] == 2
    assert admin.http.post(f"/api/v1/users/{analyst.name}/keys", headers=header).status_code == 403
    assert stranger.http.get(f"/api/v1/tables/{table}/count", headers=header).status_code == 403


def test_a_table_tells_managers_who_can_do_what_and_why(admin, analyst, stranger, table):
    holders = {holder["user"]: holder for holder in admin.list_all(f"tables/{table}/access")}
    assert stranger.name not in holders
    assert holders[analyst.name]["reading"]["row_filters"] == [["tenant = 'north'"]]
    assert holders[analyst.name]["statements"] == [f"statement 1 of the policy '{analyst.name}'"]
    for other in (analyst, stranger):
        other.get(f"tables/{table}/access", 403)


def test_a_preview_counts_rows_for_each_user_and_only_those_its_asker_can_see(server, admin, analyst, stranger, table):
    policy = {
        "statements": [grant(table, row_filter="tenant = ${user.tenant}")],
        "users": [analyst.name, stranger.name],
    }
    counts = {
        each["user"]: (each["admitted"], each["total"])
        for each in admin.post("policy-previews", 200, **policy)["results"]
    }
    assert counts == {analyst.name: (2, 3), stranger.name: (0, 3)}
    assert server.person(MANAGER).post("policy-previews", 200, **policy)["results"] == []
    analyst.post("policy-previews", 403, **policy)


def test_users_change_their_own_password_with_the_current_one(server):
    user, new = server.person(password=PASSWORD), fresh_name("another password")
    user.post("me/password", 400, current_password="a guess", new_password=new)
    user.post("me/password", 204, current_password=PASSWORD, new_password=new)
    assert try_password(server, user.name, new).status_code == 302


def test_the_search_box_leads_only_to_what_may_be_used(server, table):
    assert session(server).http.get("/jump", params={"q": table}).headers["location"] == f"/tables/lance.public.{table}"
    outsider = session(server, server.person(password=PASSWORD).name).http
    for text in (table, "policies"):
        assert "No table or page matches" in outsider.get("/jump", params={"q": text}).text


def test_viewing_as_a_user_runs_their_queries_and_searches_but_no_change(server, admin):
    name = put_documents(server)
    user = server.person(grant(name, "*", **NORTH_ONLY))

    def post(route, **body):
        return admin.http.post(f"/api/v1/{route}", json=body, headers={"x-lancegate-view-as": user.name})

    assert post("sql", sql=f"SELECT count(*) AS n FROM {name}").json()["results"] == [{"n": 6}]
    assert {row["id"] for row in post(f"tables/{name}/search", text="lantern").json()["results"]} == {0, 6}
    for change in (f"DELETE FROM {name}", f"OPTIMIZE {name}", "SET lance.wap.branch = 'b'"):
        assert post("sql", sql=change, session="s").status_code == 403

    viewer = session(server)
    submit(viewer.http, f"/people/users/{user.name}/view-as")
    page = submit(viewer.http, "/sql/run", sql=f"SELECT email FROM {name}").text
    assert ("secret0@" in page, "secret1@" in page) == (True, False)
    assert "read-only" in submit(viewer.http, "/sql/run", sql=f"DELETE FROM {name}").text
    assert submit(viewer.http, f"/tables/{name}/search", vector="[0, 1]").status_code == 200
    assert server.dataset(name).count_rows() == 12
