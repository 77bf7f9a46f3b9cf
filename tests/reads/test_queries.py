"""Embedded LanceDB, on the same files, is the oracle."""

import datetime as dt
import random

import lance
import lancedb
import pyarrow as pa
import pytest
from lancedb.query import (
    BooleanQuery,
    BoostQuery,
    ColumnOrdering,
    CombinedFieldsQuery,
    MatchQuery,
    MultiMatchQuery,
    Occur,
    PhraseQuery,
)

from tests.support.clients import PROBE, articles, indexed_articles, post, rows_of
from tests.support.server import grant


@pytest.fixture(scope="module")
def name(server):
    return indexed_articles(server)


@pytest.fixture(scope="module")
def tables(server, admin, name):
    return admin.connect().open_table(name), lancedb.connect(server.root / "public").open_table(name)


def text(table, query):
    return table.search(query, query_type="fts").select(["id"])


QUERIES = {
    "everything": lambda t: t.search().limit(None),
    "page": lambda t: t.search().where("tenant = 'north' AND body LIKE '%river%'").offset(3).limit(7),
    "nested field": lambda t: t.search().select(["meta.year", "id"]).limit(5),
    "expressions": lambda t: t.search().select({"id": "id * 2", "mail": "email", "year": "meta.year"}).limit(5),
    "row ids": lambda t: t.search().select(["id"]).with_row_id(True).limit(5),
    "order": lambda t: t.search().order_by([ColumnOrdering(column_name="code", ascending=False)]).offset(2).limit(5),
    "offsets": lambda t: t.take_offsets([9, 3, 200]),
    "taken row ids": lambda t: t.take_row_ids([3, 9]),
    "vector": lambda t: t.search(PROBE).limit(6),
    "vector page": lambda t: t.search(PROBE).offset(4).limit(6).select(["id"]),
    "cosine": lambda t: t.search(PROBE).distance_type("cosine").bypass_vector_index().select(["id"]),
    "prefilter": lambda t: t.search(PROBE).where("id % 3 = 0", prefilter=True),
    "postfilter": lambda t: t.search(PROBE).where("id % 3 = 0", prefilter=False).limit(20),
    "postfilter page": lambda t: t.search(PROBE).where("id % 2 = 0", prefilter=False).offset(2).limit(20),
    "range": lambda t: t.search(PROBE).distance_range(0.3, 0.9).limit(50).select(["id"]),
    "probes": lambda t: t.search(PROBE).nprobes(1).refine_factor(3).select(["id"]),
    "probe range": lambda t: t.search(PROBE).minimum_nprobes(1).maximum_nprobes(2).limit(150).select(["id"]),
    "effort": lambda t: t.search(PROBE).nprobes(1).search_effort(1).limit(40).select(["id"]),
    "least effort": lambda t: t.search(PROBE).nprobes(3).search_effort(0).limit(40).select(["id"]),
    "accurate": lambda t: t.search(PROBE).approx_mode("accurate").select(["id"]),
    "fast": lambda t: t.search(PROBE).fast_search().limit(1000).select(["id"]),
    "distance in an expression": lambda t: t.search(PROBE).select({"id": "id", "far": "_distance * 2"}),
    "words": lambda t: text(t, "river stone").limit(1000),
    "words page": lambda t: text(t, "river stone").offset(3).limit(4),
    "words postfilter": lambda t: text(t, "river stone").where("id % 2 = 0", prefilter=False).limit(9),
    "phrase": lambda t: text(t, PhraseQuery("river stone", "body", slop=1)).limit(1000),
    "fuzzy": lambda t: text(t, MatchQuery("rivor", "body", fuzziness=1)).limit(1000),
    "all terms": lambda t: text(t, MatchQuery("river stone", "body", operator="AND")).limit(1000),
    "boost": lambda t: text(t, BoostQuery(MatchQuery("river", "body"), MatchQuery("stone", "body"))).limit(1000),
    "multi": lambda t: text(t, MultiMatchQuery("river secret4", ["body", "email"], boosts=[1.0, 3.0])).limit(1000),
    "combined": lambda t: text(t, CombinedFieldsQuery("river secret4", ["body", "email"], boosts=[1.0, 3.0])).limit(
        1000
    ),
    "boolean": lambda t: text(
        t, BooleanQuery([(Occur.MUST, MatchQuery("river", "body")), (Occur.MUST_NOT, MatchQuery("stone", "body"))])
    ).limit(1000),
    "hybrid": lambda t: t.search(query_type="hybrid").vector(PROBE).text("secret8").limit(5),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_a_query_gives_what_embedded_lancedb_gives(tables, query):
    served, embedded = (query(table).to_arrow() for table in tables)
    assert embedded.num_rows
    assert served.schema == embedded.schema
    if "_score" in served.schema.names:  # rows with equal scores come in any order
        assert served["_score"] == embedded["_score"]
        served, embedded = served.sort_by("id"), embedded.sort_by("id")
    assert served.to_pylist() == embedded.to_pylist()


def test_several_vectors_are_several_searches(tables):
    order = [("query_index", "ascending"), ("_distance", "ascending")]
    served, embedded = (t.search([PROBE, PROBE[::-1]]).offset(1).limit(3).to_arrow().sort_by(order) for t in tables)
    assert served.num_rows == 6
    assert served.equals(embedded)


def test_binary_vectors_and_multivectors_are_searched(server, admin):
    numbers = random.Random(1)
    bits = pa.array([list(numbers.randbytes(4)) for _ in range(30)], pa.list_(pa.uint8(), 4))
    tokens = [[[numbers.random(), numbers.random()] for _ in range(3)] for _ in range(30)]
    tokens = pa.array(tokens, pa.list_(pa.list_(pa.float32(), 2)))
    name = server.put(pa.table({"id": range(30), "bits": bits, "tokens": tokens}))
    results = [
        (
            table.search([1, 2, 3, 4], "bits").distance_type("hamming").to_list(),
            table.search([[1.0, 0.0], [0.2, 0.9]], "tokens").distance_type("cosine").to_list(),
        )
        for table in (admin.connect().open_table(name), lancedb.connect(server.root / "public").open_table(name))
    ]
    assert results[0] == results[1]


def test_one_request_with_a_vector_and_a_text_is_fused_as_the_client_would(admin, name, tables):
    expected = tables[1].search(query_type="hybrid").vector(PROBE).text("secret8").limit(5).select(["id"]).to_list()
    words = {"string_query": {"query": "secret8"}}
    assert rows_of(post(admin, name, "query", k=5, vector=PROBE, full_text_query=words, columns=["id"])) == expected


def test_the_reply_is_a_stream_only_if_the_client_accepts_one(admin, name):
    route, stream = f"/v1/table/{name}/query", "application/vnd.apache.arrow.stream"
    streamed = admin.http.post(route, json={"k": 0}, headers={"accept": stream})
    assert streamed.headers["content-type"] == stream
    assert pa.ipc.open_stream(streamed.content).read_all().schema == articles(1).schema
    assert pa.ipc.open_file(admin.http.post(route, json={"k": 2}).content).read_all().num_rows == 2


def test_a_large_result_arrives_whole_in_either_framing(server, admin):
    data = pa.table({"id": range(3000), "text": [f"{number:02000}" for number in range(3000)]})
    name = server.put(data)
    assert admin.connect().open_table(name).search().limit(None).to_arrow() == data
    assert pa.ipc.open_file(post(admin, name, "query").content).read_all() == data


def test_fragments_with_dictionaries_of_their_own_arrive_in_either_framing(server, admin):
    name = server.put(pa.table({"kind": pa.array(["a", "b"]).dictionary_encode()}))
    lance.write_dataset(pa.table({"kind": pa.array(["c"]).dictionary_encode()}), server.location(name), mode="append")
    expected = [{"kind": kind} for kind in "abc"]
    assert admin.connect().open_table(name).search().to_list() == rows_of(post(admin, name, "query")) == expected


def test_types_that_the_json_schema_cannot_name_are_still_read(server, admin):
    data = pa.table({"id": [1], "tags": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))})
    table = admin.connect().open_table(server.put(data, data_storage_version="2.2"))
    assert table.search().to_arrow() == data


