"""A split index build or compaction gives what an unsplit one does."""

import lance
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancegate.door.automation.work import Piece, grouped
from tests.support.data import clips, customers, noise
from tests.support.upkeep import articles, fragments_of, vectors

pytestmark = pytest.mark.local
ROWS = articles(600)


def twins(lab, rows=ROWS, **options):
    names = [lab.put(rows, **options) for _ in range(2)]
    for name in names:
        lab.dataset(name).delete("id % 7 = 3")
    return names


def both_ways(lab, names, kind, **options):
    assert lab.partitions(lab.run(kind, names[0], **options)) == 3
    assert lab.partitions(lab.unsplit(lambda: lab.run(kind, names[1], **options))) == 0
    for dataset in (datasets := [lab.dataset(name) for name in names]):
        dataset.validate()
    assert datasets[0].version == datasets[1].version
    return datasets


def summary(lab, name):
    (index,) = lab.dataset(name).describe_indices()
    on_disk = {folder.name for folder in (lab.folder(name) / "_indices").iterdir()}
    assert on_disk == {str(segment.uuid) for segment in index.segments}
    details = {key: value for key, value in index.details.items() if key != "runtime_hints"}
    return index.index_type, index.num_rows_indexed, details


@given(st.lists(st.integers(0, 3_000_000), max_size=200), st.none() | st.integers(1, 8))
def test_every_fragment_is_in_one_partition_and_in_order(sizes, at_most):
    pieces = grouped([Piece(size, number) for number, size in enumerate(sizes)], at_most)
    assert [number for piece in pieces for number in piece.input] == list(range(len(sizes)))
    assert [piece.rows for piece in pieces] == [sum(sizes[number] for number in piece.input) for piece in pieces]
    assert len(pieces) <= (at_most or 64)


@pytest.mark.parametrize("stable", [False, True])
def test_split_scalar_indexes_find_the_same_rows(lab, stable):
    names = twins(lab, enable_stable_row_ids=stable)
    for kind, column, where in [
        ("btree", "origin.year", "origin.year BETWEEN 2003 AND 2005"),
        ("bitmap", "tenant", "tenant = 'south'"),
        ("label_list", "labels", "array_has_any(labels, ['north'])"),
        ("ngram", "body", "contains(body, 'note12')"),
        ("zonemap", "id", "id > 450"),
        ("bloomfilter", "email", "email = 'secret404@example.org'"),
    ]:
        split, whole = both_ways(lab, names, "index", column=column, type=kind)
        assert "ScalarIndexQuery" in split.scanner(filter=where).explain_plan(), kind
        assert split.to_table(filter=where) == whole.to_table(filter=where, use_scalar_index=False), kind
        assert len(split.to_table(filter=where))
    assert [len(index.segments) for index in split.describe_indices()] == [1] * 6


@pytest.mark.parametrize("stable", [False, True])
def test_a_split_text_index_gives_the_same_scores(lab, stable):
    body = [f"{'lantern ' * (n % 5)} by the {'quiet harbour ' * (n // 150)} note{n}" for n in range(600)]
    names = twins(lab, pa.table({"id": range(600), "body": body}), enable_stable_row_ids=stable)
    split, whole = both_ways(lab, names, "index", column="body", type="inverted", with_position=True)
    assert [len(each.describe_indices()[0].segments) for each in (split, whole)] == [3, 1]
    phrase, fuzzy = (
        lance.query.PhraseQuery("quiet harbour", "body"),
        lance.query.MatchQuery("qviet", "body", fuzziness=1),
    )
    for query in ("lantern harbour", "note599", phrase, fuzzy, phrase | lance.query.MatchQuery("lantern", "body")):
        hits = [each.to_table(["id", "_score"], full_text_query=query).sort_by("id") for each in (split, whole)]
        assert len(hits[0])
        assert hits[0]["id"] == hits[1]["id"]
        assert hits[0]["_score"].to_pylist() == pytest.approx(hits[1]["_score"].to_pylist())


@pytest.mark.parametrize(
    ("kind", "metric", "stable"),
    [
        ("ivf_flat", "l2", False),
        ("ivf_pq", "cosine", True),
        ("ivf_pq", "dot", False),
        ("ivf_rq", "l2", True),
        ("ivf_hnsw_flat", "cosine", True),
        ("ivf_hnsw_pq", "l2", False),
        ("ivf_hnsw_rq", "l2", False),
    ],
)
def test_a_split_vector_index_finds_the_same_neighbours_and_can_be_kept_up(lab, kind, metric, stable):
    names = twins(lab, enable_stable_row_ids=stable)
    split, whole = both_ways(lab, names, "index", column="vector", type=kind, metric=metric, num_partitions=3)
    assert summary(lab, names[0]) == summary(lab, names[1])
    assert len(split.describe_indices()[0].segments) == (3 if "hnsw" in kind else 1)

    def nearest(dataset, row, **options):
        query = {"column": "vector", "q": ROWS["vector"][row].as_py(), "k": 5, "metric": metric}
        return dataset.to_table(["id", "_distance"], nearest=query | options)["id"].to_pylist()

    thorough = {"nprobes": 3, "refine_factor": 20}
    for row in (0, 3, 333, 599):
        assert (
            nearest(split, row, **thorough) == nearest(whole, row, **thorough) == nearest(whole, row, use_index=False)
        )

    lab.put(articles(100, 600), names[0], mode="append")
    for chore in ("refresh_indexes", "optimize", "refresh_indexes"):
        assert lab.run(chore, names[0]).state == "succeeded"
    kept = lab.dataset(names[0])
    assert kept.describe_indices()[0].num_rows_indexed == kept.count_rows()
    assert nearest(kept, 333, **thorough) == nearest(kept, 333, use_index=False)


