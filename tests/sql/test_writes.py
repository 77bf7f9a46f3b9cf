import datetime
import decimal
from concurrent.futures import ThreadPoolExecutor

import lancedb
import pyarrow as pa
import pytest

from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.server import fresh_name, grant
from tests.support.sql import put_documents, refusal, rows, status, values

WRITING = "data:SelectTable data:InsertTable data:UpdateTable data:DeleteTable"


@pytest.fixture(params=["false", "true"], ids=["addresses", "stable row ids"])
def stock(request, admin):
    name = fresh_name()
    columns = "id BIGINT PRIMARY KEY, tenant TEXT, n INT, note TEXT"
    rows(admin, f"CREATE TABLE {name} ({columns}) WITH (stable_row_ids = {request.param})")
    rows(admin, f"INSERT INTO {name} VALUES (1, 'north', 10, 'a'), (2, 'south', 20, 'secret'), (3, 'north', 30, 'c')")
    return name


def amounts(person, table, **body):
    return {row["id"]: row["n"] for row in rows(person, f"SELECT id, n FROM {table}", **body)}


def test_columns_of_every_type_can_be_made_and_filled(server, admin):
    name = fresh_name()
    rows(
        admin,
        f"CREATE TABLE {name} (id INT, Title VARCHAR(9) NOT NULL, price DECIMAL(30, 2), at TIMESTAMP WITH TIME ZONE, "
        "tags TEXT[], info STRUCT<a INT>, doc JSON, v VECTOR(2), media BLOB, PRIMARY KEY (id))",
    )
    first = "1, 'a', 12345678901234567890.12, '2026-01-01T01:00:00+01:00', ['x'], {a: 1}, '[1]', [1, 0.5], x'00ff'"
    assert status(admin, f"INSERT INTO {name} VALUES ({first})")["rows_affected"] == 1
    rows(admin, f"INSERT INTO {name} (title, id, v) VALUES (?, 2, ?), ('c', 3, NULL)", parameters=["b", [3, 4]])
    assert rows(admin, f"SELECT * EXCEPT (media), media FROM {name} WHERE id = 1") == [
        {
            "id": 1,
            "Title": "a",
            "price": decimal.Decimal("12345678901234567890.12"),
            "at": datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC),
            "tags": ["x"],
            "info": {"a": 1},
            "doc": "[1]",
            "v": [1, 0.5],
            "media": b"\x00\xff",
        }
    ]
    assert admin.blob(name, 1).content == b"\x00\xff"
    assert admin.get(f"tables/{name}")["primary_key"] == ["id"]
    for bad in (
        "(id) VALUES (4)",
        "(id, title, v) VALUES (4, 'd', [1, 2, 3])",
        "(id, title) VALUES ('x', 'd')",
        "VALUES (4)",
    ):
        refusal(admin, f"INSERT INTO {name} {bad}")
    assert server.dataset(name).version == 3


def test_blobs_are_copied_as_bytes_and_survive_updates(server, admin):
    blobs = [noise(200_000), None, b"", b"small"]
    source, copy = server.put(clips(blobs)), fresh_name()
    rows(admin, f"CREATE TABLE {copy} AS SELECT * FROM {source}")
    rows(admin, f"INSERT INTO {copy} SELECT id + 4, tenant, media FROM {source}")
    rows(admin, f"UPDATE {copy} SET tenant = 'west' WHERE id < 6")
    rows(
        admin,
        f"MERGE INTO {copy} t USING {source} s ON t.id = s.id + 1 "
        "WHEN MATCHED AND s.id = 0 THEN UPDATE SET media = s.media",
    )
    rows(admin, f"DROP TABLE {source}")
    assert values(admin, f"SELECT media FROM {copy} ORDER BY id") == [blobs[0], blobs[0], *blobs[2:], *blobs]
    assert {row["column_name"]: row["data_type"] for row in rows(admin, f"DESCRIBE {copy}")}["media"] == "blob"