def test_plans_name_the_location_only_to_those_who_may_know_it(server, name, tables):
    assert "ANNSubIndex" in tables[0].search(PROBE).explain_plan(True)
    assert name + ".lance" in tables[0].search().analyze_plan()
    table = server.person(grant(name)).connect().open_table(name)
    plans = table.search().where("id > 1").explain_plan(True) + table.search(PROBE).analyze_plan()
    assert "metrics" in plans
    assert ".lance" not in plans


def test_a_time_budget_is_honoured(admin, name, tables):
    spent = admin.http.post(f"/v1/table/{name}/query", json={"k": 1}, headers={"x-request-timeout-ms": "0"})
    assert (spent.status_code, "time budget" in spent.json()["error"]) == (408, True)
    assert len(tables[0].search(PROBE).to_list(timeout=dt.timedelta(seconds=100))) == 10


def test_numbers_beyond_any_table_mean_all_of_it(admin, name):
    huge = {"k": 2**63 - 1, "refine_factor": 2**31 - 1, "ef": 2**31 - 1, "nprobes": 2**31 - 1, "columns": ["id"]}
    assert len(rows_of(post(admin, name, "query", vector=PROBE, **huge))) == 320
    assert rows_of(post(admin, name, "query", vector=PROBE, offset=2**63 - 1, k=2**61)) == []
    assert rows_of(post(admin, name, "query", offset=2**63 - 1, k=2**61)) == []
    assert rows_of(post(admin, name, "query", full_text_query={"query": "river"}, k=2**31 - 1))


