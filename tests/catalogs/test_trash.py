"""Dropping and undropping, as users do it."""

import lance
import lancedb
import pytest

from tests.support import sql
from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.jobs import run_job
from tests.support.lsm import enabled_table, keyed, notes, post_upsert
from tests.support.server import fresh_name, grant
from tests.support.upkeep import append, files_in
from tests.support.writes import send


def in_trash(person, table):
    return [each for each in person.list_all("trash") if each["name"].endswith(f".{table}")]


def drop(person, table):
    """Gives its route in the trash."""
    table_id = person.get(f"tables/{table}")["id"]
    person.delete(f"tables/{table}")
    return f"trash/{table_id}"


def count(person, table, **query):
    return person.get(f"tables/{table}/count", **query)["count"]


def deny(resource):
    return grant(resource, "*") | {"effect": "deny"}


@pytest.fixture
def space(admin):
    return admin.post("namespaces", name=f"lance.{fresh_name('n')}", properties={"owner": "ada"})["name"]


@pytest.mark.sample
def test_a_table_comes_back_with_its_id_history_and_rules(server, admin):
    table = server.put(clips([b"one", noise(200_000)]))
    server.dataset(table).tags.create("first", 1)
    server.dataset(table).create_branch("dev").delete("id = 1")
    server.dataset(table).delete("id = 0")
    reader, before = server.person(grant(table, **NORTH_ONLY)), admin.get(f"tables/{table}")
    size = sum(files_in(server.location(table)).values())

    admin.connect().drop_table(table)
    assert (admin.blob(table, 1).status_code, server.location(table).exists()) == (404, False)
    (shown,) = sql.rows(admin, f"SHOW DROPPED TABLES LIKE '{table}'")
    assert (shown["id"], shown["dropped_by"], shown["size"]) == (before["id"], "admin", size)
    assert (shown["expires_at"] - shown["dropped_at"]).days == 7
    assert admin.get("trash")["size"] >= size

    sql.status(admin, f"UNDROP TABLE {table}")
    assert admin.get(f"tables/{table}") == before
    assert (admin.blob(table, 1).content, admin.blob(table, 0, tag="first").content) == (noise(200_000), b"one")
    assert [row["id"] for row in admin.rows(table, branch="dev")] == [0]
    assert (count(reader, table), server.dataset(table).count_rows(), in_trash(admin, table)) == (0, 1, [])
    assert not list(server.root.rglob(f"{before['id']}*"))


@pytest.mark.local
def test_other_programs_no_longer_see_it_and_may_use_its_name(admin, tmp_path):
    catalog, direct = fresh_name("c"), lancedb.connect(tmp_path)
    direct.create_table("t", customers())
    admin.post("catalogs", name=catalog, root=str(tmp_path))
    admin.delete(f"tables/{catalog}.public.t")
    assert direct.list_tables().tables == []
    direct.create_table("t", customers(1))
    assert "another name" in sql.refusal(admin, f"UNDROP TABLE {catalog}.public.t", 409)
    sql.status(admin, f"UNDROP TABLE {catalog}.public.t AS old")
    assert [direct.open_table(name).count_rows() for name in ("t", "old")] == [1, 20]


def test_a_name_means_the_last_table_that_had_it_and_an_id_any(server, admin):
    table, routes = fresh_name(), []
    for rows in (1, 2, 3):
        send(admin, table, "create", customers(rows))
        routes.append(drop(admin, table))
    sql.status(admin, f"UNDROP TABLE {table}")
    sql.status(admin, f"UNDROP TABLE '{routes[0].removeprefix('trash/')}' AS {table}_first")
    assert (count(admin, table), count(admin, f"{table}_first")) == (3, 1)
    sql.status(admin, f"PURGE TABLE {table}")
    assert "no table" in sql.refusal(admin, f"UNDROP TABLE {table} AS {table}_second", 404)
    assert not list(server.root.rglob(f"{routes[1].removeprefix('trash/')}*"))
    assert "single quotes" in sql.refusal(admin, "UNDROP TABLE 'docs'")


def test_a_table_with_branches_keeps_its_folder_for_its_return(server, admin):
    table = server.put(customers())
    server.dataset(table).create_branch("dev")
    route = drop(admin, table)
    server.put(customers(1), table)
    assert "old folder" in admin.post(f"{route}/undrop", 409, name=f"{table}_old")["error"]
    admin.delete(f"tables/{table}?purge=true")
    send(admin, table, "create", customers(2))
    admin.post(f"{route}/undrop", 200, name=f"{table}_old")
    assert (count(admin, table), count(admin, f"{table}_old", branch="dev")) == (2, 20)


