"""A text search finds the same rows whether or not an index covers them."""

import lance
import pyarrow as pa
import pytest
from lancedb.index import FTS
from lancedb.query import CombinedFieldsQuery, MatchQuery, PhraseQuery

from tests.support.clients import post, rows_of
from tests.support.jobs import ended, run_job, submit_job
from tests.support.server import grant

NOTES = pa.table(
    {
        "id": [1, 2, 3],
        "body": ["NASA keeps running in Lisbon", "Love at the Café", "rye loves NASA"],
        "title": ["Launch", "Film", "Bread"],
        "tags": [["Red apple", "green Pear"], ["pear"], None],
        "docs": [[{"text": "Alpha beta"}], [{"text": "gamma"}, {"text": "alpha"}], []],
    }
)
SEARCHES = {
    "another case": (MatchQuery("LOVE", "body"), [2, 3]),
    "no accent": (MatchQuery("cafe", "body"), [2]),
    "phrase": (PhraseQuery("nasa keeps", "body"), [1]),
    "phrase out of order": (PhraseQuery("keeps nasa", "body"), []),
    "capitals, typos allowed": (MatchQuery("NASA", "body", fuzziness=1), [1, 3]),
    "a stem, typos allowed": (MatchQuery("running", "body", fuzziness=1), [1]),
    "a typo": (MatchQuery("Lisbin", "body", fuzziness=1), [1]),
    "a typo that stemming would widen": (MatchQuery("rys", "body", fuzziness=1), [3]),
    "all words, one a typo": (MatchQuery("the NASA Lisbin", "body", fuzziness=1, operator="AND"), [1]),
    "automatic fuzziness": (MatchQuery("Lesbin", "body", fuzziness=None), [1]),
    "only a stop word": (MatchQuery("the", "body", fuzziness=1), []),
    "combined fields": (CombinedFieldsQuery("bread nasa", ["body", "title"], operator="AND"), [3]),
    "list": (MatchQuery("pear", "tags"), [1, 2]),
    "list of structs": (MatchQuery("alpha", "docs.text"), [1, 2]),
}


def found(table, query):
    return sorted(table.search(query, query_type="fts").to_arrow()["id"].to_pylist())


@pytest.fixture(scope="module", params=["no index", "no positions", "rows after the index"])
def notes(request, server, admin):
    name = server.put(NOTES[:1] if request.param == "rows after the index" else NOTES)
    if request.param != "no index":
        for column in ("body", "title", "tags", "docs.text"):
            server.dataset(name).create_scalar_index(column, "INVERTED", with_position=request.param != "no positions")
    if request.param == "rows after the index":
        lance.write_dataset(NOTES[1:], server.location(name), mode="append")
    return admin.connect().open_table(name)


@pytest.mark.parametrize(("query", "ids"), SEARCHES.values(), ids=SEARCHES)
def test_a_text_search_finds_its_rows_however_they_are_indexed(notes, query, ids):
    assert found(notes, query) == ids


@pytest.mark.sample
def test_a_search_with_no_index_keeps_to_the_callers_rules_and_changes_nothing(server, stranger):
    name = server.put(NOTES)
    table = server.person(grant(name, row_filter="id < 3", masks={"title": "redact"})).connect().open_table(name)
    assert table.search(MatchQuery("nasa", "body")).select(["id", "title"]).to_arrow().drop_columns(
        "_score"
    ).to_pylist() == [{"id": 1, "title": "***"}]
    with pytest.raises(Exception, match="masked"):
        found(table, CombinedFieldsQuery("bread", ["body", "title"]))
    stranger.post("sql", 403, sql=f"SELECT * FROM match('{name}', 'body', 'nasa')")
    assert (server.dataset(name).version, server.dataset(name).describe_indices()) == (1, [])


def test_a_branch_with_no_index_is_searched_as_it_stands(server, admin):
    name = server.put(NOTES)
    server.dataset(name).create_branch("wip").delete("id = 1")
    body = {"full_text_query": {"query": {"match": {"terms": "nasa", "column": "body"}}}, "branch": "wip"}
    assert [row["id"] for row in rows_of(post(admin, name, "query", **body))] == [3]


def test_a_default_index_stores_positions(server, admin):
    name = server.put(NOTES)
    run_job(admin, "index", name, column="body", type="inverted")
    phrase = lance.query.PhraseQuery("nasa keeps", "body")
    assert server.dataset(name).to_table(full_text_query=phrase)["id"].to_pylist() == [1]


def test_an_index_is_there_when_create_index_returns_and_can_tell_list_items_apart(server, admin):
    table = admin.connect().open_table(server.put(NOTES))
    table.create_index("docs.text", config=FTS(document_granularity="list_element"))
    assert [index.columns for index in table.list_indices()] == [["docs.text"]]
    hits = table.search("alpha", query_type="fts").to_list()
    assert sorted((hit["id"], hit["_doc_index"]) for hit in hits) == [(1, [0]), (2, [1])]


def test_a_search_works_while_the_first_index_is_being_built(server, admin):
    name = server.put(NOTES)
    table = admin.connect().open_table(name)
    job = submit_job(admin, "index", name, column="body", type="fts")
    assert found(table, "nasa") == [1, 3]
    assert ended(admin, job)["state"] == "succeeded"
