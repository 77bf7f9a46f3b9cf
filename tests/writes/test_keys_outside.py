"""A primary key, as each way in meets it."""

import pyarrow as pa
import pytest

from tests.support.server import fresh_name, grant
from tests.support.writes import keyed, send, stored, upsert


def sql(person, statement, status=200):
    return person.post("sql", status, sql=statement)


def test_every_statement_that_would_repeat_a_key_gets_409(server, admin):
    name, other = fresh_name(), fresh_name()
    sql(admin, f"CREATE TABLE {name} (a INT, b TEXT, n INT, PRIMARY KEY (a, b))")
    sql(admin, f"INSERT INTO {name} VALUES (1, 'x', 0), (1, 'y', 0), (2, 'x', 0)")
    source = "(SELECT 3 AS a, 'x' AS b, n FROM (VALUES (1), (2)) AS v(n)) s"
    for statement in (
        f"INSERT INTO {name} SELECT * FROM {name}",
        f"UPDATE {name} SET b = 'x'",
        f"MERGE INTO {name} t USING {source} ON t.a = s.a AND t.b = s.b WHEN NOT MATCHED THEN INSERT *",
        f"CREATE TABLE {other} (a INT PRIMARY KEY) AS SELECT a FROM {name}",
    ):
        assert "primary key" in sql(admin, statement, 409)["error"]
    sql(admin, f"UPDATE {name} SET a = 3 - a")
    sql(admin, f"ALTER TABLE {name} DROP PRIMARY KEY")
    sql(admin, f"INSERT INTO {name} SELECT * FROM {name}")
    assert server.dataset(name).count_rows() == 6


def test_a_refusal_shows_a_restricted_caller_nothing_that_is_hidden(server, admin):
    name = fresh_name()
    sql(admin, f"CREATE TABLE {name} (a INT, b TEXT, PRIMARY KEY (a, b))")
    sql(admin, f"INSERT INTO {name} VALUES (1, 'secret'), (2, 'secret'), (9, 'x')")
    person = server.person(grant(name, "data:*", masks={"b": "redact"}))
    assert "secret" not in sql(person, f"UPDATE {name} SET a = 1 WHERE a = 2", 409)["error"]
    assert "(1, secret)" in sql(admin, f"UPDATE {name} SET a = 1 WHERE a = 2", 409)["error"]


def test_under_a_filter_a_visible_key_is_409_and_a_hidden_one_403(server):
    name = server.put(keyed(4))
    person = server.person(grant(name, "data:*", row_filter="id < 3 OR code = 'mine'"))
    mine = keyed(4).set_column(keyed().schema.get_field_index("code"), "code", pa.array(["mine"] * 4))
    send(person, name, "insert", mine[1:2], 409)
    send(person, name, "insert", mine[3:4], 403)


def test_only_someone_who_may_alter_the_whole_table_drops_its_key(server, admin, stranger):
    name = server.put(keyed(2))
    restricted = server.person(grant(name, "data:* table:Alter", row_filter="id < 1", masks={"code": "redact"}))
    for person, status in ((stranger, 403), (restricted, 403), (admin, 204), (admin, 400)):
        person.delete(f"tables/lance.public.{name}/primary-key", status)


@pytest.mark.parametrize("key", [["id"], ["id", "code"]])
def test_fresh_rows_hold_their_keys_before_and_after_a_checkpoint(server, admin, key):
    name = fresh_name()
    sql(admin, f"CREATE TABLE {name} (id BIGINT, code TEXT, n BIGINT, PRIMARY KEY ({', '.join(key)}))")
    sql(admin, f"INSERT INTO {name} VALUES (1, 'a', 0)")
    server.dataset(name).create_scalar_index("id", "BTREE")
    send(admin, name, "set_lsm_write_spec", {"sharding": {"mode": "bucket", "column": "id", "num_buckets": 2}})
    rows = pa.table({"id": [1, 2, 2], "code": ["a"] * 3, "n": [1, 2, 3]})
    same = {"x-request-id": fresh_name()}
    upsert(admin, name, rows, on=key, headers=same)
    upsert(admin, name, rows[:1].set_column(2, "n", [[4]]), on=key)
    upsert(admin, name, rows, on=key, headers=same)
    send(admin, name, "insert", rows[1:2], 409)
    assert stored(server, name).to_pydict() == {"id": [1, 2], "code": ["a", "a"], "n": [4, 3]}
    admin.delete(f"tables/lance.public.{name}/primary-key", 409)
