import datetime
import decimal
import random

import datafusion
import lance
import pyarrow as pa
import pytest

from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.server import fresh_name, grant
from tests.support.sql import put_documents, refusal, rows, table_of, values


@pytest.fixture(scope="module")
def people(server):
    return server.put(customers())


@pytest.fixture(scope="module")
def docs(server):
    return put_documents(server)


@pytest.fixture(scope="module")
def northerner(server, docs):
    person = server.person(grant("lance.public.*", **NORTH_ONLY, masks={"email": "redact"}))
    yield person
    server.admin.delete(f"policies/{person.name}")  # no other test could rename a table out of its reach


def test_a_table_goes_by_its_short_and_its_full_names(admin, people):
    sql = (
        f"WITH low AS (SELECT id FROM public.{people} WHERE id < 3) "
        f"SELECT lance.public.{people}.id FROM lance.public.{people} JOIN low ON low.id = public.{people}.id "
        f"WHERE {people}.id IN (SELECT id FROM \"{people}\" AS other WHERE tenant = 'north') ORDER BY 1"
    )
    assert values(admin, sql) == [0, 2]


def test_a_cte_hides_a_table_only_where_it_is_in_scope(admin, people):
    sql = f"WITH {people} AS (SELECT id + 100 AS id FROM {people} WHERE id = 1) SELECT id FROM {people}"
    assert values(admin, sql) == [101]
    counting = "WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 3) SELECT i FROM n"
    assert values(admin, counting) == [1, 2, 3]
    twice = f"WITH a AS (SELECT id FROM {people}) SELECT count(*) FROM (SELECT * FROM a LIMIT 2) x, a"
    assert values(admin, twice) == [40]


def test_tables_of_one_name_join_across_catalogs_and_nested_schemas(admin, people):
    catalog = fresh_name("c")
    admin.post("catalogs", name=catalog, impl="dir")
    for statement in (
        f"SCHEMA {catalog}.a",
        f"SCHEMA {catalog}.a.b",
        f"TABLE {catalog}.a.b.{people} AS SELECT 3 AS id",
    ):
        rows(admin, f"CREATE {statement}")
    here, there = f"lance.public.{people}", f"{catalog}.a.b.{people}"
    assert values(admin, f"SELECT {here}.tenant FROM {here} JOIN {there} ON {there}.id = {here}.id") == ["south"]
    assert values(admin, f"SELECT id FROM {people}", catalog=catalog, schema="a.b") == [3]
    assert rows(admin, f"SHOW TABLES FROM {catalog}") == [{"catalog": catalog, "schema": "a.b", "table": people}]
    assert [row["schema"] for row in rows(admin, f"SHOW SCHEMAS FROM {catalog} LIKE 'a%'")] == ["a", "a.b"]


def test_odd_column_names_work(server, admin):
    name = server.put(
        pa.table({"TeamName": ["a", "b"], "unit price": [1, 2], "größe": [3, 4], "m": [{"x": 5}, {"x": 6}]})
    )
    sql = f"SELECT teamname, \"unit price\", größe, m.x AS x FROM {name} t WHERE t.TeamName = 'b' AND `unit price` > 1"
    assert rows(admin, sql) == [{"TeamName": "b", "unit price": 2, "größe": 4, "x": 6}]


def test_versions_tags_and_branches_can_be_read(server, admin):
    name = server.put(customers(2))
    server.dataset(name).tags.create("first", 1)
    lance.write_dataset(customers(5, 2), server.dataset(name).create_branch("side"), mode="append")
    server.put(customers(1, 2), name, mode="append")
    for clause, count in (
        ("", 3),
        ("VERSION AS OF 1 t", 2),
        ("t VERSION AS OF 'first'", 2),
        ("VERSION AS OF 'side'", 7),
    ):
        assert values(admin, f"SELECT count(*) FROM {name} {clause}") == [count]
    assert values(admin, f"SELECT id FROM {name} EXCEPT SELECT id FROM {name} VERSION AS OF ?", parameters=[1]) == [2]
    assert "no tag or branch" in refusal(admin, f"SELECT * FROM {name} VERSION AS OF 'none'", 404)
    assert values(admin, f"SHOW VERSIONS FROM {name}") == [2, 1]


