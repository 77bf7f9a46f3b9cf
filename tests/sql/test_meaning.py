"""The cases of one meaning that a random comparison does not reach: what is stored, refused, paged and indexed."""

import datetime as dt
import math
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support.clients import post, rows_of
from tests.support.server import fresh_name, grant
from tests.support.sql import refusal, rows, send, table_of, values

NOON = dt.datetime(2025, 5, 6, 12, tzinfo=dt.UTC)
ALWAYS_UNLESS_NULL = "a NOT IN (1, 2) OR a NOT IN (3, 4)"
KINDS = {
    "n": pa.int64(),
    "small": pa.int8(),
    "price": pa.decimal128(20, 2),
    "narrow": pa.float32(),
    "zoned": pa.timestamp("ms", "America/New_York"),
    "plain": pa.timestamp("us"),
}


@pytest.fixture
def typed(server):
    row = {"id": 1, "n": 9, "small": 127}
    return server.put(pa.Table.from_pylist([row], pa.schema({"id": pa.int64(), **KINDS})))


def writes_of(admin, name, column, value):
    """Each way to set the column in the row with id 1."""
    merge = f"MERGE INTO {name} t USING (SELECT 1 AS k) s ON t.id = s.k WHEN MATCHED THEN UPDATE SET {column} = {value}"
    yield post(admin, name, "update", updates=[[column, value]])
    yield send(admin, f"UPDATE {name} SET {column} = {value}")
    yield send(admin, merge)


@pytest.mark.parametrize(
    ("column", "value", "stored"),
    [
        ("n", "3.0", 3),
        ("n", "9007199254740993.0", 2**53 + 1),
        ("price", "12345678901234567.89", Decimal("12345678901234567.89")),
        ("price", "1.005", Decimal("1.01")),
        ("price", "id * 1.005", Decimal("1.01")),
        ("zoned", "timestamptz '2025-05-06 14:00:00+02:00'", NOON),
        ("zoned", "timestamp '2025-05-06 12:00:00+00:00'", NOON),
        ("zoned", "'2025-05-06 07:59:59.9996'", NOON),
        ("plain", "timestamp '9999-12-31'", dt.datetime.fromisoformat("9999-12-31")),
    ],
)
def test_every_write_stores_a_literals_own_value(server, admin, typed, column, value, stored):
    for reply in writes_of(admin, typed, column, value):
        assert reply.status_code == 200, reply.text
        assert server.dataset(typed).to_table()[column].to_pylist() == [stored]
        rows(admin, f"UPDATE {typed} SET {column} = NULL")
    rows(admin, f"INSERT INTO {typed} (id, {column}) VALUES (2, {value.replace('id', '1')}), (3, NULL)")
    rows(admin, f"INSERT INTO {typed} (id, {column}) SELECT 4, {value} FROM {typed} WHERE id = 1")
    assert server.dataset(typed).to_table()[column].to_pylist() == [None, stored, None, stored]


@pytest.mark.parametrize(
    ("column", "value", "named"),
    [
        ("n", "2.7", "2.7"),
        ("n", "n / 2.0", "4.5"),
        ("n", "n * 9223372036854775807", "out of range"),
        ("small", "small + 1", "128"),
        ("narrow", "1e300", "1e+300"),
        ("zoned", "'2025-02-30'", "2025-02-30"),
    ],
)
def test_no_write_stores_another_value_than_it_was_given(server, admin, typed, column, value, named):
    for reply in writes_of(admin, typed, column, value):
        assert (reply.status_code, named in reply.text) == (400, True), reply.text
    assert named in refusal(admin, f"INSERT INTO {typed} ({column}) SELECT {value} FROM {typed}")
    assert server.dataset(typed).version == 1


def test_the_clock_is_an_instant_beside_a_zoned_column(server, admin):
    hour, now = dt.timedelta(hours=1), dt.datetime.now(dt.UTC)
    name = server.put(pa.table({"id": [1, 2], "at": pa.array([now - hour, now + hour], KINDS["zoned"])}))
    assert values(admin, f"SELECT id FROM {name} WHERE at < now()") == [1]
    assert admin.rows(f"lance.public.{name}", filter="at < now()", column="id") == [{"id": 1}]


def test_a_parameter_means_what_its_literal_does(server, admin):
    name = server.put(pa.table({"id": [1, 2], "price": [Decimal("19.99"), Decimal("99999.99")]}))
    assert values(admin, f"SELECT id FROM {name} WHERE price < ?", parameters=[99999.99]) == [1]
    for where in ("id = ? AND id > 0", "id > 0 AND id = ?", "NOT (? AND id > 0)", "id NOT IN (?, 7)", "price < ? + 1"):
        assert values(admin, f"SELECT id FROM {name} WHERE {where}", parameters=[None]) == [], where
    assert values(admin, f"SELECT id FROM {name} WHERE id = ? OR id = 2", parameters=[None]) == [2]