def test_the_trash_shows_a_table_only_to_those_who_could_drop_it(server, admin, stranger):
    table = server.put(customers())
    route, absent = drop(admin, table), "trash/00000000-0000-0000-0000-000000000000"
    limited = [grant(table), grant(table, "*", **NORTH_ONLY), grant(table, "*", masks={"email": "null"})]
    for person in (stranger, *map(server.person, limited)):
        assert person.get("trash") == {"results": [], "next": None, "size": 0}
        for each in (route, absent):
            assert table not in str(
                [person.get(each, 404), person.post(f"{each}/undrop", 404), person.delete(each, 404)]
            )
    for person in (stranger, server.person(limited[1])):
        assert sql.rows(person, "SHOW DROPPED TABLES") == []
        for statement in (f"UNDROP TABLE {table}", f"PURGE TABLE {table}", "UNDROP TABLE never_was", "UNDROP SCHEMA s"):
            sql.refusal(person, statement, 403)
    owner = server.person(grant(table, "*"))
    owner.post(f"{route}/undrop", 403, name=fresh_name())
    server.person(grant(table, "table:Drop data:SelectTable")).post(f"{route}/undrop", 403)
    owner.post(f"{route}/undrop", 200)


def test_another_name_lifts_no_rule_and_takes_none_from_a_new_table(server, admin):
    table, other = server.put(customers()), fresh_name()
    denied = server.person(grant("lance.*"), deny(table))
    masked = server.person(grant(table, masks={"email": "redact"}, **NORTH_ONLY))
    route = drop(admin, table)
    send(admin, table, "create", customers())
    admin.post(f"{route}/undrop", 200, name=other)
    for name in (table, other):
        denied.get(f"tables/{name}", 403)
        assert [row["email"] for row in masked.rows(name)] == ["***"] * 10


def test_another_namespace_lifts_no_deny_of_a_pattern(server, admin, space):
    admin.post("tables", name=f"{space}.t", columns=[{"name": "id", "type": "int64"}])
    denied, other = server.person(grant("lance.*"), deny(f"{space}.*")), fresh_name()
    admin.http.post(f"/api/v1/{drop(admin, f'{space}.t')}/undrop", json={"name": other})
    assert denied.http.get(f"/api/v1/tables/{other}").status_code != 200


def test_renames_take_no_rule_from_a_table_in_the_trash(server, admin, space):
    columns = [{"name": "id", "type": "int64"}]
    denied = server.person(grant("lance.*", "*"), deny(f"{space}.t"))
    admin.post("tables", name=f"{space}.t", columns=columns)
    route = drop(admin, f"{space}.t")
    admin.post("tables", name=f"{space}.t", columns=columns)
    admin.patch(f"tables/{space}.t", name=f"lance.public.{fresh_name()}")
    denied.patch(f"namespaces/{space}", 403, name=f"{space}2")
    admin.patch(f"namespaces/{space}", name=f"{space}2")
    assert admin.post(f"{route}/undrop", 200)["name"] == f"{space}2.t"
    denied.get(f"tables/{space}2.t", 403)


def test_a_cascade_is_undone_whole_or_not_at_all(server, admin, space):
    admin.post("namespaces", name=f"{space}.inner")
    for name in ("a", "earlier"):
        send(admin, f"{space}.{name}".replace(".", "$"), "create", customers())
    admin.post(f"tables/{space}.a/clones", name=f"{space}.inner.clone")
    admin.delete(f"tables/{space}.earlier")
    admin.delete(f"namespaces/{space}?cascade=true")
    assert [each["dropped_with"] for each in admin.list_all("trash", within=space, limit=1)] == [space, space, None]
    server.person(grant(f"{space}*", "table:Drop table:Create data:SelectTable")).post(
        f"namespaces/{space}/undrop", 403
    )

    sql.status(admin, f"UNDROP SCHEMA {space}")
    assert [each["rows"] for each in admin.list_all("tables", namespace=space)] == [20, 20]
    described = admin.http.post(f"/v1/namespace/{space.replace('.', '$')}/describe", json={}).json()
    assert described["properties"] == {"owner": "ada"}
    admin.post(f"namespaces/{space}/undrop", 404)

    admin.delete(f"namespaces/{space}?cascade=true")
    admin.post("namespaces", name=space)
    admin.post("namespaces", name=f"{space}.inner")
    send(admin, f"{space}.inner.clone".replace(".", "$"), "create", customers(1))
    admin.post(f"namespaces/{space}/undrop", 409)
    assert len(admin.list_all("trash", within=space)) == 3


def test_a_protected_table_cannot_be_dropped_in_any_way(admin, space):
    for name in ("a", "kept"):
        send(admin, f"{space}.{name}".replace(".", "$"), "create", customers())
    admin.patch(f"tables/{space}.kept/protection", protected=True)
    for route in (f"tables/{space}.kept", f"tables/{space}.kept?purge=true", f"namespaces/{space}?cascade=true"):
        assert "protected" in admin.delete(route, 403)["error"]
    send(admin, f"{space}.kept".replace(".", "$"), "deregister", {}, 403)
    assert len(admin.list_all("tables", namespace=space)) == 2