def test_a_query_that_fails_midway_leaves_nothing(server, admin, stock):
    failing, name = "SELECT value AS id, 1 / (50000 - value) AS n FROM generate_series(1, 50000)", fresh_name()
    assert "zero" in refusal(admin, f"CREATE TABLE {name} AS {failing}")
    refusal(admin, f"INSERT INTO {stock} (id, n) {failing}")
    refusal(admin, f"UPDATE {stock} SET n = 1 / (3 - id)")
    assert not server.location(name).exists()
    assert server.dataset(stock).version == 2


def test_updates_and_deletes_take_what_a_select_takes(server, admin, stock):
    sql = f'UPDATE {stock} AS t SET n = CASE WHEN t."n" > ? THEN (SELECT max(n) FROM {stock}) + 1 ELSE 0 END'
    assert status(admin, sql, parameters=[10])["rows_affected"] == 3
    rows(admin, f"UPDATE {stock} SET n = s.m FROM (VALUES (2, 7)) s(k, m) WHERE id = s.k")
    assert amounts(admin, stock) == {1: 0, 2: 7, 3: 31}
    assert status(admin, f"DELETE FROM {stock} WHERE id IN (SELECT min(id) FROM {stock})")["rows_affected"] == 1
    unchanged = status(admin, f"DELETE FROM {stock} WHERE false")
    assert (unchanged["version"], unchanged["rows_affected"]) == (5, 0)
    assert amounts(admin, stock) == {2: 7, 3: 31}
    assert status(admin, f"TRUNCATE TABLE {stock}")["rows_affected"] == 2
    assert server.dataset(stock).count_rows() == 0


def test_a_merge_with_every_kind_of_clause_is_one_commit(server, admin, stock):
    sql = f"""MERGE INTO {stock} AS t USING (VALUES (1, 0), (2, 5), (4, 0), (5, 1)) AS s(id, n) ON t.id = s.id
        WHEN MATCHED AND s.n = 0 THEN UPDATE SET note = 'kept'
        WHEN MATCHED THEN UPDATE SET t.n = t.n / s.n
        WHEN NOT MATCHED AND n > 0 THEN DO NOTHING
        WHEN NOT MATCHED THEN INSERT (id, n) VALUES (id, n + 1)
        WHEN NOT MATCHED BY SOURCE THEN DELETE"""
    assert status(admin, sql)["rows_affected"] == 4
    assert amounts(admin, stock) == {1: 10, 2: 4, 4: 1}
    assert values(admin, f"SELECT note FROM {stock} ORDER BY id") == ["kept", "secret", None]
    assert server.dataset(stock).version == 3
    upsert = f"MERGE INTO {stock} t USING {{}} s ON t.id = s.id "
    upsert += "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    rows(admin, upsert.format("(SELECT value AS id, 9 AS n FROM generate_series(2, 3))"))
    assert amounts(admin, stock) == {1: 10, 2: 9, 3: 9, 4: 1}
    assert "ambiguous" in refusal(admin, upsert.format("(SELECT 1 AS id, value AS n FROM generate_series(1, 2))"))


def test_simultaneous_updates_lose_nothing(admin):
    name = fresh_name()
    rows(admin, f"CREATE TABLE {name} AS SELECT 1 AS id, 0 AS n")
    merge = f"MERGE INTO {name} t USING (SELECT 1 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = t.n + 1"
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda sql: rows(admin, sql), [merge, f"UPDATE {name} SET n = n + 1"] * 5))
    assert amounts(admin, name) == {1: 10}