def test_a_partition_without_vectors_is_no_obstacle(lab):
    values = pa.array(ROWS["vector"].to_pylist()[:400] + [None] * 200, ROWS["vector"].type)
    names = twins(lab, pa.table({"id": range(600), "vector": values}))
    both_ways(lab, names, "index", column="vector", type="ivf_pq")
    assert summary(lab, names[0]) == summary(lab, names[1])


def test_what_cannot_be_split_is_built_whole_and_the_log_says_why(lab):
    halves = vectors(np.random.default_rng(0).random((600, 8)).astype("float16"))
    table = lab.put(ROWS.append_column("half", halves))
    for name, options, reason in [
        (table, {"column": "vector", "type": "ivf_sq"}, "one quantizer"),
        (table, {"column": "body", "type": "fm"}, "as long as building"),
        (table, {"column": "half", "type": "ivf_flat"}, "float32"),
        (lab.put(ROWS, max_rows_per_file=1000), {"column": "id"}, "only one partition"),
    ]:
        job = lab.run("index", name, **options)
        assert (lab.partitions(job), job.result["rows_indexed"]) == (0, 600)
        assert "It runs on one worker" in lab.log(job)
        assert reason in lab.log(job)
    small = lab.run("index", lab.put(customers(99), max_rows_per_file=10), column="id")
    assert lab.partitions(small) == 0
    assert "one worker" not in lab.log(small)


def test_too_few_vectors_fail_as_they_do_unsplit(lab):
    table = lab.put(pa.table({"vector": pa.array([None] * 600, ROWS["vector"].type)}))
    split = lab.run("index", table, column="vector", type="ivf_pq")
    whole = lab.unsplit(lambda: lab.run("index", table, column="vector", type="ivf_pq"))
    assert (split.state, split.error) == ("failed", whole.error)


@pytest.mark.parametrize(("stable", "defer"), [(False, False), (False, True), (True, False)])
def test_a_split_compaction_keeps_rows_blobs_ids_and_indexes(lab, stable, defer):
    blobs = [noise(70_000, n) if n % 97 == 0 else None if n % 11 == 0 else b"clip %d" % n for n in range(600)]
    names = twins(lab, clips(blobs), enable_stable_row_ids=stable, max_rows_per_file=50)
    for name in names:
        lab.dataset(name).create_scalar_index("id", "BTREE")
    before = lab.dataset(names[0]).to_table(["id"], with_row_id=True)
    split, whole = both_ways(lab, names, "optimize", target_rows_per_fragment=170, defer_index_remap=defer)
    assert fragments_of(split) == fragments_of(whole) == 3
    assert split.to_table(["id", "tenant"], with_row_id=True) == whole.to_table(["id", "tenant"], with_row_id=True)
    assert split.to_table(["id"], with_row_id=stable) == (before if stable else before.select(["id"]))
    assert split.to_table(["id"], filter="id >= 595")["id"].to_pylist() == [595, 596, 597, 599]
    ids = split.to_table(["id"])["id"].to_pylist()
    filled = [offset for offset, number in enumerate(ids) if blobs[number]]
    assert [file.read() for file in split.take_blobs("media", indices=filled)] == [blobs[ids[n]] for n in filled]


def test_a_writer_beside_a_split_compaction_loses_nothing(lab):
    table = lab.put(customers(600))
    lab.when_done(1, lambda job: lab.dataset(table).delete("id = 5"))
    job = lab.run("optimize", table, target_rows_per_fragment=200)
    assert (job.state, job.result["plans"]) == ("succeeded", 2)
    assert sorted(lab.dataset(table).to_table()["id"].to_pylist()) == [n for n in range(600) if n != 5]
    assert fragments_of(lab.dataset(table)) == 3


def test_rows_that_arrive_during_a_split_build_are_left_for_a_refresh(lab):
    table = lab.put(customers(600))
    lab.when_done(1, lambda job: lab.put(customers(50, 600), table, mode="append"))
    job = lab.run("index", table, column="id")
    assert (lab.partitions(job), job.result["rows_indexed"], job.result["rows_unindexed"]) == (3, 600, 50)
    assert lab.dataset(table).count_rows("id >= 590") == 60


def test_a_branch_is_built_and_compacted_apart_from_main(lab):
    table = lab.put(customers(600))
    lab.dataset(table).create_branch("work")
    assert lab.partitions(lab.run("optimize", table, branch="work", target_rows_per_fragment=200)) == 3
    assert lab.partitions(lab.run("index", table, branch="work", column="id")) == 3
    main, branch = lab.dataset(table), lab.dataset(table).checkout_version(("work", None))
    assert (main.version, fragments_of(branch), branch.describe_indices()[0].num_rows_indexed) == (1, 3, 600)
    assert branch.to_table(filter="id > 10") == main.to_table(filter="id > 10")