def test_parameters_are_values_and_never_text(admin, people):
    sly = "north' OR '1'='1"
    assert values(admin, f"SELECT id FROM {people} WHERE tenant = ? OR id = ?", parameters=[sly, 4]) == [4]
    named = f"SELECT $a || '$a?' FROM {people} WHERE id = ${{id}} -- $none"
    assert values(admin, named, parameters={"a": sly, "id": 1}) == [sly + "$a?"]
    assert rows(admin, "SELECT $1", parameters=[2**64 - 1]) == [{"$1": 2**64 - 1}]
    assert "$b" in refusal(admin, "SELECT $b", parameters={"a": 1})


def test_filters_mean_what_they_mean_to_datafusion(server, admin):
    """Whether Lance tests a condition, or it is tested afterwards."""
    chance, start = random.Random(7), datetime.datetime(2026, 1, 1)  # noqa: DTZ001
    choices = {
        "n": ([-1, 0, 1, 2, 7], pa.int32(), ["-1", "0", "2", "1.5", "3000000000", "NULL"]),
        "f": ([0.1, 0.5, -2.0], pa.float32(), ["0.25", "0.5", "1", "CAST(0.1 AS float)", "1e-7"]),
        "s": (["", "it's", "a\\b", "é"], pa.string(), ["''", "'it''s'", "'a\\b'", "'z'", "NULL"]),
        "d": ([start.date()], pa.date32(), ["'2026-01-01'", "DATE '2025-12-31'"]),
        "t": (
            [start, start.replace(microsecond=1)],
            pa.timestamp("us"),
            ["'2026-01-01'", "'2026-01-01T00:00:00.000001'"],
        ),
        "z": ([start], pa.timestamp("ms", "UTC"), ["'2026-01-01T01:00:00+01:00'", "'2026-01-02'"]),
        "m": ([decimal.Decimal("1.10")], pa.decimal128(9, 2), ["1", "CAST('1.1' AS decimal(9, 2))"]),
    }
    columns = {name: pa.array(chance.choices([*each[0], None], k=60), each[1]) for name, each in choices.items()}
    data = pa.table({"id": range(60), **columns})
    name, reference = server.put(data), datafusion.SessionContext()
    reference.from_arrow(data, name)
    filtered = server.person(grant(name, row_filter="id >= 0"))

    def condition(depth):
        column = chance.choice(list(choices))
        some = chance.choices(choices[column][2], k=5)
        forms = [
            f"{column} {chance.choice(['=', '<>', '<', '>='])} {some[0]}",
            f"{column} {chance.choice(['IN', 'NOT IN'])} ({', '.join(some)})",
            f"{column} NOT BETWEEN {some[0]} AND {some[1]}",
            f"{column} IS NULL",
        ]
        if depth and chance.random() < 0.6:
            return (
                f"{chance.choice(['', 'NOT'])} ({condition(depth - 1)} {chance.choice(['AND', 'OR'])} {condition(0)})"
            )
        return chance.choice(forms)

    for number in range(120):
        sql = f"SELECT id FROM {name} WHERE {condition(1)} ORDER BY id"
        assert values(filtered if number % 2 else admin, sql) == reference.sql(sql).to_pydict()["id"], sql


def test_explain_shows_the_index_and_the_limit_that_lance_uses(server, admin, northerner):
    name = server.put(customers())
    server.dataset(name).create_scalar_index("id", "BTREE")
    plans = {
        row["plan_type"]: row["plan"] for row in rows(admin, f"EXPLAIN SELECT code FROM {name} WHERE id = 3 LIMIT 7")
    }
    assert "ScalarIndexQuery" in plans["lance_scan"]
    assert "Some(0..7)" in rows(admin, f"EXPLAIN SELECT code FROM {name} LIMIT 7")[-1]["plan"]
    assert "email" not in plans["lance_scan"]
    refusal(northerner, f"EXPLAIN SELECT * FROM {name}", 403)