def test_a_filtered_writer_stays_inside_the_filter(server, admin, stranger, stock):
    user = server.person(grant(stock, WRITING, **NORTH_ONLY, masks={"note": "redact"}))
    upsert = f"MERGE INTO {stock} t USING (SELECT {{}} AS id, 'north' AS tenant, 0 AS n) s ON t.{{}} "
    upsert += "WHEN MATCHED THEN UPDATE SET n = 1 WHEN NOT MATCHED THEN INSERT *"
    for sql in (
        f"UPDATE {stock} SET tenant = 'south'",
        f"UPDATE {stock} SET note = 'x'",
        f"UPDATE {stock} SET id = 2 WHERE id = 1",
        f"INSERT INTO {stock} (id, tenant) VALUES (8, 'north'), (9, 'south')",
        upsert.format(2, "id = s.id"),
        upsert.format(7, "n = s.n"),
        f"ALTER TABLE {stock} DROP COLUMN n",
        f"DROP TABLE {stock}",
        f"CREATE TABLE {fresh_name()} AS SELECT * FROM {stock}",
        f"OPTIMIZE {stock}",
    ):
        refusal(user, sql, 403)
        refusal(stranger, sql, 403)
    assert server.dataset(stock).version == 2
    assert status(user, f"UPDATE {stock} SET n = 100 / (id - 2)")["rows_affected"] == 2
    assert status(user, f"DELETE FROM {stock} WHERE note = 'a'")["rows_affected"] == 0
    rows(user, upsert.format(3, "id = s.id"))
    assert rows(admin, f"SELECT n, note FROM {stock} WHERE id = 3") == [{"n": 1, "note": "c"}]
    rows(user, f"DELETE FROM {stock}")
    assert amounts(admin, stock) == {2: 20}


def test_tables_and_schemas_can_be_altered_and_dropped(admin):
    schema = fresh_name("s")
    for sql in (
        "CREATE SCHEMA {0}",
        "CREATE SCHEMA IF NOT EXISTS lance.{0}",
        "CREATE TABLE {0}.a AS SELECT 2 AS \"unit price\", 'x' AS tag",
        "CREATE TABLE IF NOT EXISTS {0}.a (other INT)",
        "ALTER TABLE {0}.a ADD COLUMN b TEXT, ADD COLUMN c BLOB",
        'ALTER TABLE {0}.a ADD COLUMN twice AS "unit price" * 2',
        "ALTER TABLE {0}.a DROP tag",
        "ALTER TABLE {0}.a DROP COLUMN b, c",
        "ALTER TABLE {0}.a RENAME COLUMN twice TO total",
        'ALTER TABLE {0}.a ALTER COLUMN "unit price" TYPE INT',
        "ALTER TABLE {0}.a RENAME TO b",
        "DROP TABLE IF EXISTS {0}.a",
    ):
        rows(admin, sql.format(schema))
    assert rows(admin, f"SELECT * FROM {schema}.b") == [{"unit price": 2, "total": 4}]
    refusal(admin, f"CREATE TABLE {schema}.b (a INT)", 409)
    rows(admin, f"CREATE OR REPLACE TABLE {schema}.b AS SELECT total + 1 AS more FROM {schema}.b")
    assert values(admin, f"SELECT more FROM {schema}.b") == [5]
    refusal(admin, f"DROP SCHEMA {schema}", 409)
    rows(admin, f"DROP SCHEMA {schema} CASCADE")
    refusal(admin, f"SELECT * FROM {schema}.b", 404)


def test_a_quoted_field_with_a_dot_is_not_the_nested_field_of_that_spelling(server, admin):
    name = server.put(pa.table({"id": [1], "s": [{"a.b": 1, "a": {"b": 2, "c": 3}}]}))
    rows(admin, f'ALTER TABLE {name} DROP COLUMN s."a.b"')
    assert values(admin, f"SELECT s FROM {name}") == [{"a": {"b": 2, "c": 3}}]


@pytest.mark.sample
def test_a_staging_session_never_writes_to_main(server, admin):
    name, staged = server.put(customers(4)), {"session": fresh_name()}
    rows(admin, "SET ontul.lance.wap.branch = stage-1", **staged)
    for sql in (
        "INSERT INTO {0} (id) VALUES (9)",
        "UPDATE {0} SET id = id + 1 WHERE id = 9",
        "MERGE INTO {0} t USING (SELECT 10 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET code = 'new'",
        "DELETE FROM {0} WHERE id < 3",
        "ALTER TABLE {0} ADD COLUMN extra INT",
    ):
        assert status(admin, sql.format(name), **staged)["branch"] == "stage-1"
    for sql in ("DROP TABLE {0}", "CREATE OR REPLACE TABLE {0} (a INT)", "ALTER TABLE {0} RENAME TO x", "VACUUM {0}"):
        assert "cannot go to a branch" in refusal(admin, sql.format(name), **staged)
    assert (server.dataset(name).version, values(admin, f"SELECT count(*) FROM {name}", **staged)) == (1, [4])
    assert "id > 5" in refusal(admin, f"PUBLISH WAP {name} BRANCH 'stage-1' CHECK (id > 5)", 409)
    rows(admin, f"PUBLISH WAP {name} BRANCH 'stage-1' CHECK (id > 2)")
    assert values(admin, f"SELECT code FROM {name} ORDER BY id") == ["secret-3", "new"]
    rows(admin, "RESET lance.wap.branch", **staged)
    assert status(admin, f"DELETE FROM {name}", **staged)["branch"] is None


