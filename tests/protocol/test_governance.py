"""No route goes around the door, and a restricted user's table behaves as a copy that holds only what they may see."""

import re
from pathlib import Path

import lance_namespace_urllib3_client
import lancedb
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lancedb.query import BooleanQuery, ColumnOrdering, MatchQuery, MultiMatchQuery, Occur, PhraseQuery

from lancegate.entrances.protocol import blob_bytes, routing
from lancegate.entrances.protocol.routes import unsupported
from tests.support.clients import PROBE, WORDS, articles, indexed_articles, ipc_stream, post, rows_of
from tests.support.console import session
from tests.support.data import NORTH_ONLY, customers
from tests.support.jobs import submit_job
from tests.support.server import grant

# They need a key but no right, as they say nothing of any table or user.
PUBLIC = {"/v1/server/info", "/v1/functions/create", *(route.path for route in unsupported.routes)}
# Anyone may call these, and gets only what is theirs.
LISTINGS = {"/v1/table", "/v1/namespace/{id}/list", "/v1/namespace/{id}/table/list", "/v1/jobs/list"}
RULES = {**NORTH_ONLY, "masks": {"email": "redact", "meta.phone": "null"}}


@pytest.fixture(scope="module")
def name(server):
    return indexed_articles(server)


@pytest.fixture(scope="module")
def analyst(server, name):
    return server.person(grant(name, **RULES))


@pytest.fixture(scope="module")
def table(analyst, name):
    return analyst.connect().open_table(name)


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    rows = pa.concat_tables([articles(), articles(20, 300)]).filter(pc.field("tenant") == "north")
    seen = [row | {"email": "***", "meta": row["meta"] | {"phone": None}} for row in rows.to_pylist()]
    table = lancedb.connect(tmp_path_factory.mktemp("copy")).create_table("t", pa.Table.from_pylist(seen, rows.schema))
    table.create_index("body", config=lancedb.index.FTS(with_position=True))
    return table


def test_every_route_reaches_a_decision_or_is_listed_as_public(server, admin):
    name, person = server.put(customers()), server.person()
    job, space = submit_job(admin, "vacuum", name, dry_run=True)["id"], "lance$public"
    body = {
        "job_id": job,
        "column": "id",
        "columns": ["id"],
        "index_type": "BTREE",
        "predicate": "true",
        "k": 1,
        "tag": "t",
        "name": "b",
        "from_branch": "b",
        "version": 1,
        "updates": [["id", "1"]],
        "location": "x",
        "new_table_name": "x",
        "source_location": name,
        "new_columns": [{"name": "x", "expression": "1"}],
        "alterations": [{"path": "id", "rename": "x"}],
        "sharding": {"mode": "unsharded"},
        "source_query": f"SELECT id FROM {name}",
    }
    bodies = {
        "describe": {},
        "update_field_metadata": {"updates": [{"path": "id", "metadata": {"a": "b"}}]},
        "schema_metadata/update": {"a": "b"},
    }
    query = {"on": "id", "when_not_matched_insert_all": "true", "upload_id": "0" * 32}
    routes = [(route.method, route.path, route.takes_arrow) for route in routing.all_routes()]
    undecided = {}
    for method, path, takes_arrow in [*routes, ("GET", blob_bytes.PATH, False)]:
        url = re.sub(r"\{\w+\}", "0", path.replace("{id}", space if "namespace" in path else f"{space}${name}"))
        own = bodies.get(path.partition("{id}/")[2], body)
        sent = {"content": ipc_stream(customers())} if takes_arrow else {"json": own if method == "POST" else None}
        assert server.nobody.http.request(method, url, **sent).status_code == 401, path
        reply = person.http.request(method, url, params=query if "insert" in path or "multi" in path else None, **sent)
        assert reply.headers["phalanx-version"], path
        if path in LISTINGS:
            assert list(reply.json().values()) == [[]], path
        elif path not in PUBLIC and (reply.status_code, reply.json()["code"]) != (403, 15):
            undecided[path] = reply.text
    assert undecided == {}
    assert {
        record["outcome"] for record in admin.list_all("audit", user=person.name, table=f"lance.public.{name}")
    } == {"denied"}
    assert server.dataset(name).version == 1


