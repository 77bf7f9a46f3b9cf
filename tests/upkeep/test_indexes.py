import lance
import numpy as np
import pyarrow as pa
import pytest

from lancegate.core.index_types import TYPES
from tests.support.data import NORTH_ONLY
from tests.support.jobs import ended, run_job, submit_job
from tests.support.server import grant
from tests.support.upkeep import append, articles, files_in, vectors

MAINTAIN = "data:SelectTable table:Maintain"
SCALARS = {
    "btree": ("id", "id = 7"),
    "bitmap": ("origin.year", "origin.year = 2003"),
    "zonemap": ("id", "id = 7"),
    "bloomfilter": ("id", "id = 7"),
    "label_list": ("labels", "array_has_any(labels, ['north'])"),
    "ngram": ("body", "contains(body, 'note12')"),
    "fm": ("body", "contains(body, 'note12')"),
}
SENTENCES = [
    "나는 학교에서 한국어를 공부합니다",
    "我们在北京大学学习中文",
    "東京都の天気は晴れです",
    "The quick brown foxes",
]


@pytest.fixture(scope="module")
def untouched(server):
    return server.put(articles())


def listed(person, table, **query):
    return {index["name"]: index for index in person.get(f"tables/{table}/indexes", **query)["results"]}


def found(dataset, words):
    return dataset.to_table(full_text_query=words, columns=["body", "_score"])["body"].to_pylist()


@pytest.mark.parametrize("kind", SCALARS)
def test_filters_use_each_scalar_type_and_give_the_same_rows(server, admin, kind):
    table, (column, where) = server.put(articles()), SCALARS[kind]
    expected = server.dataset(table).to_table(filter=where)
    run_job(admin, "index", table, column=column, type=kind)
    scanner = server.dataset(table).scanner(filter=where)
    assert f"{column}_idx" in scanner.explain_plan()
    assert scanner.to_table().sort_by("id") == expected
    assert listed(admin, table)[f"{column}_idx"]["type"] == kind


@pytest.mark.parametrize("kind", [name for name in TYPES if TYPES[name].is_vector])
def test_each_vector_type_finds_a_row_by_its_own_vector(server, admin, kind):
    rows, metric = articles(), "cosine" if "hnsw" in kind else "l2"
    table = server.put(rows)
    run_job(admin, "index", table, column="vector", index_type=kind.upper(), metric_type=metric, max_iterations=5)
    scanner = server.dataset(table).scanner(nearest={"column": "vector", "q": rows["vector"][7].as_py(), "k": 3})
    assert "ANN" in scanner.explain_plan()
    assert 7 in scanner.to_table()["id"].to_pylist()
    index = admin.get(f"tables/{table}/indexes/vector_idx")
    assert (index["type"], index["metric"], index["rows_indexed"]) == (kind, metric, 400)