def test_a_session_is_one_users_and_needs_the_right_to_branch(server, admin):
    name, staged = server.put(customers(4)), {"session": fresh_name()}
    user = server.person(grant(name, WRITING))
    assert "session" in refusal(user, "SET lance.wap.branch = 'b'")
    refusal(user, "SET lance.wap.branch = main", **staged)
    rows(user, "SET lance.wap.branch = 'b'", **staged)
    assert "table:Branch" in refusal(user, f"DELETE FROM {name}", 403, **staged)
    assert status(admin, f"DELETE FROM {name} WHERE id = 0", **staged)["branch"] is None
    assert server.dataset(name).count_rows() == 3


def test_tags_and_branches_are_made_and_dropped(server, admin):
    name = server.put(customers(2))
    rows(admin, f"DELETE FROM {name}")
    assert status(admin, f"CREATE TAG 'v1.0' ON {name} VERSION AS OF 1")["version"] == 1
    rows(admin, f"ALTER TABLE {name} CREATE BRANCH side VERSION AS OF 'v1.0'")
    assert values(admin, f"SELECT count(*) FROM {name} VERSION AS OF 'side'") == [2]
    refusal(admin, f"CREATE TAG 'v1.0' ON {name}", 409)
    for sql in ("CREATE TAG IF NOT EXISTS 'v1.0' ON {}", "DROP BRANCH side ON {}", "ALTER TABLE {} DROP TAG 'v1.0'"):
        rows(admin, sql.format(name))
    assert rows(admin, f"SHOW TAGS FROM {name}") == rows(admin, f"SHOW BRANCHES FROM {name}") == []


@pytest.mark.sample
def test_upkeep_waits_for_its_job_and_gives_the_report(server, admin):
    name = put_documents(server)
    report = status(admin, f"CREATE INDEX by_id ON {name} (id) WITH (type = 'btree')")
    assert report["state"] == admin.get(f"jobs/{report['job_id']}")["state"] == "succeeded"
    assert values(admin, f"SHOW INDEXES FROM {name}") == ["body_idx", "by_id"]
    assert "colour" in refusal(admin, f"OPTIMIZE {name} WITH (colour = 'red')")
    assert "256" in refusal(admin, f"CREATE INDEX v ON {name} (embedding) WITH (type = 'ivf_pq')")
    assert status(admin, f"VACUUM {name} WITH (retain_last = '1', dry_run = 'true')")["versions_removed"] == 2
    assert len(server.dataset(name).versions()) == 3


def test_fresh_rows_are_read_and_changed_like_any_other(admin):
    name = fresh_name()
    rows(admin, f"CREATE TABLE {name} (id BIGINT PRIMARY KEY, n BIGINT)")
    rows(admin, f"INSERT INTO {name} VALUES (1, 0), (2, 0)")
    table = admin.connect().open_table(name)
    table.enable_rte(lancedb.RTEWriteSpec.bucket("id", 2))
    upsert = table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
    upsert.execute([{"id": 2, "n": 5}, {"id": 3, "n": 5}])
    assert values(admin, f"SELECT count(*) FROM {name} WHERE n = 5") == [2]
    assert status(admin, f"UPDATE {name} SET n = n + 1")["rows_affected"] == 3
    assert amounts(admin, name) == {1: 1, 2: 6, 3: 6}
