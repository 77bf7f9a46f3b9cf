import threading

import lance
import pyarrow as pa
import pytest

from tests.support.data import clips, customers
from tests.support.jobs import ended, run_job, submit_job
from tests.support.upkeep import append, files_in, fragmented, fragments_of


def test_a_dry_run_gives_the_plan_and_writes_nothing(server, admin):
    table = fragmented(server, 6)
    server.dataset(table).delete("id < 3")
    before = files_in(server.location(table))
    plan = run_job(admin, "optimize", table, dry_run=True)["result"]
    assert (plan["fragments_to_rewrite"], plan["deleted_rows_to_drop"], plan["groups"][0]["rows"]) == (6, 3, 27)
    assert files_in(server.location(table)) == before
    result = run_job(admin, "optimize", table)["result"]
    assert (result["fragments_removed"], result["rows_rewritten"]) == (6, 27)


def test_the_target_size_and_the_smallest_group_are_heeded(server, admin):
    table = fragmented(server, 8)
    run_job(admin, "optimize", table, target_rows_per_fragment=20, min_input_files=5)
    assert server.dataset(table).version == 1
    run_job(admin, "optimize", table, target_rows_per_fragment=20, min_input_files=4)
    assert [fragment.physical_rows for fragment in server.dataset(table).get_fragments()] == [20, 20]


@pytest.mark.parametrize("stable", [False, True])
def test_indexes_still_answer_and_optimize_still_works_after_a_deferred_remap(server, admin, stable):
    table = fragmented(server, 4, enable_stable_row_ids=stable)
    server.dataset(table).create_scalar_index("id", "BTREE")
    run_job(admin, "optimize", table, defer_index_remap=True)
    dataset = server.dataset(table)
    assert (fragments_of(dataset), dataset.to_table(filter="id = 17")["id"].to_pylist()) == (1, [17])
    assert ("__lance_frag_reuse" in [index.name for index in dataset.describe_indices()]) != stable
    assert [index["name"] for index in admin.get(f"tables/{table}/indexes")["results"]] == ["id_idx"]
    admin.delete(f"tables/{table}/indexes/__lance_frag_reuse", 404)

    admin.post(f"tables/{table}/rows", rows=[{"id": 1000}])
    run_job(admin, "refresh_indexes", table)
    run_job(admin, "optimize", table)
    dataset = server.dataset(table)
    assert (fragments_of(dataset), dataset.count_rows("id IN (17, 1000)")) == (1, 2)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("optimize", {"window_hours": 0}),
        ("optimize", {"window_cooldown_minutes": 60, "window_hours": 1}),
        ("optimize", {"min_input_files": 0}),
        ("optimize", {"dryrun": True}),
        ("vacuum", {"retain_last": 0}),
        ("vacuum", {"older_than_days": "NaN"}),
        ("vacuum", {"older_than_days": 1e12}),
        ("vacuum", {"older_than_days": False}),
    ],
)
def test_a_bad_option_is_named(server, admin, kind, options):
    refusal = admin.post("jobs", 400, kind=kind, table=server.put(customers()), options=options)
    assert next(iter(options)) in refusal["error"]


def test_two_compactions_amid_deletes_undo_none_and_leave_no_stray_files(server, admin):
    table = fragmented(server, 200, 1)
    deleter = threading.Thread(target=lambda: [server.dataset(table).delete(f"id = {n * 4}") for n in range(50)])
    deleter.start()
    jobs = [ended(admin, job) for job in [submit_job(admin, "optimize", table) for _ in range(2)]]
    deleter.join()
    assert all(job["state"] == "succeeded" or "UPKEEP_PLANS" in job["error"] for job in jobs)
    assert jobs[0]["finished_at"] <= jobs[1]["started_at"]
    run_job(admin, "optimize", table)
    run_job(admin, "vacuum", table, retain_last=1)
    dataset = server.dataset(table)
    assert sorted(dataset.to_table()["id"].to_pylist()) == [number for number in range(200) if number % 4]
    assert len(files_in(server.location(table) / "data")) == fragments_of(dataset)


@pytest.mark.parametrize("storage", ["2.0", "2.1", "2.2"])
def test_blobs_that_follow_a_null_or_an_empty_one_survive(server, admin, storage):
    def rows(blobs, first):
        if storage == "2.2":
            return clips(blobs, first)
        legacy = pa.field("media", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
        return pa.table([range(first, first + len(blobs)), blobs], pa.schema([("id", pa.int64()), legacy]))

    table = server.put(rows([b"AA", None, b"", b"BB"], 0), data_storage_version=storage)
    append(server, table, rows([b"CC"], 4))
    assert run_job(admin, "optimize", table)["result"]["fragments_added"] == 1
    run_job(admin, "vacuum", table, retain_last=1)
    assert [admin.blob(table, key).content for key in range(5)] == [b"AA", b"", b"", b"BB", b"CC"]
    assert [admin.blob(table, key, {"range": "bytes=0-0"}).status_code for key in range(4)] == [206, 204, 416, 206]


def test_upkeep_of_a_branch_leaves_main_alone(server, admin):
    table = fragmented(server, 4)
    lance.write_dataset(customers(5, 20), server.dataset(table).create_branch("dev"), mode="append")
    run_job(admin, "optimize", table, branch="dev")
    assert run_job(admin, "vacuum", table, branch="dev", retain_last=1)["result"]["versions_removed"] == 3
    main = server.dataset(table)
    branch = main.checkout_version(("dev", None))
    assert (main.version, fragments_of(main), main.to_table()) == (1, 4, customers(20))
    assert (fragments_of(branch), branch.to_table().sort_by("id")) == (1, customers(25))