def test_every_operation_of_the_spec_has_a_route():
    source = "".join(file.read_text() for file in Path(lance_namespace_urllib3_client.__file__).parent.glob("api/*.py"))
    in_spec = set(re.findall(r"method='(\w+)',\s+resource_path='(.*?)'", source.replace("{index_name}", "{name}")))
    ours = [(route.method, route.path) for route in routing.all_routes()]
    assert len(in_spec) > 50
    assert in_spec - set(ours) == set()
    assert len(ours) == len(set(ours))


def test_what_is_left_out_answers_unsupported(admin):
    for path in [*(route.path.replace("{id}", "t") for route in unsupported.routes), "/v1/table/t/nothing/"]:
        reply = admin.http.post(path)
        assert (reply.status_code, reply.json()["code"]) == (406, 0)


def test_the_consoles_cookie_is_no_key(server, name):
    assert session(server).http.post(f"/v1/table/{name}/count_rows").status_code == 401


TESTS = st.sampled_from(
    [
        *("id < 90", "id % 3 = 0", "id IN (1, 2, 3, 4, 310)", "tenant = 'south'", "tenant <> 'north'", "true"),
        *("CAST(code AS int) > 100", "code = id", "body LIKE '%river%'", "regexp_match(body, '^s')", "code IS NULL"),
        "1 / (CAST(code = 'secret-1' AS int) - 1) = -1",
    ]
)
FILTERS = st.recursive(
    TESTS,
    lambda inner: (
        inner.map("NOT ({})".format) | st.builds("{} {} {}".format, inner, st.sampled_from(["AND", "OR"]), inner)
    ),
    max_leaves=3,
)
COLUMNS = st.sampled_from(
    [["id"], ["email", "id"], ["meta", "vector"], ["meta.phone", "meta.year"], {"email": "id + 1", "id": "email"}]
)


@settings(max_examples=60)
@given(
    kind=st.sampled_from(["scan", "sorted", "vector", "postfilter"]),
    where=FILTERS,
    columns=COLUMNS,
    offset=st.integers(0, 12),
    limit=st.integers(1, 200),
    vector=st.lists(st.integers(1, 9), min_size=len(PROBE), max_size=len(PROBE)),
)
def test_rows_and_exact_searches_equal_those_of_a_filtered_and_masked_copy(
    table, copy, kind, where, columns, offset, limit, vector
):
    def rows(source):
        query = (
            source.search([value / 10 for value in vector]).bypass_vector_index()
            if kind in ("vector", "postfilter")
            else source.search()
        )
        query = query.order_by([ColumnOrdering(column_name="code", ascending=False)]) if kind == "sorted" else query
        return query.where(where, prefilter=kind != "postfilter").select(columns).offset(offset).limit(limit).to_list()

    assert rows(table) == rows(copy)
    assert table.count_rows(where) == copy.count_rows(where)


@settings(max_examples=15)
@given(
    words=st.lists(st.sampled_from([*WORDS, "secret2"]), min_size=1, max_size=2), where=FILTERS, quoted=st.booleans()
)
def test_a_text_search_finds_the_rows_that_it_finds_in_the_copy(table, copy, words, where, quoted):
    def rows(source):
        text = f'"{" ".join(words)}"' if quoted else " ".join(words)
        query = source.search(text, query_type="fts").where(where, prefilter=True).limit(1000)
        return query.to_arrow().drop_columns("_score").sort_by("id").to_pylist()

    assert rows(table) == rows(copy)


def test_offsets_count_the_callers_own_rows(table, copy):
    assert table.take_offsets([159, 0, 7]).to_list() == copy.take_offsets([159, 0, 7]).to_list()
    assert [row["id"] for row in table.search().where("_rowoffset IN (1, 160, 999)").to_list()] == [2]


@pytest.mark.parametrize(
    "body",
    [
        {"filter": "EMAIL LIKE 's%'"},
        {"filter": "meta.phone = 'secret2'"},
        {"filter": "email > 'a'", "prefilter": False, "vector": PROBE},
        {"columns": {"x": "upper(email)"}},
        {"columns": {"x": "meta['phone']"}},
        {"order_by": [{"column_name": "`email`"}]},
        {"order_by": [{"column_name": "meta.phone"}]},
        {"full_text_query": {"query": {"phrase": {"terms": "secret2", "column": "email"}}}},
        {"full_text_query": {"string_query": {"query": "secret2", "columns": ["body", "email"]}}},
    ],
)
def test_a_masked_column_cannot_be_probed(analyst, name, body):
    assert post(analyst, name, "query", **body).status_code == 403