def test_hidden_rows_and_values_never_reach_an_expression(people, northerner, stranger, admin):
    assert values(northerner, f"SELECT sum(CAST(code AS int)) FROM {people} WHERE CAST(code AS int) >= 0") == [90]
    assert values(northerner, f"SELECT count(*) FROM {people} WHERE email LIKE 'secret%' OR email > 's'") == [0]
    assert values(northerner, f"SELECT count(*) FROM {people} WHERE email = '***' AND id < 4") == [2]
    assert "secret" not in refusal(northerner, f"SELECT CAST(email AS int) FROM {people}")
    assert {row["column_name"]: row["mask"] for row in rows(northerner, f"DESCRIBE {people}")}["email"] == "redact"
    for sql in (f"SELECT (SELECT 1 FROM {people})", "SELECT * FROM nowhere", f"DESCRIBE {people}"):
        refusal(stranger, sql, 403)
    assert rows(stranger, "SHOW TABLES") == rows(stranger, "SHOW CATALOGS") == []
    outcomes = {(each["user"], each["outcome"]) for each in admin.list_all("audit", table=f"lance.public.{people}")}
    assert {(northerner.name, "allowed"), (stranger.name, "denied")} <= outcomes


def test_a_query_cannot_name_another_querys_source(admin, people, stranger):
    rows(admin, f"SELECT * FROM {people}")
    refusal(stranger, "SELECT * FROM source_1", 403)


def test_searches_compose_with_any_select(admin, docs, northerner):
    assert values(admin, f"SELECT id FROM match('{docs}', 'body', 'lantern') WHERE _score > 0 ORDER BY id") == [
        0,
        3,
        6,
        9,
    ]
    for vector in ("'4.1,1'", "[4.1, 1]", "'[4.1, 1]'", "ARRAY[4.1, 1.0]", "$v"):
        sql = f"SELECT id FROM vector_search('{docs}', 'embedding', {vector}, 2) JOIN {docs} USING (id) ORDER BY id"
        assert values(admin, sql, parameters={"v": [4.1, 1]}) == [4, 5]
    hybrid = f"hybrid_search('{docs}', 'embedding', '3,1', 'body', 'lantern', 5)"
    assert values(admin, f"SELECT id FROM {hybrid} ORDER BY _relevance_score DESC LIMIT 1") == [3]
    nearest = f"vector_search('{docs}', 'embedding', [-1, 1], k => 2, filter => 'id > 4')"
    assert rows(northerner, f"SELECT id, email FROM {nearest}") == [{"id": n, "email": "***"} for n in (6, 8)]
    assert values(admin, f"SELECT count(*) FROM vector_search('{docs}', 'embedding', '0,1')") == [10]
    refusal(northerner, f"SELECT id FROM match('{docs}', 'email', 'secret0')", 403)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("vector_search('{}', 'embedding', '1,x')", "array of numbers"),
        ("vector_search('{}', 'embedding', '1,2,3')", "3"),
        ("vector_search('{}', 'embedding', '1,2', 0)", "whole number"),
        ("match('{}', 'body')", "lacks its query"),
        ("match('{}', 'body', upper('x'))", "constant"),
    ],
)
def test_a_bad_search_says_what_is_wrong(admin, docs, call, problem):
    assert problem in refusal(admin, f"SELECT id FROM {call.format(docs)}")


def test_blob_bytes_are_read_only_when_asked_for(server, admin):
    blobs = [noise(5_000_000), None, b"", b"small"]
    name = server.put(clips(blobs))
    assert values(admin, f"SELECT media FROM {name}") == blobs
    assert values(admin, f"SELECT media FROM {name} WHERE media = CAST('small' AS bytea)") == [b"small"]
    links = [row["media"] for row in rows(admin, f"SELECT * FROM {name}")]
    assert admin.http.get(links[3]["url"]).content == b"small"
    assert values(server.person(grant(name, masks={"media": "null"})), f"SELECT media FROM {name}") == [None] * 4
    assert values(server.person(grant(name, **NORTH_ONLY)), f"SELECT media FROM {name} WHERE id > 0") == [b""]
    for file in server.location(name).rglob("*.blob"):
        file.unlink()
    assert values(admin, f"SELECT length(media) FROM {name} WHERE media IS NOT NULL") == [5_000_000, 0, 5]
    assert values(admin, f"SELECT media FROM {name} WHERE id = 3") == [b"small"]
    assert len(rows(admin, f"SELECT * FROM {name}")) == 4