def test_the_type_and_metric_suit_the_column_when_left_out(server, admin):
    bits = vectors(np.random.default_rng(0).integers(0, 256, (400, 8), dtype="uint8"))
    table = server.put(articles().append_column("bits", bits))
    for column in ("id", "labels", "vector", "bits"):
        run_job(admin, "index", table, column=column)
    assert {name: (index["type"], index["metric"]) for name, index in listed(admin, table).items()} == {
        "id_idx": ("btree", None),
        "labels_idx": ("label_list", None),
        "vector_idx": ("ivf_flat", "l2"),
        "bits_idx": ("ivf_flat", "hamming"),
    }


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"column": "nope"}, "nope"),
        ({"column": "origin.nope"}, "origin.nope"),
        ({"column": "id", "type": "hash"}, "hash"),
        ({"column": "id", "type": "inverted"}, "int64"),
        ({"column": "id", "type": "btree", "metric": "l2"}, "metric"),
        ({"column": "id", "name": "__lance_frag_reuse"}, "__lance_"),
        ({"column": "vector", "ivf_centroids_file": "centroids.npy"}, "ivf_centroids_file"),
        ({"column": "vector", "metric": "hamming"}, "metric"),
        ({"column": "vector", "num_partitions": 0}, "num_partitions"),
        ({"column": "vector", "type": "ivf_pq", "num_sub_vectors": 5}, "num_sub_vectors"),
        ({"column": "vector", "type": "ivf_pq", "num_bits": 6}, "num_bits"),
        ({"column": "body", "type": "fts", "language": "Klingon"}, "language"),
        ({"column": "body", "type": "fts", "base_tokenizer": "jieba/../default"}, "not a tokenizer"),
        ({"column": "body", "type": "fts", "base_tokenizer": "ngram", "with_position": True}, "with_position"),
        ({"column": "body", "type": "fts", "base_tokenizer": "lindera/ko-dic"}, "lancegate dictionary ko-dic"),
    ],
)
def test_options_that_cannot_work_are_named_before_anything_is_queued(admin, untouched, options, named):
    assert named in admin.post("jobs", 400, kind="index", table=untouched, options=options)["error"]
    assert admin.get("jobs", table=untouched)["results"] == []


@pytest.mark.parametrize(
    ("values", "kind", "reason"),
    [
        (np.zeros((0, 8)), "ivf_pq", "256 rows"),
        (np.ones((100, 8)), "ivf_pq", "256 rows"),
        (np.full((300, 8), np.nan), "ivf_flat", "nothing to index"),
    ],
)
def test_a_build_that_can_index_nothing_says_why_and_leaves_no_trace(server, admin, values, kind, reason):
    table = server.put(pa.table({"vector": vectors(values.astype("float32"))}))
    before = files_in(server.location(table))
    job = ended(admin, submit_job(admin, "index", table, column="vector", type=kind))
    assert (job["state"], reason in job["error"]) == ("failed", True)
    assert files_in(server.location(table)) == before


def test_an_empty_table_takes_an_index_on_request_and_a_refresh_fills_it(server, admin):
    table = server.put(articles().slice(0, 0))
    assert ended(admin, submit_job(admin, "index", table, column="body", type="fts"))["state"] == "failed"
    run_job(admin, "index", table, column="body", type="fts", allow_empty=True)
    append(server, table, articles(10))
    assert listed(admin, table)["body_idx"]["rows_unindexed"] == 10
    assert run_job(admin, "refresh_indexes", table)["result"]["refreshed"]
    assert listed(admin, table)["body_idx"]["rows_unindexed"] == 0
    assert found(server.dataset(table), "note7") == ["note7 on the quick fox"]
    assert run_job(admin, "refresh_indexes", table)["result"] == {
        "indexes": ["body_idx"],
        "refreshed": False,
        "version": 4,
    }


def test_vectors_of_nan_do_not_stop_upkeep(server, admin):
    table = server.put(pa.table({"vector": vectors(np.random.default_rng(0).random((512, 8), dtype="float32"))}))
    run_job(admin, "index", table, column="vector", type="ivf_pq", max_iterations=5)
    append(server, table, pa.table({"vector": vectors(np.full((10, 8), np.nan, dtype="float32"))}))
    run_job(admin, "refresh_indexes", table)
    run_job(admin, "optimize", table)
    assert listed(admin, table)["vector_idx"]["rows_unindexed"] == 0
    assert len(admin.rows(table)) == 522


def test_a_name_is_replaced_kept_or_refused_as_asked(server, admin):
    table = server.put(articles())
    run_job(admin, "index", table, column="id", type="btree", name="key")
    admin.post("jobs", 409, kind="index", table=table, options={"column": "id", "name": "key", "replace": False})
    admin.post("jobs", 409, kind="index", table=table, options={"column": "tenant", "name": "key"})
    assert not run_job(admin, "index", table, column="id", name="key", replace=False, exist_ok=True)["result"]["built"]
    run_job(admin, "index", table, column="id", type="bitmap", name="key")
    assert [(index["type"], index["segments"]) for index in listed(admin, table).values()] == [("bitmap", 1)]
    admin.post(f"tables/{table}/indexes/key/prewarm", 204)
    admin.delete(f"tables/{table}/indexes/key")
    assert admin.delete(f"tables/{table}/indexes/key", 404)["code"] == 6
    assert list(listed(admin, table, version=3)) == ["key"]
    admin.delete(f"tables/{table}/indexes/key?version=3", 400)