def test_a_null_passes_no_check_and_no_condition_of_a_merge(server, admin):
    name = server.put(pa.table({"id": [1, 2], "a": [1, None], "note": ["old", "old"], "secret": [0, 0]}))
    rows(admin, f"CREATE BRANCH trial ON {name}")
    rows(admin, f"INSERT INTO {name} VALUES (3, 5, 'old', 0)")
    assert "1 row broke it" in refusal(admin, f"PUBLISH WAP {name} BRANCH 'trial' CHECK ({ALWAYS_UNLESS_NULL})", 409)
    masked = server.person(grant(name, "data:SelectTable data:UpdateTable", masks={"secret": "null"}))
    for note, person in (("first", admin), ("second", masked)):
        merge = person.connect().open_table(name).merge_insert("id")
        merge.when_matched_update_all(where=ALWAYS_UNLESS_NULL.replace("a ", "target.a ")).execute(
            pa.table({"id": [1, 2], "note": [note] * 2})
        )
        assert values(admin, f"SELECT note FROM {name} WHERE id < 3 ORDER BY id") == [note, "old"]


def test_values_in_brackets_are_compared_one_by_one(server, admin):
    name = server.put(pa.table({"id": [1, 2, 3], "a": [1, None, None]}))
    others = ", ".join(f"({number}, 0)" for number in range(10, 80))
    assert values(admin, f"SELECT id FROM {name} WHERE (id, a) NOT IN ((1, 1), (2, 5), {others})") == [3]
    assert values(admin, f"SELECT id FROM {name} WHERE (id, a) IN ((1, 1), (2, 5), {others})") == [1]
    assert values(admin, f"SELECT id FROM {name} WHERE (id, a) > (2, 0)") == [3]


def test_a_sum_that_overflows_is_refused(admin):
    assert "out of range" in refusal(admin, "SELECT sum(n) FROM (VALUES (9223372036854775807), (1)) AS t(n)")


def test_a_rewritten_output_keeps_its_name_and_its_place_in_groups(server, admin):
    name = server.put(pa.table({"a": [1, 1, 2], "f": [0.5, math.inf, math.inf]}))
    found = table_of(admin, f"SELECT (a + 1) * 2 AS k, min(f), sum(a) FROM {name} t GROUP BY a + 1 ORDER BY 2")
    assert found.to_pydict() == {"k": [4, 6], "min(t.f)": [0.5, math.inf], "sum(t.a)": [2, 2]}
    assert values(admin, f"SELECT DISTINCT a + 1 FROM {name} ORDER BY a + 1") == [2, 3]
    assert values(admin, f"SELECT CASE WHEN a > 1 THEN 1 ELSE 0.5 END FROM {name}") == [0.5, 0.5, 1]


@pytest.mark.parametrize(
    "where",
    ["n IN (1, 2, 3, 4)", "n NOT IN (1, 2, 3, 4)", "n < 2.5", "price < 1.005", "narrow = 0.7", "zoned > '2025-05-06'"],
)
def test_an_ordinary_filter_still_uses_its_index(server, admin, typed, where):
    server.dataset(typed).create_scalar_index(where.split()[0], "BTREE")
    assert "ScalarIndexQuery" in post(admin, typed, "explain_plan", query={"filter": where, "k": 1}).text
    assert "ScalarIndexQuery" in str(rows(admin, f"EXPLAIN SELECT id FROM {typed} WHERE {where}"))


@pytest.mark.parametrize("column", ["f", "pair"])
@pytest.mark.parametrize("descending", [False, True])
def test_sorted_pages_hold_each_row_once(server, admin, column, descending):
    cycle = [1.0, math.nan, -0.0, None, -math.nan, 0.0]
    name = server.put(pa.table({"id": range(120), "f": cycle * 20, "pair": [[1], [0]] * 60}), max_rows_per_file=50)
    filtered = server.person(grant(name, row_filter="id >= 0"))
    for person in (admin, filtered):
        found = person.rows(f"lance.public.{name}", sort=column, descending=descending, limit=25)
        assert sorted(row["id"] for row in found) == list(range(120))
        keys = [row["pair"][0] if column == "pair" else [1, 2, 0, 9, 2, 0][row["id"] % 6] for row in found]
        assert keys == sorted(keys, key=lambda key: (key == 9, -key if descending else key))


def test_a_page_of_many_rows_is_the_right_one(server, admin):
    data = pa.table({"id": range(50_000), "k": [None if n % 11 == 0 else n * 7 % 1000 for n in range(50_000)]})
    name = server.put(data, max_rows_per_file=9000)
    page = admin.get(f"tables/lance.public.{name}/rows", sort="k", descending=True, offset=30, limit=300)["results"]
    assert page == data.sort_by([("k", "descending"), ("id", "ascending")])[30:330].to_pylist()