def test_every_kind_of_column_comes_through(server, admin):
    data = pa.table(
        {
            "json": pa.array(['{"a":1}'], pa.json_()),
            "uuid": pa.array([b"0123456789abcdef"], pa.uuid()),
            "word": pa.array(["a"]).dictionary_encode(),
            "tags": [["a", "b"]],
            "long": pa.array(["x"], pa.large_string()),
        }
    )
    name = server.put(data)
    assert (
        rows(admin, f"SELECT * FROM {name} WHERE word = 'a' AND long = 'x' AND json = '{{\"a\":1}}'")
        == data.to_pylist()
    )
    assert values(admin, f"SELECT count(*) FROM {name} WHERE tags = ['a', 'b']") == [1]
    assert table_of(admin, f"SELECT * FROM {name} WHERE false").column_names == data.column_names


def test_json_results_are_exact(admin):
    sql = (
        "SELECT 9007199254740993 AS n, CAST('0.10000000000000000001' AS decimal(38, 20)) AS d, "
        "CAST('NaN' AS double) AS f, a.x, b.x FROM (VALUES (1)) a(x), (VALUES (2)) b(x)"
    )
    assert admin.post("sql", 200, sql=sql)["results"] == [
        {"n": 9007199254740993, "d": "0.10000000000000000001", "f": "NaN", "x": 1, "x_2": 2}
    ]
    many = "SELECT * FROM generate_series(1, 200000)"
    assert "LANCEGATE_SQL_JSON_ROWS" in admin.post("sql", 413, sql=many)["error"]
    assert admin.post("sql", 200, sql=many, max_rows=2)["truncated"]
    assert admin.http.post("/api/v1/sql", json={"sql": "SELECT '=1' AS a", "format": "csv"}).text == '"a"\n"\'=1"\n'


@pytest.mark.parametrize(
    ("sql", "place"),
    [
        ("SELECT 1\nFROM t WHERE (a = ", "line 2"),
        ("SELEC 1", "line 1, column 1"),
        ("SELECT 1,\n  'open", "line 2, column 3"),
        ("SELECT 1; SELECT 2", "column 9"),
        ("SELECT * FROM t\nGROUP id 5", "line 2"),
        ("CREATE TABLE t (a INTGER)", "column 19"),
        ("UPDATE t SET a = 1 +\nWHERE b", "line 1, column 20"),
        ("CREATE SEQUENCE s", "column 8"),
        ("SELECT match('t', 'a', 'b')", "column 8"),
    ],
)
def test_a_syntax_error_points_at_its_place(admin, sql, place):
    assert place in refusal(admin, sql)


@pytest.mark.parametrize("sql", ["FROM t |> SELECT id", "SELECT * FROM t |> SELECT id", "SELECT * FROM t |> LIMIT 1"])
def test_pipe_syntax_is_refused_by_name(admin, sql):
    assert "Pipe syntax (|>) is not supported" in refusal(admin, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{0}/out.csv'",
        "SELECT * FROM '{0}/in.csv'",
        'SELECT * FROM "{0}/in.csv"',
        "SELECT * FROM read_csv('{0}/in.csv')",
        "SELECT 1 INTO made",
        "SET datafusion.runtime.temp_directory = '{0}'",
        "CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{0}/in.csv'",
        "CREATE TABLE x (a INT) WITH (location = '{0}')",
    ],
)
def test_sql_reaches_no_file(admin, tmp_path, sql):
    (tmp_path / "in.csv").write_text("a\n1\n")
    refusal(admin, sql.format(tmp_path), session="files")
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]


def test_statements_are_held_to_the_stated_limits(admin, people):
    assert values(admin, "SELECT " + "(" * 64 + "1" + ")" * 64) == [1]
    assert "LANCEGATE_MAX_FILTER_DEPTH" in refusal(admin, "SELECT " + "(" * 65 + "1" + ")" * 65)
    assert values(admin, "SELECT 1" + " + 1" * 1000) == [1001]
    assert "LANCEGATE_MAX_FILTER_OPERATORS" in refusal(admin, "SELECT 1" + " + 1" * 1001)
    assert "LANCEGATE_MAX_FILTER_BYTES" in refusal(admin, "SELECT 1" + " " * 2**22, 413)
    assert values(admin, f"SELECT id FROM {people} WHERE id IN ({', '.join(map(str, range(-5000, 1)))})") == [0]
