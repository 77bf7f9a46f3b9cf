import random
from types import SimpleNamespace

import lance
import pytest

from lancegate.door.upkeep import index_builds
from lancegate.engine.upkeep import tiers
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.server import fresh_name, grant
from tests.support.upkeep import append, files_in


def listed_size(person, table):
    (listed,) = person.list_all("tables", search=table)
    return listed["size"]


@pytest.mark.parametrize("rows_each", [1, 100], ids=["many files", "one file"])
def test_a_size_counts_the_blobs_of_its_own_version(server, admin, rows_each):
    table = server.put(clips([noise(100_000, seed) for seed in range(10)]), max_rows_per_file=rows_each)
    first = sum(files_in(server.location(table) / "data").values())
    append(server, table, clips([noise(5_000_000), b"small", None], 10))
    both = sum(files_in(server.location(table) / "data").values())
    assert (first > 1_000_000, both > 6_000_000) == (True, True)
    assert admin.get(f"tables/{table}/health")["size"] == listed_size(admin, table) == both
    assert admin.get(f"tables/{table}", version=1)["size"] == first
    assert admin.connect().open_table(table).stats()["total_bytes"] == both
    assert listed_size(server.person(grant(table, **NORTH_ONLY)), table) is None


def test_a_branch_and_a_clone_count_the_blobs_that_they_borrow(server, admin):
    table, clone = server.put(clips([noise(1_000_000)])), fresh_name()
    lance.write_dataset(clips([noise(2_000_000)], 1), server.dataset(table).create_branch("dev"), mode="append")
    admin.post(f"tables/{table}/clones", name=clone, branch="dev")
    sizes = [listed_size(admin, table), admin.get(f"tables/{table}", branch="dev")["size"], listed_size(admin, clone)]
    assert [size // 100_000 for size in sizes] == [10, 30, 30]


def fragment(number, rows, deleted=0):
    return SimpleNamespace(id=number, physical_rows=rows, num_deletions=deleted, files=[])


@pytest.mark.parametrize("seed", range(3))
def test_merging_like_with_like_rewrites_a_row_a_few_times_and_leaves_few_fragments(seed):
    chance, table, written, rewritten = random.Random(seed), [], 0, 0
    for step in range(500):
        for _ in range(16):
            table.append(chance.choice([1, 1, 2, 10, 50]))
            written += table[-1]
        kept = sorted(tiers.left_alone([fragment(*each) for each in enumerate(table)], {}))
        merged = [sum(table[a + 1 : b]) for a, b in zip([-1, *kept], [*kept, len(table)], strict=True) if b > a + 1]
        table = [table[place] for place in kept] + merged  # Lance puts new fragments last
        rewritten += sum(merged)
        assert len(table) < 50, step
    assert sum(table) == written
    assert rewritten < 6 * written


def test_large_blobs_and_a_few_deleted_rows_are_not_worth_a_rewrite():
    rows = [fragment(number, 1) for number in range(8)]
    assert sorted(tiers.left_alone(rows, dict.fromkeys(range(8), tiers.LARGE_BYTES))) == list(range(8))
    assert (tiers.left_alone([fragment(0, 100, 20)], {}), tiers.left_alone([fragment(0, 100, 60)], {})) == ([0], [])


@pytest.mark.parametrize(
    ("size", "unindexed", "metric", "is_due"),
    [(2**20, 1, None, True), (2**30, 99, None, False), (2**30, 100, None, True), (2**30, 1, "l2", True)],
)
def test_a_large_index_is_written_anew_only_for_a_tenth_more_rows(size, unindexed, metric, is_due):
    index = SimpleNamespace(size=size, rows_indexed=1000, rows_unindexed=unindexed, metric=metric, can_be_extended=True)
    assert index_builds._is_worth_refreshing(index) == is_due  # noqa: SLF001
