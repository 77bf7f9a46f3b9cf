"""The LangChain and LlamaIndex vector stores."""

import pyarrow as pa
import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_tests.integration_tests.vectorstores import VectorStoreIntegrationTests

from lancegate.client import ServerError, Session
from lancegate.client.documents import Documents, Stored
from lancegate.client.langchain import LancegateVectorStore
from tests.support.data import NORTH_ONLY
from tests.support.server import fresh_name, grant

EMBEDDING = DeterministicFakeEmbedding(size=6)
GOVERNED = {"metadata_columns": {"tenant": pa.string(), "author": pa.string()}}
TEXTS = ["a bright lantern", "a quiet harbour", "the lantern room"]
METADATA = [
    {"tenant": tenant, "author": "secret", "year": 2020 + n} for n, tenant in enumerate(["north"] * 2 + ["south"])
]


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
class TestLangChainsOwnSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, client):
        return LancegateVectorStore(client, fresh_name(), self.get_embeddings())


@pytest.mark.parametrize("columns", [{}, {"n": pa.int64(), "it's": pa.string(), "tags": pa.list_(pa.string())}])
def test_filters_mean_the_same_on_a_column_and_inside_json(client, columns):
    documents, odd = Documents(client, fresh_name(), metadata_columns=columns), """x' OR "é\\"""
    metadata = [{"n": 1, "it's": odd, "tags": ["p", "q"]}, {"n": 2, "it's": "Plain", "tags": ["q"]}, {}]
    documents.add([Stored(name, "text", each, [1, 1]) for name, each in zip("abc", metadata, strict=True)])
    assert [each.metadata for each in documents.get()] == metadata
    cases = [
        ({"it's": odd}, "a"),
        ({"n": {"$gte": 1, "$lt": 1.5}}, "a"),
        ({"n": {"$ne": 1}}, "bc"),
        ({"n": {"$in": list(range(2, 2000))}}, "b"),
        ({"n": {"$nin": []}}, "abc"),
        ({"$or": [{"n": 2}, {"$not": {"tags": {"$any": ["q", "r"]}}}]}, "bc"),
        ({"tags": {"$all": ["p", "q"]}}, "a"),
        ({"it's": {"$text": 'OR "'}}, "a"),
        ({"it's": {"$itext": "PLA"}}, "b"),
        ({"tags": {"$empty": True}, "n": None}, "c"),
        ("id > 'a'", "bc"),
    ]
    for wanted, expected in cases:
        found = documents.search("vector", 5, vector=[1, 0], filter=wanted)
        assert "".join(sorted(each.id for each in found)) == expected, wanted
    with pytest.raises(ValueError, match="no operator"):
        documents.get(filter={"n": {"$near": 1}})


def test_langchain_searches_and_deletes_under_the_callers_rules(server, client, stranger):
    name = fresh_name()
    store = LancegateVectorStore.from_texts(
        TEXTS, EMBEDDING, METADATA, ids=list("abc"), session=client, table=name, **GOVERNED
    )
    user = server.person(grant(name, "data:*", **NORTH_ONLY, masks={"author": "redact"}))
    theirs = LancegateVectorStore(Session(server.url, user.key), name, EMBEDDING, hybrid=True)
    first, second = theirs.as_retriever().invoke("lantern")
    assert (first.id, second.id, first.metadata) == ("a", "b", {"tenant": "north", "author": "***", "year": 2020})
    ((best, score),) = store.similarity_search_with_relevance_scores(TEXTS[2], k=1)
    assert (best.id, score) == ("c", pytest.approx(1))
    assert len(store.max_marginal_relevance_search("lantern", k=2)) == 2
    theirs.delete(filter={"year": {"$gt": 2020}})
    assert [each.id for each in store.get_by_ids(list("cba"))] == ["c", "a"]
    with pytest.raises(ServerError, match="not allowed"):
        LancegateVectorStore(Session(server.url, stranger.key), name, EMBEDDING).similarity_search("lantern")


def test_llama_index_searches_and_deletes_under_the_callers_rules(server, client):
    from llama_index.core import Document, MockEmbedding, StorageContext, VectorStoreIndex
    from llama_index.core.node_parser import SentenceSplitter
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

    from lancegate.client.llama_index import LancegateVectorStore

    name, model = fresh_name(), MockEmbedding(embed_dim=4)
    store = LancegateVectorStore(client, name, **GOVERNED)
    sources = [
        Document(id_=key, text=text, metadata=each) for key, text, each in zip("abc", TEXTS, METADATA, strict=True)
    ]
    nodes = SentenceSplitter(tokenizer=str.split).get_nodes_from_documents(sources)
    context = StorageContext.from_defaults(vector_store=store)
    index = VectorStoreIndex(
        nodes, storage_context=context, embed_model=model, transformations=[SentenceSplitter(tokenizer=str.split)]
    )

    def found(index, **options):
        return [each.node for each in index.as_retriever(similarity_top_k=3, **options).retrieve("lantern")]

    assert {node.ref_doc_id for node in found(index, vector_store_query_mode="text_search")} == {"a", "c"}
    recent = MetadataFilters(filters=[MetadataFilter(key="year", value=2021, operator=">")])
    assert [(node.text, node.metadata) for node in found(index, filters=recent)] == [(TEXTS[2], METADATA[2])]
    user = server.person(grant(name, **NORTH_ONLY, masks={"author": "redact"}))
    theirs = VectorStoreIndex.from_vector_store(LancegateVectorStore(Session(server.url, user.key), name), model)
    seen = found(theirs, vector_store_query_mode="hybrid")
    assert [node.ref_doc_id for node in seen] == ["a", "b"]
    assert not any("secret" in node.to_json() for node in seen)
    index.delete_ref_doc("a")
    store.delete_nodes(filters=recent)
    assert [node.node_id for node in store.get_nodes()] == [nodes[1].node_id]
    store.clear()
    assert store.get_nodes() == []
