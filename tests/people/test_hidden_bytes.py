"""An Arrow reply holds more than its rows, such as dictionaries. None of that may come from a row that is hidden."""

import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lancegate.client import Session
from lancegate.core.arrow import dictionaries
from tests.support import sql
from tests.support.clients import post
from tests.support.data import NORTH_ONLY, tenants
from tests.support.server import fresh_name, grant

ROWS = 60
LABEL = pa.dictionary(pa.int32(), pa.string())


def labelled(words):
    """The words, in each kind of column that can hold more than it shows."""
    return {
        "label": pa.array(words, LABEL),
        "narrow": pa.array(words, pa.dictionary(pa.int8(), pa.string(), ordered=True)),
        "inside": pa.array([{"label": word} for word in words], pa.struct([("label", LABEL)])),
        "listed": pa.array([[word, word] for word in words], pa.list_(LABEL)),
        "viewed": pa.array(words, pa.string_view()),
        "text": pa.array(words),
    }


@pytest.fixture(scope="module")
def table(server):
    owners = tenants(range(ROWS))
    words = [f"{'a word for all' if each == 'north' else 'a HIDDEN word'} {n}" for n, each in enumerate(owners)]
    numbers = [str(n) if each == "north" else "HIDDEN" for n, each in enumerate(owners)]
    vectors = pa.array([[n, 1] for n in range(ROWS)], pa.list_(pa.float32(), 2))
    columns = {"id": range(ROWS), "tenant": owners, "vector": vectors, "number": pa.array(numbers, LABEL)}
    columns["numbers"] = pa.array([[each] for each in numbers], pa.list_(LABEL))
    held = [{"number": each, "größe": [1.5], "wait": 1} for each in numbers]
    columns["held"] = pa.array(
        held, pa.struct({"number": LABEL, "größe": pa.list_(pa.float32(), 1), "wait": pa.duration("s")})
    )
    return server.put(pa.table(columns | labelled(words)))


def as_bytes(rows):
    with pa.ipc.new_stream(sink := io.BytesIO(), rows.schema) as writer:
        writer.write(rows)
    return sink.getvalue()


def replies(person, table):
    for body in ({}, {"k": 3}, {"filter": "id = 2"}, {"vector": [3, 1], "k": 5}, {"columns": {"other": "label"}}):
        yield post(person, table, "query", **body).content
    for _ in range(5):  # the server comes to hold these in memory
        yield post(person, table, "query", columns=["viewed", "text"]).content
    yield as_bytes(sql.table_of(person, f"SELECT * FROM {table}"))
    yield as_bytes(person.connect().execute_query(f"SELECT id, label FROM {table} WHERE id < 9").read_all())
    exported = person.http.get(f"/api/v1/tables/{table}/export", params={"format": "parquet"})
    yield as_bytes(pq.ParquetFile(io.BytesIO(exported.content)).read(["label"]))
    with Session(person.server.url, person.key).loader(table, ["id", "label"], batch_size=ROWS) as loader:
        yield from map(as_bytes, loader)


def test_no_reply_has_a_byte_of_a_row_that_a_filter_hides(server, admin, table):
    for reply in replies(server.person(grant(table, **NORTH_ONLY)), table):
        assert b"a word for all" in reply
        assert b"HIDDEN" not in reply
    assert b"HIDDEN" in post(admin, table, "query").content


def test_a_copy_stores_no_value_of_a_hidden_row(server, table):
    copy = fresh_name()
    person = server.person(grant(table, **NORTH_ONLY), grant(copy, "table:* data:*"))
    sql.status(person, f"CREATE TABLE {copy} AS SELECT id, label FROM {table}")
    assert len(rows := server.dataset(copy).to_table()) == ROWS // 2
    assert b"HIDDEN" not in as_bytes(rows)


@pytest.mark.parametrize("kind", ["TABLE", "MATERIALIZED VIEW"])
def test_a_copy_of_some_rows_stores_no_value_of_the_others(server, admin, table, kind):
    copy = fresh_name()
    sql.status(admin, f"CREATE {kind} {copy} AS SELECT id, label FROM {table} WHERE upper(tenant) = 'NORTH'")
    reply = post(server.person(grant(copy)), copy, "query").content
    assert b"a word for all" in reply
    assert b"HIDDEN" not in reply


def test_a_null_has_no_hidden_value_under_it(server):
    numbers = pa.array([int.from_bytes(b"HIDDEN!!", "little"), 1, None]).dictionary_encode()
    table = server.put(pa.table({"tenant": ["south", "north", "north"], "number": numbers}))
    columns = {"plain": "CAST(number AS bigint)", "listed": "make_array(number)", "large": "number > 5"}
    reply = post(server.person(grant(table, **NORTH_ONLY)), table, "query", columns=columns).content
    rows = pa.ipc.open_file(reply).get_batch(0)
    assert rows.to_pydict() == {"plain": [1, None], "listed": [[1], [None]], "large": [False, None]}
    assert b"HIDDEN" not in reply
    assert rows["large"].buffers()[1][0] == 0


def test_a_deleted_value_fails_no_query(server, admin):
    table = server.put(pa.table({"id": [1, 2], "number": pa.array(["1", "none"], LABEL)}))
    server.dataset(table).delete("id = 2")
    assert sql.values(admin, f"SELECT CAST(number AS int) FROM {table}") == [1]