def test_sql_reads_and_copies_a_null_struct_with_a_required_field(server, admin):
    place = pa.struct([pa.field("floor", pa.int64(), nullable=False)])
    given = [{"id": 1, "place": None, "visits": [None]}, {"id": 2, "place": {"floor": 3}, "visits": [{"floor": 4}]}]
    name = server.put(
        pa.Table.from_pylist(given, pa.schema({"id": pa.int64(), "place": place, "visits": pa.list_(place)}))
    )
    rows(admin, f"INSERT INTO {name} SELECT * FROM {name}")
    rows(admin, f"UPDATE {name} SET place = place, id = id")
    assert rows(admin, f"SELECT * FROM {name} ORDER BY id") == [given[0], given[0], given[1], given[1]]
    assert "cannot be null" in refusal(admin, f"UPDATE {name} SET place = {{'floor': CAST(NULL AS bigint)}}")
    assert values(admin, f"SELECT place.floor FROM {name} ORDER BY id") == [None, None, 3, 3]


def towns(ids):
    keys = pa.array(range(len(ids)), pa.int8())  # as pandas gives them
    return pa.table({"id": ids, "town": pa.DictionaryArray.from_arrays(keys, [f"t{number:03}" for number in ids])})


@pytest.mark.parametrize("maker", ["client", "overwrite", "another program"])
def test_categories_that_differ_by_batch_can_be_filtered_sorted_and_changed(server, admin, maker):
    name = fresh_name() if maker == "client" else server.put(towns(range(100)))
    if maker != "another program":
        admin.connect().create_table(name, towns(range(100)), mode="overwrite")
    admin.connect().open_table(name).add(towns(range(100, 200)))
    everything = towns(range(100)).to_pylist() + towns(range(100, 200)).to_pylist()
    assert rows_of(post(admin, name, "query", filter="id > 3", k=999)) == everything[4:]
    assert admin.rows(f"lance.public.{name}", sort="town", descending=True, limit=150) == everything[::-1]
    assert rows(admin, f"SELECT * FROM {name} ORDER BY town") == everything
    admin.connect().open_table(name).update(values_sql={"id": "id + 1"})
    assert values(admin, f"SELECT town FROM {name} ORDER BY id") == [row["town"] for row in everything]


@pytest.mark.parametrize(
    "where",
    [
        "target.zoned < '2025-05-06 14:00:00+02:00'",
        "target.price * 1.1 < 109999.989",
        "target.f * 1 < source.f",
        "coalesce(target.id IN (1, 7), false) AND CAST(target.price AS int) = 20",
    ],
)
def test_a_merges_condition_means_what_a_filter_does(server, admin, where):
    zoned = pa.array([NOON - dt.timedelta(hours=1), NOON], KINDS["zoned"])
    prices = pa.array([Decimal("19.99"), Decimal("99999.99")], KINDS["price"])
    name = server.put(pa.table({"id": [1, 2], "zoned": zoned, "price": prices, "f": [0.0, -math.nan]}))
    merge = admin.connect().open_table(name).merge_insert("id").when_matched_update_all(where=where)
    merge.execute(pa.table({"id": [1, 2], "f": [5.0, 5.0]}))
    assert values(admin, f"SELECT id FROM {name} WHERE f = 5") == [1]


def test_a_caret_is_never_taken_for_an_exclusive_or(admin, typed):
    for reply in (send(admin, f"DELETE FROM {typed} WHERE n ^ 2 = 11"), send(admin, "SELECT 2 ^ 3")):
        assert reply.status_code == 400
        assert "power(a, b)" in reply.text
    assert values(admin, f"SELECT id FROM {typed} WHERE power(n, 2) = 81") == [1]


@pytest.mark.parametrize("where", ["town SIMILAR TO 'ort'", "town NOT SIMILAR TO 'P%'"])
def test_similar_to_is_never_taken_for_a_regular_expression(server, admin, where):
    name = server.put(pa.table({"town": ["Porto"]}))
    for reply in (send(admin, f"DELETE FROM {name} WHERE {where}"), post(admin, name, "delete", predicate=where)):
        assert reply.status_code == 400
        assert "regexp_like" in reply.text
    assert values(admin, f"SELECT town FROM {name}") == ["Porto"]


def test_operators_on_bits_go_from_left_to_right(admin):
    found = rows(admin, "SELECT 1 | 2 & 2 AS a, 1 | 2 << 1 AS b, 6 & 3 + 1 AS c, 6 & 3 = 2 AS d")
    assert found == [{"a": 2, "b": 6, "c": 4, "d": True}]


def test_a_cast_to_text_of_a_given_length_cuts_it(admin):
    found = rows(admin, "SELECT CAST('Évora' AS varchar(2)) AS a, 1234::varchar(9) AS b, NULL::varchar(2) AS c")
    assert found == [{"a": "Év", "b": "1234", "c": None}]
