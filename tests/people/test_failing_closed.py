"""Rules that hold while names, accounts and tags change, and mistakes that are refused."""

import lance
import pyarrow as pa
import pytest

from tests.support import sql
from tests.support.clients import post
from tests.support.console import session
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import PASSWORD, fresh_name, grant

MASKED = {"masks": {"email": "redact"}}


def deny(resource, actions="data:SelectTable"):
    return grant(resource, actions) | {"effect": "deny"}


@pytest.fixture
def space(server, admin):
    """A namespace with the table ``staff``."""
    name = fresh_name("n")
    lance.write_dataset(customers(), server.root / name / "staff.lance")
    admin.get(f"tables/lance.{name}.staff")
    return f"lance.{name}"


def test_a_renamed_namespace_takes_its_patterns_along(server, admin, space):
    masked = server.person(grant(f"{space}.st*", **MASKED))
    denied = server.person(grant("lance.*"), deny(f"{space}.*"))
    admin.patch(f"namespaces/{space}", name=f"{space}_2")
    assert masked.rows(f"{space}_2.staff")[0]["email"] == "***"
    denied.get(f"tables/{space}_2.staff/rows", 403)
    assert admin.get(f"policies/{denied.name}")["statements"][1]["resources"] == [f"{space}_2.*"]


def test_a_rename_that_would_leave_a_pattern_behind_is_refused(server, admin, space):
    person, elsewhere = server.person(deny(f"{space}*")), f"lance.public.{fresh_name()}"
    assert person.name in admin.patch(f"namespaces/{space}", 409, name=f"lance.{fresh_name()}")["error"]
    assert person.name in sql.refusal(admin, f"ALTER TABLE {space}.staff RENAME TO {elsewhere}", 409)
    sql.status(admin, f"ALTER TABLE {space}.staff RENAME TO {space}.crew")


def test_a_rename_under_a_wider_allow_is_refused(server, admin, space):
    person = server.person(grant(f"{space}.*", **NORTH_ONLY), grant(f"{space}.open*"))
    assert "statement 2" in sql.refusal(admin, f"ALTER TABLE {space}.staff RENAME TO {space}.open_staff", 409)
    assert len(person.rows(f"{space}.staff")) == 10


def test_a_table_that_is_registered_again_under_another_name_keeps_its_rules(server, admin):
    table, other = server.put(customers()), fresh_name()
    person = server.person(grant("lance.*"), deny(table))
    location = post(admin, table, "deregister").json()["location"]
    assert post(admin, other, "register", location=location).is_success
    person.get(f"tables/{other}/rows", 403)


def test_a_table_keeps_its_name_id_and_rules_through_a_detach(server, admin, root):
    catalog = fresh_name("c")
    options = {"name": catalog, "impl": "dir", "root": str(root), **getattr(getattr(root, "store", 0), "settings", {})}
    lance.write_dataset(customers(), root / "public" / "staff.lance")
    admin.post("catalogs", **options)
    denied = server.person(grant(f"{catalog}.*"), deny(f"{catalog}.public.staff"))
    masked = server.person(grant(f"{catalog}.*", **MASKED))
    sql.status(admin, f"ALTER TABLE {catalog}.public.staff RENAME COLUMN email TO contact")
    sql.status(admin, f"ALTER TABLE {catalog}.public.staff RENAME TO {catalog}.public.crew")
    (before,) = admin.list_all("tables", catalog=catalog)
    admin.delete(f"catalogs/{catalog}")
    admin.post("catalogs", **options)
    assert admin.list_all("tables", catalog=catalog) == [before]
    denied.get(f"tables/{before['name']}/rows", 403)
    assert masked.rows(before["name"])[0]["contact"] == "***"
    admin.delete(f"catalogs/{catalog}")