def nested(depth):
    return {"boolean": {"must": [nested(depth - 1)]}} if depth else {"match": {"terms": "river"}}


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ({"k": -1}, 13, "k must be"),
        ({"k": "3"}, 13, "k must be"),
        ({"filter": "id <"}, 13, "Expected"),
        ({"filter": "nothing = 1"}, 12, "nothing"),
        ({"columns": ["nothing"]}, 12, "nothing"),
        ({"columns": {"x": "id) , (id"}}, 13, "closes nothing"),
        ({"sample": 0.5}, 13, "sample is not supported"),
        ({"full_text_query": {"query": {"match": {"terms": "a", "analyzer": "x"}}}}, 13, "match.analyzer is not"),
        ({"vector": PROBE, "search_effort": 2}, 13, "from 0 to 1"),
        ({"vector": PROBE, "approx_mode": "wild"}, 13, "approx_mode must be"),
        ({"columns": 3}, 13, "columns must be"),
        ({"order_by": [{"column_name": "nothing"}]}, 12, "nothing"),
        ({"vector": [1, 2]}, 13, "2 dimensions"),
        ({"vector": [1, None]}, 13, "vector must be"),
        ({"vector": [1e200] * 8}, 13, "finite"),
        ({"vector": [PROBE, [1.0]]}, 13, "same length"),
        ({"vector": PROBE, "vector_column": "body"}, 13, "does not hold vectors"),
        ({"vector": PROBE, "distance_type": "far"}, 13, "cosine"),
        ({"full_text_query": {"query": {"guess": {}}}}, 13, "one of match"),
        ({"full_text_query": {"query": {"boolean": {}}}}, 13, "at least one"),
        ({"full_text_query": {"query": nested(70)}}, 13, "LANCEGATE_MAX_FILTER_DEPTH"),
        ({"full_text_query": {"query": {"boolean": {"must": [nested(0)] * 1001}}}}, 13, "1000 clauses"),
        ({"full_text_query": {"query": {"match": {"terms": "a", "column": "id"}}}}, 13, "must be string"),
    ],
)
def test_a_bad_query_is_told_its_fault(server, admin, name, body, code, cause):
    reply = post(admin, name, "query", **body)
    assert (reply.status_code, reply.json()["code"]) == (400, code)
    assert cause in reply.json()["error"]
    assert ".rs" not in reply.text
    assert str(server.root).lstrip("/") not in reply.text