def test_a_masked_column_is_refused_at_any_depth_of_a_text_query(table):
    negated = BooleanQuery([(Occur.MUST, MatchQuery("river", "body")), (Occur.MUST_NOT, PhraseQuery("a b", "email"))])
    for query in (negated, MultiMatchQuery("secret2", ["body", "email"])):
        with pytest.raises(Exception, match="is masked"):
            table.search(query, query_type="fts").to_list()


def test_a_masked_vector_cannot_be_searched(server, name):
    person = server.person(grant(name, masks={"vector": "null"}))
    assert post(person, name, "query", vector=PROBE).status_code == 403
    assert post(person, name, "query", vector=PROBE, vector_column="VECTOR").status_code == 400
    assert rows_of(post(person, name, "query", k=1, columns=["vector"])) == [{"vector": None}]


def test_plans_are_not_for_restricted_users(analyst, name):
    assert [post(analyst, name, action, k=1).status_code for action in ("explain_plan", "analyze_plan")] == [403, 403]


@pytest.mark.parametrize("prefilter", [True, False])
def test_the_row_filter_comes_before_the_limit_of_every_search(server, prefilter):
    vectors = pa.array([[float(number), 0.0] for number in range(100)], pa.list_(pa.float32(), 2))
    name = server.put(pa.table({"id": range(100), "body": ["cat" + " dog" * n for n in range(100)], "vector": vectors}))
    server.dataset(name).create_scalar_index("body", "INVERTED")
    person = server.person(grant(name, row_filter="id >= 95"))
    table = person.connect().open_table(name)
    hybrid = table.search(query_type="hybrid").vector([0.0, 0.0]).text("cat")
    found = [
        query.where("id >= 0", prefilter=prefilter).limit(5).to_list()
        for query in (table.search([0.0, 0.0]), table.search("cat", query_type="fts"), hybrid)
    ]
    both = {"vector": [0, 0], "full_text_query": {"query": "cat"}, "filter": "id >= 0", "prefilter": prefilter}
    found.append(rows_of(post(person, name, "query", k=5, **both)))
    assert [[row["id"] for row in rows] for rows in found] == [[95, 96, 97, 98, 99]] * 4


def test_a_double_quoted_column_never_becomes_a_constant(server, admin):
    name = server.put(pa.table({"TeamName": ["a", "b", "b"]}))
    assert post(admin, name, "count_rows", predicate="`TeamName` = 'a'").json() == 1
    assert "backticks" in post(admin, name, "query", filter="\"TeamName\" = 'a'").json()["error"]
    admin.post("policies", 400, name=name, statements=[grant(name, row_filter="\"TeamName\" != 'a'")])


def test_an_unbalanced_filter_is_refused(analyst, name):
    assert post(analyst, name, "query", filter="1=1) OR (1=1").status_code == 400


@pytest.mark.parametrize("column", ["unit price", "select", "größe", "m.x"])
def test_odd_column_names_are_filtered_sorted_searched_and_masked(server, admin, column):
    words = ["b", "c", "a"]
    name = server.put(pa.table({"unit price": words, "select": words, "größe": words, "m": [{"x": w} for w in words]}))
    quoted, order = ".".join(f"`{part}`" for part in column.split(".")), [{"column_name": column}]
    found = rows_of(post(admin, name, "query", filter=f"{quoted} < 'c'", order_by=order, columns=[column]))
    assert found == [{column: "a"}, {column: "b"}]
    match = {"query": {"match": {"terms": "c", "column": column}}}
    assert [row[column] for row in rows_of(post(admin, name, "query", full_text_query=match, columns=[column]))] == [
        "c"
    ]
    masked = server.person(grant(name, masks={column: "redact"}))
    assert rows_of(post(masked, name, "query", k=1, columns={"x": quoted})) == [{"x": "***"}]
    assert post(masked, name, "query", order_by=order).status_code == 403