def test_a_statement_that_can_never_apply_is_refused_with_the_likely_name(server, admin, space):
    table, short = server.put(customers()), space.removeprefix("lance.")
    admin.get(f"tables/{table}")
    mistakes = [
        (grant(f"{space}.*", masks={"emial": "null"}), "Did you mean email?"),
        (deny("x") | {"resources": [table]}, f"Did you mean lance.public.{table}?"),
        (deny(space, "*"), f"Did you mean {space}.*?"),
        (deny(f"{short}.*"), f"Did you mean {space}.*?"),
        (deny(f"{space}.Staff"), f"Did you mean {space}.staff?"),
        (grant(table, "audit:Read"), "only with the resource *"),
    ]
    for statement, hint in mistakes:
        assert hint in admin.post("policies", 400, name=fresh_name(), statements=[statement])["error"]
    server.person(grant(space, "namespace:Drop"), deny(space, "*") | {"resources": [space, f"{space}.*"]})


def test_a_stored_rule_that_fits_nothing_is_a_finding_for_those_who_manage_rules(server, admin, space):
    person = server.person(deny(f"{space}.stafff"), grant(f"{space}.*", "table:Maintain"))
    (finding,) = [each for each in admin.list_all("findings") if each["policy"] == person.name]
    assert f"Did you mean {space}.staff?" in finding["message"]
    assert not any(each["policy"] for each in person.list_all("findings"))
    person.post(f"tables/{space}.staff/confirm-columns", 403)
    admin.post(f"tables/{space}.staff/confirm-columns", 204)
    admin.delete(f"policies/{person.name}")


def test_disabling_ends_sessions_and_pauses_keys_unless_they_are_revoked(server, admin):
    person = server.person(password=PASSWORD)
    browser = session(server, person.name)
    admin.patch(f"users/{person.name}", is_active=False)
    person.get("me", 401)
    admin.patch(f"users/{person.name}", is_active=True)
    browser.get("me", 401)
    person.get("me")
    session(server, person.name).get("me")
    admin.patch(f"users/{person.name}", password=f"new {PASSWORD}", revoke_keys=True)
    person.get("me", 401)


def test_no_way_of_placing_a_tag_skips_the_saved_checks(server, admin):
    table = server.put(customers())
    admin.post(f"tables/{table}/tags", name="live")
    admin.patch(f"tables/{table}/protection", checks=["id >= 0"])
    sql.status(admin, f"INSERT INTO {table} (id) VALUES (-1)")
    assert "id >= 0" in admin.patch(f"tables/{table}/tags/live", 409, version=2)["error"]
    assert post(admin, table, "tags/update", tag="live", version=2).status_code == 409
    sql.refusal(admin, f"CREATE TAG 'next' ON {table}", 409)
    filtered = server.person(grant(table, "data:SelectTable table:Publish", **NORTH_ONLY))
    filtered.patch(f"tables/{table}/tags/live", 403, version=2)
    admin.post(f"tables/{table}/tags", name="first", version=1)
    assert {name: tag["version"] for name, tag in server.dataset(table).tags.list().items()} == {"live": 1, "first": 1}


def test_a_name_that_is_a_tag_and_a_branch_must_be_spelled_out(server, admin):
    table = server.put(customers(1))
    server.dataset(table).tags.create("x", 1)
    server.dataset(table).create_branch("x").insert(customers(1))
    count = f"SELECT count(*) FROM {table} VERSION AS OF "
    assert "'branch:x'" in sql.refusal(admin, count + "'x'")
    assert [sql.values(admin, f"{count}'{kind}:x'") for kind in ("tag", "branch")] == [[1], [2]]


@pytest.mark.parametrize(
    "text",
    [
        "No space left on device (os error 28)",
        "LanceError(IO): Generic S3 error: timed out",
        "Column hidden does not exist",
        "Commit conflict",
        "Resources exhausted",
    ],
)
def test_a_cell_never_decides_what_kind_of_error_it_is(server, admin, text):
    table = server.put(pa.table({"id": [1], "note": [text]}))
    for statement in (f"SELECT * FROM {table}", f"DELETE FROM {table}", f"UPDATE {table} SET id = 2"):
        reply = sql.send(admin, f"{statement} WHERE CAST(note AS INT) > 0")
        assert (reply.status_code, reply.json()["code"]) == (400, 13), reply.text
    reader = server.person(grant(table, row_filter="CAST(note AS INT) > 0"))
    assert post(reader, table, "count_rows").json()["error"].startswith("An expression failed on some row")
