from datetime import UTC, datetime, timedelta

import pytest

from tests.support.data import customers
from tests.support.server import Person, fresh_name, grant, wait_until

MANAGER = {"effect": "allow", "actions": ["iam:Manage"], "resources": ["*"]}


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def test_a_group_policy_follows_membership_from_the_next_request(server, admin):
    table, member, group = server.put(customers()), server.person(), fresh_name("group")
    admin.post("groups", name=group, users=[member.name])
    admin.post("policies", name=group, groups=[group], statements=[grant(table)])
    member.get(f"tables/{table}")
    admin.patch(f"groups/{group}", users=[])
    member.get(f"tables/{table}", 403)


def test_a_key_is_stored_as_a_digest_and_its_use_is_noted(server, admin):
    user = server.person()
    assert admin.get(f"users/{user.name}/keys")["results"][0]["last_used_at"] is None
    assert user.get("me")["name"] == user.name
    (listed,) = admin.get(f"users/{user.name}/keys")["results"]
    assert listed["last_used_at"]
    assert "secret" not in listed
    assert user.key not in str(server.execute("SELECT * FROM iam_apikey"))
    assert not any(user.key.encode() in file.read_bytes() for file in server.home.glob("lancegate.sqlite3*"))


def test_a_key_ends_when_it_expires(server, admin):
    user = server.person()
    brief = Person(server, user.name, user.post(f"users/{user.name}/keys", expires_at=in_seconds(3))["secret"])
    wait_until(lambda: brief.http.get("/api/v1/me").status_code == 401)
    assert "expired" in brief.get("me", 401)["error"]


def test_a_key_cannot_make_one_that_outlives_it(server):
    user = server.person()
    keys = f"users/{user.name}/keys"
    first = user.post(keys, expires_at=in_seconds(600))
    holder = Person(server, user.name, first["secret"])
    assert holder.post(keys)["expires_at"] == first["expires_at"]
    holder.post(keys, 403, expires_at=in_seconds(6000))


def test_a_disabled_or_deleted_user_is_refused_at_once(server, admin):
    user = server.person()
    user.get("me")
    admin.patch(f"users/{user.name}", is_active=False)
    user.get("me", 401)
    admin.patch(f"users/{user.name}", is_active=True)
    user.get("me")
    admin.delete(f"users/{user.name}")
    user.get("me", 401)


def test_nobody_changes_their_own_groups_attributes_or_role(server):
    manager = server.person(MANAGER, tenant="north")
    for change in ({"attributes": {"tenant": "south"}}, {"groups": ["any"]}, {"is_admin": True}):
        manager.patch(f"users/{manager.name}", 403, **change)
    manager.post("groups", 403, name=fresh_name(), users=[manager.name])
    assert manager.get("me")["attributes"] == {"tenant": "north"}


def test_the_last_admin_stays(admin):
    assert "last admin" in admin.delete("users/admin", 409)["error"]
    admin.patch("users/admin", 409, is_active=False)


@pytest.mark.parametrize("route", ["users", "users/admin", "users/admin/keys", "groups", "policies", "audit"])
def test_administration_is_closed_to_others(server, stranger, route):
    stranger.get(route, 403)
    server.nobody.get(route, 401)


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ({"row_filter": "tenent = 'north'"}, "tenent"),
        ({"row_filter": "tenent = ${user.tenant}"}, "tenent"),
        ({"row_filter": "id < 3 garbage"}, "garbage"),
        ({"row_filter": "id + 1"}, "boolean"),
        ({"masks": {"emial": "redact"}}, "emial"),
    ],
)
def test_a_policy_that_does_not_fit_its_table_is_not_saved(server, admin, rules, named):
    name, statements = fresh_name(), [grant(server.put(customers()), **rules)]
    assert named in admin.post("policies", 400, name=name, statements=statements)["error"]
    admin.get(f"policies/{name}", 404)


def test_a_wildcard_policy_is_checked_for_syntax(admin):
    admin.post("policies", 400, name=fresh_name(), statements=[grant("lance.none.*", row_filter="id < 3 garbage")])


def test_a_policy_for_an_unknown_user_is_not_half_saved(admin):
    name = fresh_name()
    assert "ghost" in admin.post("policies", 400, name=name, users=["ghost"], statements=[grant("t")])["error"]
    admin.get(f"policies/{name}", 404)


def test_an_admin_can_ask_why(server, admin):
    user = server.person(grant("lance.sales.*", row_filter="tenant = ${user.tenant}"), tenant="north")
    answer = admin.get("decision", user=user.name, action="data:SelectTable", resource="lance.sales.orders")
    assert (answer["allowed"], answer["row_filters"]) == (True, [["tenant = 'north'"]])
    assert user.name in answer["reason"]