def test_a_clone_in_the_trash_keeps_what_it_reads(server, admin):
    source, clone = server.put(customers()), fresh_name()
    admin.post(f"tables/{source}/clones", name=clone)
    append(server, source, customers(1), "overwrite")
    of_clone = drop(admin, clone)
    assert run_job(admin, "vacuum", source, retain_last=1)["result"]["kept_for"] == {"clones": [1]}
    assert clone in admin.delete(f"tables/{source}?purge=true", 409)["error"]
    of_source = drop(admin, source)
    assert clone in admin.delete(of_source, 409)["error"]
    assert source in admin.post(f"{of_clone}/undrop", 409)["error"]
    admin.post(f"{of_source}/undrop", 200, name=fresh_name())
    admin.post(f"{of_clone}/undrop", 200)
    assert len(admin.rows(clone)) == 20


@pytest.mark.parametrize("branch", [None, "dev"])
def test_a_clone_that_was_made_elsewhere_is_learned_from_its_manifests(server, admin, branch):
    source, clone = server.put(customers()), fresh_name()
    if branch:
        server.dataset(source).create_branch(branch)
    server.dataset(source).shallow_clone(str(server.location(clone)), (branch, 1))
    lance.write_dataset(customers(1), server.dataset(source).checkout_version((branch, 1)), mode="overwrite")
    assert clone in admin.delete(f"tables/{source}", 409)["error"]
    assert run_job(admin, "vacuum", source, retain_last=1, branch=branch)["result"]["kept_for"] == {"clones": [1]}
    assert len(admin.rows(clone)) == 20


@pytest.mark.local
def test_the_trash_of_a_dropped_catalog_is_found_when_its_root_is_attached(admin):
    catalog = fresh_name("c")
    root = admin.post("catalogs", name=catalog)["root"]
    admin.connect(catalog).create_table("t", customers())
    assert admin.http.post(f"/v1/namespace/{catalog}/drop", json={"behavior": "cascade"}).is_success
    admin.post("catalogs", name=catalog, root=root)
    assert admin.post(f"namespaces/{catalog}/undrop", 200)["tables"] == [f"{catalog}.public.t"]
    assert count(admin, f"{catalog}.public.t") == 20


def test_fresh_rows_come_back_and_upserts_go_on(server, admin):
    table, other = enabled_table(server, 2), fresh_name()
    assert post_upsert(admin, table, keyed([1, 2], "fresh")).is_success
    admin.post(f"{drop(admin, table)}/undrop", 200)
    assert post_upsert(admin, table, keyed([3], "again")).is_success
    admin.post(f"{drop(admin, table)}/undrop", 200, name=other)
    assert post_upsert(admin, other, keyed([0], "moved")).is_success
    assert notes(admin.rows(other)) == {0: "moved", 1: "fresh", 2: "fresh", 3: "again"}
    assert not server.location(table).exists()


def test_a_replaced_table_is_one_restore_away(server, admin):
    table = server.put(customers())
    sql.status(admin, f"CREATE OR REPLACE TABLE {table} AS SELECT 1 AS other")
    assert count(admin, table, version=1) == 20


def test_a_schedule_of_a_dropped_table_can_be_switched_off(server, admin):
    table, name, client = server.put(customers()), fresh_name(), session(server).http
    job = {"kind": "optimize", "table": table}
    admin.post("schedules", name=name, cron="0 0 1 1 *", job=job)
    admin.delete(f"tables/{table}")
    form = job | {"cron": "0 0 1 1 *", "time_zone": "UTC"}
    assert submit(client, f"/jobs/schedules/{name}", **form).status_code == 302
    assert not admin.get(f"schedules/{name}")["enabled"]
    admin.patch(f"schedules/{name}", 404, enabled=True)
    admin.patch(f"schedules/{name}", enabled=False, job=job)


def test_a_webhook_follows_its_table(server, admin):
    catalog, name = fresh_name("c"), fresh_name()
    admin.post("catalogs", name=catalog)
    admin.post("namespaces", name=f"{catalog}.a")
    send(admin, f"{catalog}$a$t", "create", customers())
    hook = {"url": f"http://localhost:{server.port}/healthz", "events": ["table.committed"], "enabled": False}
    admin.post("webhooks", name=name, tables=[f"{catalog}.a.t", f"{catalog}.a.*", "other.*"], **hook)
    admin.patch(f"tables/{catalog}.a.t", name=f"{catalog}.a.u")
    admin.patch(f"namespaces/{catalog}.a", name=f"{catalog}.b")
    admin.patch(f"catalogs/{catalog}", name=f"{catalog}2")
    assert admin.get(f"webhooks/{name}")["tables"] == [f"{catalog}2.b.u", f"{catalog}2.b.*", "other.*"]
    admin.delete(f"webhooks/{name}")