@pytest.mark.parametrize(
    ("rows", "tokenizer", "searches"),
    [
        ([0, 1, 2, 3], None, {"학교": 0, "한국어": 0, "北京": 1, "中文": 1, "天気": 2}),
        ([1, 2, 3], None, {"北京": 1, "天気": 2, "fox": 3}),
        ([1, 3], "jieba/default", {"学习": 1, "中文": 1}),
    ],
)
def test_text_search_finds_words_inside_sentences_without_spaces(server, admin, rows, tokenizer, searches):
    if tokenizer:
        pytest.importorskip("jieba")
    table = server.put(pa.table({"body": [SENTENCES[row] for row in rows]}))
    run_job(admin, "index", table, column="body", type="inverted", base_tokenizer=tokenizer)
    dataset = server.dataset(table)
    assert {words: found(dataset, words) for words in searches} == {w: [SENTENCES[n]] for w, n in searches.items()}


def test_positions_let_a_search_find_a_phrase(server, admin):
    table = server.put(pa.table({"body": ["brown fox", "fox brown"]}))
    run_job(admin, "index", table, column="body", type="FTS", with_position=True, lance_tokenizer="text", stem=None)
    assert found(server.dataset(table), lance.query.PhraseQuery("brown fox", "body")) == ["brown fox"]


def test_a_branch_has_indexes_of_its_own(server, admin):
    table = server.put(articles())
    branch = server.dataset(table).create_branch("dev")
    run_job(admin, "index", table, column="id", branch="dev")
    lance.write_dataset(articles(5, 400), branch.checkout_version(("dev", None)), mode="append")
    run_job(admin, "refresh_indexes", table, name="id_idx", branch="dev")
    assert listed(admin, table, branch="dev")["id_idx"]["rows_indexed"] == 405
    admin.delete(f"tables/{table}/indexes/id_idx?branch=dev")
    assert (listed(admin, table, branch="dev"), server.dataset(table).version) == ({}, 1)
    admin.post("jobs", 404, kind="index", table=table, options={"column": "id", "branch": "nope"})


def test_a_restricted_maintainer_gets_no_counts_and_nothing_of_a_masked_column(server, admin, stranger):
    table = server.put(articles())
    server.dataset(table).create_scalar_index("email", "BTREE")
    user = server.person(grant(table, MAINTAIN, masks={"email": "redact", "origin.year": "null"}, **NORTH_ONLY))
    job = run_job(user, "index", table, column="id")
    assert job["result"] is None
    assert "400" not in str([line["text"] for line in user.get(f"jobs/{job['id']}/log")["results"]])
    (index,) = listed(user, table).values()
    assert [index[name] for name in ("name", "rows_indexed", "rows_unindexed", "size")] == ["id_idx", None, None, None]
    for column in ("email", "origin.year"):
        user.post("jobs", 403, kind="index", table=table, options={"column": column})
    user.delete(f"tables/{table}/indexes/email_idx", 404)
    user.post("jobs", 404, kind="refresh_indexes", table=table, options={"name": "email_idx"})

    server.person(grant(table)).delete(f"tables/{table}/indexes/id_idx", 403)
    assert set(listed(server.person(grant(table, "table:Maintain")), table)) == {"email_idx", "id_idx"}
    for name in (table, "missing"):
        stranger.get(f"tables/{name}/indexes", 403)
        stranger.post(f"tables/{name}/indexes/id_idx/prewarm", 403)