def test_a_deleted_value_is_not_shown_to_a_user_who_may_not_read_history(server):
    table = server.put(pa.table({"id": [1, 2], "label": pa.array(["kept", "HIDDEN"], LABEL)}))
    server.dataset(table).delete("id = 2")
    reply = post(server.person(grant(table), grant(table, "data:ReadHistory", effect="deny")), table, "query").content
    assert b"kept" in reply
    assert b"HIDDEN" not in reply


@pytest.mark.parametrize(
    "value",
    [
        "CAST(number AS int)",
        "CAST(lower(number) AS int)",
        "CAST(replace(number, 'x', '') AS int)",
        "CAST(coalesce(number, number) AS int)",
        "CAST(CAST(number AS double) AS int)",
        "CAST(numbers[1] AS int)",
        "CAST(held.number AS int)",
        "CAST(coalesce(held, held)['number'] AS int)",
        "array_element(arrow_cast(numbers, 'List(Int32)'), 1)",
        "CAST(held['number'] AS int)",
    ],
)
def test_an_expression_does_not_fail_on_a_value_that_only_hidden_rows_have(server, table, value):
    person = server.person(grant(table, "data:*", **NORTH_ONLY))
    assert post(person, table, "count_rows", predicate=f"{value} >= 0").json() == ROWS // 2
    assert post(person, table, "query", columns={"value": value}).status_code == 200
    assert sql.values(person, f"SELECT count(*) FROM {table} WHERE {value} >= 0") == [ROWS // 2]
    assert post(person, table, "delete", predicate=f"{value} < 0").status_code == 200


def test_a_dictionary_is_filtered_by_its_values_and_keeps_its_type(server, table):
    person, word = server.person(grant(table, **NORTH_ONLY)), "'a word for all 2'"
    for where in (
        *(f"{column} = {word}" for column in ("label", "narrow", "inside.label", "listed[1]")),
        f"label IN ({word}, 'another')",
        f"{word} = label AND label = text AND listed IS NOT NULL",
        "LABEL LIKE '% 2' AND Inside.Label || '!' = text || '!'",
        f"array_has(listed, {word})",
    ):
        assert post(person, table, "count_rows", predicate=where).json() == 1, where
    reply = post(person, table, "query", columns={"one": "inside.label", "other": "(label)"})
    assert pa.ipc.open_file(reply.content).schema.types == [LABEL, LABEL]


def test_an_update_computes_with_a_dictionary_and_meets_no_hidden_value(server):
    counts = pa.array([1, 2**62, 3], pa.int64()).dictionary_encode()
    numbers = pa.array(["1", "HIDDEN", "3"], LABEL)
    table = server.put(pa.table({"id": range(3), "tenant": tenants(range(3)), "number": numbers, "count": counts}))
    person = server.person(grant(table, "data:*", **NORTH_ONLY))
    assert post(person, table, "update", updates=[["id", "number"]]).is_success
    updates = [["id", "CAST(number AS int) + count * 4"], ["number", "number || '!'"]]
    assert post(person, table, "update", updates=updates, predicate="CAST(count AS tinyint) > 0").is_success
    assert [(row["id"], row["number"]) for row in person.rows(table)] == [(5, "1!"), (15, "3!")]


def test_trimming_keeps_every_value_and_the_order_of_categories():
    chance = random.Random(0)
    words = [chance.choice([None, f"word {n:03}"]) for n in range(100)]
    columns = labelled(words) | {
        "mapped": pa.array([word and [(1, word)] for word in words], pa.map_(pa.int8(), LABEL)),
        "paired": pa.array([word and [word, word] for word in words], pa.list_(LABEL, 2)),
        "absent": pa.array([word and {"label": word} for word in words], pa.struct([("label", LABEL)])),
    }
    whole = pa.record_batch(columns).drop_columns(["viewed", "text"])
    for _ in range(50):
        start, length = chance.randrange(100), chance.randrange(20)
        for rows in (whole.slice(start, length), whole.take(pa.array(range(start, 0, -7), pa.int32()))):
            kept = dictionaries.trimmed(rows, whole.schema)
            kept.validate(full=True)
            assert (kept.schema, kept.to_pylist()) == (rows.schema, rows.to_pylist())
            used = set(filter(None, rows["label"].to_pylist()))
            assert {word for word in filter(None, words) if word.encode() in as_bytes(kept)} == used
            assert kept["narrow"].dictionary.to_pylist() == sorted(used)


@pytest.mark.parametrize(
    "value",
    [
        "named_struct('n', id, 'part', arrow_cast(text, 'Utf8View'))",
        "[named_struct('label', label, 'part', arrow_cast(text, 'BinaryView'))]",
        "arrow_cast(text, 'Dictionary(Int32, Utf8View)')",
        "map([arrow_cast(text, 'Utf8View')], [id])",
        """arrow_cast([named_struct('n', id, 't', text)], 'FixedSizeList(1, Struct("n": Int64, "t": Utf8View))')""",
    ],
)
def test_a_query_of_a_table_with_dictionaries_can_give_views(server, table, value):
    rows = sql.table_of(server.person(grant(table, **NORTH_ONLY)), f"SELECT {value} FROM {table} WHERE id = 2")
    assert "a word for all 2" in str(rows.to_pylist())
    assert b"HIDDEN" not in as_bytes(rows)
