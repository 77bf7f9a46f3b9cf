"""A materialized view is a table that holds what its query gives, and that only its refresh writes."""

import random

import lance
import pyarrow as pa
import pytest
from lancedb.index import FTS

from tests.support.data import clips, customers
from tests.support.jobs import ended, run_job
from tests.support.server import fresh_name, grant, wait_until
from tests.support.sql import refusal, rows, status, values

BY_HAND = "WITH (auto_refresh_enabled = false)"


@pytest.fixture
def table(server):
    return server.put(customers(6))


def view_of(person, query, options=BY_HAND, name=None):
    status(person, f"CREATE MATERIALIZED VIEW {(name := name or fresh_name('m'))} {options} AS {query}")
    return name


def refresh(person, view, **body):
    job = ended(person, person.post(f"views/{view}/refresh", 202, **body))
    assert job["state"] == "succeeded", job["error"]
    return job["result"]["mode"], job["result"]["rows_added"], job["result"]["rows_removed"]


def test_only_the_rows_that_changed_are_written(server, admin, table):
    view = view_of(admin, f"SELECT id, upper(tenant) AS team FROM {table} WHERE id > 0")
    assert admin.get(f"views/{view}")["fresh"]
    status(admin, f"UPDATE {table} SET tenant = 'west' WHERE id = 1")
    status(admin, f"UPDATE {table} SET email = 'other'")
    lance.write_dataset(customers(2, 6), server.location(table), mode="append")
    status(admin, f"DELETE FROM {table} WHERE id = 2")
    assert not admin.get(f"views/{view}")["fresh"]
    assert refresh(admin, view) == ("incremental", 3, 2)
    run_job(admin, "index", view, column="id", type="btree")
    server.dataset(table).optimize.compact_files()
    status(admin, f"ALTER TABLE {table} ADD COLUMN more int")
    version = server.dataset(view).version
    assert refresh(admin, view) == ("incremental", 0, 0)
    assert refresh(admin, view, full=True) == ("rebuild", 0, 0)
    assert server.dataset(view).version == version
    assert server.dataset(view).schema.names == ["id", "team"]
    assert values(admin, f"SELECT id FROM {view} ORDER BY id") == [1, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("stable", [False, True])
def test_after_any_edits_it_equals_its_query(server, admin, stable):
    """The values repeat, so rows are told apart only by how many there are."""
    chance = random.Random(stable)

    def some():
        numbers = [chance.choice([None, 1, 2, 3]) for _ in range(8)]
        return pa.table({"n": pa.array(numbers, pa.int64()), "body": chance.choices(["ab cd", "ab", "", None], k=8)})

    table = server.put(some(), enable_stable_row_ids=stable)
    query = f"SELECT n % 2 AS odd, c.text FROM {table}, chunks(body, size => 2) AS c"
    view = view_of(admin, query)
    for _ in range(3):
        lance.write_dataset(some(), server.location(table), mode="append")
        server.dataset(table).update({"n": "n + 1"}, f"n = {chance.randint(1, 3)}")
        server.dataset(table).delete(f"n = {chance.randint(1, 3)}")
        if chance.random() < 0.5:
            server.dataset(table).optimize.compact_files()
        assert refresh(admin, view)[0] == "incremental"
        assert rows(admin, f"SELECT * FROM {view} ORDER BY 1, 2") == rows(admin, f"{query} ORDER BY 1, 2")


def test_it_is_rebuilt_when_the_changes_cannot_be_told(server, admin, table):
    totals = view_of(admin, f"SELECT tenant, count(*) AS n FROM {table} GROUP BY 1")
    ids = view_of(admin, f"SELECT id FROM {table}")
    status(admin, f"DELETE FROM {table} WHERE id = 0")
    assert refresh(admin, totals) == ("rebuild", 1, 1)
    run_job(admin, "vacuum", table, retain_last=1)
    assert refresh(admin, ids) == ("rebuild", 0, 1)
    lance.write_dataset(pa.table({"id": [99]}), server.location(ids), mode="append")
    assert refresh(admin, ids) == ("rebuild", 0, 1)


def test_it_never_mixes_the_rows_of_two_users_who_refresh_it(server, admin, table):
    view = view_of(admin, f"SELECT id, current_user AS who FROM {table}")
    other = server.person(grant(table), grant(view, "table:Maintain data:SelectTable"))
    status(admin, f"INSERT INTO {table} (id) VALUES (9)")
    refresh(other, view)
    assert values(admin, f"SELECT DISTINCT who FROM {view}") == [other.name]


def test_blobs_are_copied_and_compared_by_their_bytes(server, admin):
    table = server.put(clips([b"one", b"two", None]), data_storage_version="2.2")
    view = view_of(admin, f"SELECT * FROM {table}")
    status(admin, f"UPDATE {table} SET media = x'74776e' WHERE id = 1")
    assert refresh(admin, view) == ("incremental", 1, 1)
    assert values(admin, f"SELECT media FROM {view} ORDER BY id") == [b"one", b"twn", None]


def test_nothing_but_its_refresh_writes_it(admin, table):
    view = view_of(admin, f"SELECT id, tenant FROM {table}")
    for statement in [
        "INSERT INTO {} VALUES (1, 'x')",
        "UPDATE {} SET id = 1",
        "TRUNCATE {}",
        "CREATE OR REPLACE TABLE {} AS SELECT 1 AS id",
        "ALTER TABLE {} DROP COLUMN tenant",
        "ALTER TABLE {} RENAME COLUMN id TO other",
        "ALTER TABLE {} ADD COLUMN more int",
    ]:
        assert "materialized view" in refusal(admin, statement.format(view)), statement
    assert "There is no materialized view" in refusal(admin, f"DROP MATERIALIZED VIEW {table}", 404)
    assert view in refusal(admin, f"DROP TABLE {table}", 409)


def test_no_copy_carries_rows_past_a_filter_or_a_mask(server, admin, stranger, table):
    name = fresh_name("m")
    making = grant(name, "table:Create data:SelectTable")
    for rule in ({"row_filter": "id = 1"}, {"masks": {"email": "redact"}}):
        restricted = server.person(grant(table, **rule), making)
        refusal(restricted, f"CREATE MATERIALIZED VIEW {name} AS SELECT id FROM {table}", 403)
    maker = server.person(grant(table), making)
    view_of(maker, f"SELECT * FROM {table}", "WITH (auto_refresh_interval_seconds = 0.5)", name)
    for person in (restricted, stranger):
        refusal(person, f"REFRESH MATERIALIZED VIEW {name}", 403)
    reader = server.person(grant(name, row_filter="id = 1", masks={"email": "redact"}))
    assert rows(reader, f"SELECT id, email FROM {name}") == [{"id": 1, "email": "***"}]

    status(admin, f"DELETE FROM {table} WHERE id > 1")
    wait_until(lambda: values(admin, f"SELECT count(*) FROM {name}") == [2])
    assert {job["user"] for job in admin.list_all("jobs", table=name)} == {maker.name}
    admin.post("policies", name=name, users=[maker.name], statements=[grant(table, masks={"email": "redact"})])
    status(admin, f"DELETE FROM {table} WHERE id = 1")
    wait_until(lambda: admin.get(f"views/{name}")["error"])
    assert "no mask" in admin.get(f"views/{name}")["error"]
    assert "no mask" not in reader.get(f"views/{name}")["error"]
    admin.patch(f"views/{name}", auto_refresh=True)
    wait_until(lambda: admin.get(f"views/{name}")["fresh"])
    assert values(admin, f"SELECT id FROM {name}") == [0]


def test_a_change_whose_new_name_is_taken_saves_nothing(admin, table):
    name = fresh_name("v")
    status(admin, f"CREATE MATERIALIZED VIEW {name} AS SELECT id FROM {table}")
    before = admin.get(f"views/{name}")["auto_refresh"]
    admin.patch(f"views/{name}", 409, name=table, auto_refresh=not before)
    assert admin.get(f"views/{name}")["auto_refresh"] == before


def test_a_restricted_user_cannot_steer_anothers_refresh_to_hidden_rows(server, admin, table):
    plain = fresh_name("v")
    owner = server.person(grant(table, row_filter="id = 1"), grant(plain, "table:* data:SelectTable"))
    status(owner, f"CREATE VIEW {plain} AS SELECT 'harmless' AS email")
    view = view_of(admin, f"SELECT email FROM {plain}")
    refusal(owner, f"CREATE OR REPLACE VIEW {plain} AS SELECT email FROM {table}", 403)
    status(owner, f"CREATE OR REPLACE VIEW {plain} AS SELECT 'other' AS email")
    assert not admin.get(f"views/{view}")["fresh"]
    assert refresh(admin, view) == ("rebuild", 1, 1)


def test_it_refreshes_by_itself_only_for_as_long_as_its_makers_scoped_key_may(server, admin, table):
    name, other = fresh_name("m"), server.put(customers(1))
    key = admin.scoped("table:Create data:SelectTable", table, name)
    refusal(key, f"CREATE MATERIALIZED VIEW {name} AS SELECT id FROM {other}", 403)
    view_of(key, f"SELECT id FROM {table}", "WITH (auto_refresh_interval_seconds = 0.2)", name)
    status(admin, f"DELETE FROM {table} WHERE id > 1")
    wait_until(lambda: values(admin, f"SELECT count(*) FROM {name}") == [2])
    admin.delete(f"users/admin/keys/{key.key_id}")
    status(admin, f"DELETE FROM {table} WHERE id = 1")
    wait_until(lambda: admin.get(f"views/{name}")["error"])
    assert values(admin, f"SELECT count(*) FROM {name}") == [2]
    status(admin, f"ALTER MATERIALIZED VIEW {name} SET (auto_refresh_enabled = true)")
    wait_until(lambda: values(admin, f"SELECT count(*) FROM {name}") == [1])


def test_fresh_rows_of_its_source_are_taken_in(server, admin):
    status(admin, f"CREATE TABLE {(table := fresh_name())} (id bigint PRIMARY KEY, n bigint)")
    assert admin.http.post(
        f"/api/v1/tables/{table}/lsm", json={"sharding": "bucket", "column": "id", "num_buckets": 1}
    ).is_success
    view = view_of(admin, f"SELECT * FROM {table}")
    upsert = (
        admin.connect().open_table(table).merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
    )
    upsert.execute([{"id": 1, "n": 2}])
    assert not admin.get(f"views/{view}")["fresh"]
    assert refresh(admin, view) == ("incremental", 1, 0)
    assert admin.get(f"views/{view}")["fresh"]


def test_a_refresh_that_fails_leaves_things_as_they_were(admin, table):
    name, query = fresh_name("m"), f"SELECT CAST(code AS int) AS code FROM {table}"
    assert "secret-1" in refusal(admin, f"CREATE MATERIALIZED VIEW {name} AS {query}")
    view_of(admin, f"{query} WHERE tenant = 'north'", name=name)
    status(admin, f"UPDATE {table} SET tenant = 'north' WHERE id = 1")
    refusal(admin, f"REFRESH MATERIALIZED VIEW {name}")
    assert values(admin, f"SELECT * FROM {name} ORDER BY 1") == [0, 2, 4]


def test_it_comes_back_from_the_trash_as_a_view_of_its_renamed_source(admin, table):
    view, moved = view_of(admin, f"SELECT id, tenant FROM {table}"), fresh_name()
    status(admin, f"DROP MATERIALIZED VIEW {view}")
    status(admin, f"DROP TABLE {table}")
    status(admin, f"UNDROP TABLE {view}")
    assert "dropped" in refusal(admin, f"REFRESH MATERIALIZED VIEW {view}", 404)
    status(admin, f"UNDROP TABLE {table} AS {moved}")
    status(admin, f"ALTER TABLE {moved} RENAME COLUMN tenant TO team")
    status(admin, f"DELETE FROM {moved} WHERE id > 0")
    status(admin, f"REFRESH MATERIALIZED VIEW {view}")
    assert rows(admin, f"SELECT * FROM {view}") == [{"id": 0, "tenant": "north"}]


def test_the_stock_client_makes_refreshes_and_searches_one(admin, table):
    db, name = admin.connect(), fresh_name("m")
    view = db.create_materialized_view(name, table, select=["id", "tenant"], where="id < 3", auto_refresh_enabled=False)
    db.create_materialized_view(name, table, exist_ok=True)
    assert "id < 3" in db.open_materialized_view(name).definition.query
    status(admin, f"UPDATE {table} SET tenant = 'west' WHERE id = 1")
    view.refresh()
    assert values(admin, f"SELECT tenant FROM {name} WHERE id = 1") == ["west"]
    view.refresh_async(full=True).wait()
    assert admin.list_all("jobs", table=name, kind="refresh_view")[0]["result"]["mode"] == "rebuild"
    view.table.create_index("tenant", config=FTS())
    assert [row["id"] for row in view.table.search("west").to_list()] == [1]
    assert name in list(db.list_materialized_views())
    db.drop_materialized_view(name)
    assert name not in list(db.list_materialized_views())


def test_the_namespace_spec_creates_and_refreshes_one(admin, stranger, table):
    route = f"/v1/materialized_view/lance$public${(name := fresh_name('m'))}"
    body = {"kind": "query", "source_query": f"SELECT id FROM {table}", "output_schema": ""}
    assert stranger.http.post(f"{route}/create", json=body).status_code == 403
    assert admin.http.post(f"{route}/create", json=body | {"kind": "udtf"}).status_code == 406
    assert admin.http.post(f"{route}/create", json=body).json() == {"version": 1}
    assert values(admin, f"SELECT count(*) FROM {name}") == [0]
    ended(admin, {"id": admin.http.post(f"{route}/refresh", json={}).json()["job_id"]})
    assert values(admin, f"SELECT count(*) FROM {name}") == [6]
