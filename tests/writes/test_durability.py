"""An acknowledged write outlives a power cut, and simultaneous ones share what that costs."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import lance
import pyarrow as pa
import pytest

from lancegate.core.actions import Action
from lancegate.core.caller import Caller, RequestId
from lancegate.core.errors import Conflict, Unavailable
from lancegate.core.names import At, TableRef
from lancegate.core.processes.batching import Batcher
from lancegate.door.access import commits
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import catalogs, lifecycle
from lancegate.door.versions import publishing, references
from lancegate.door.writes import row_writes
from lancegate.door.writes.committing import Written
from lancegate.records.iam.models import User
from tests.support import disks
from tests.support.data import clips, noise
from tests.support.server import fresh_name, grant, wait_until
from tests.support.writes import blobs, keyed, send, stored, upsert

ADMIN = Caller("admin", "test")
ALL = [Action.DELETE, Action.SELECT, Action.PUBLISH, Action.BRANCH]


def new_table(root, rows):
    User.objects.create(name="admin", is_admin=True)
    catalogs.prepare_default(str(root))
    lifecycle.create_table(ADMIN, ref := TableRef.parse(fresh_name()), rows.to_reader())
    return ref, root / "public" / f"{ref.name}.lance"


@pytest.mark.local
@pytest.mark.parametrize("survives", [disks.JOURNAL, disks.NOTHING])
def test_rows_blobs_tags_and_a_publish_outlive_a_power_cut(transactional_db, tmp_path, survives):
    data = [noise(size) for size in (100, 200_000, 5_000_000)]
    with disks.Disk(tmp_path / "disk", "100M") as disk:
        ref, folder = new_table(disk.folder, clips(data))

        def table(branch=None):
            return open_table(ADMIN, ref, Action.INSERT, At(branch=branch), also=ALL)

        references.create_branch(table(), "dev")
        row_writes.delete(table("dev"), "id = 0")
        row_writes.insert(table("dev"), clips(data[1:2]).to_reader())
        publishing.publish_branch(table(), "dev")
        for name in ("kept", "gone"):
            references.create_tag(table(), name, At(1))
        references.delete_branch(table(), "dev")
        references.delete_tag(table(), "gone")
        disk.cut_power(survives)
        dataset = lance.dataset(folder)
        assert blobs(dataset) == {0: data[1], 1: data[1], 2: data[2]}
        assert (list(dataset.tags.list()), list(dataset.branches.list())) == (["kept"], [])


@pytest.mark.local
def test_inserts_that_wait_together_commit_together_and_each_is_found_by_its_repeat(transactional_db, tmp_path):
    ref, folder = new_table(tmp_path, keyed(1))
    table = open_table(ADMIN, ref, Action.INSERT)

    def insert(count):
        return row_writes.insert(table.for_request(RequestId(f"request {count}")), keyed(count, 10 * count).to_reader())

    batcher = row_writes._small_inserts  # noqa: SLF001
    with ThreadPoolExecutor() as pool, commits.lock(table):
        tries = [pool.submit(insert, 1)]
        wait_until(lambda: batcher._busy)  # noqa: SLF001
        for count in (2, 3, 4):
            tries.append(pool.submit(insert, count))
            wait_until(lambda: sum(map(len, batcher._waiting.values())) == len(tries) - 1)  # noqa: SLF001
    expected = [Written(2, 1), Written(3, 2), Written(3, 3), Written(3, 4)]
    assert [each.result() for each in tries] == expected
    assert [insert(count) for count in (1, 2, 3, 4)] == expected
    assert (lance.dataset(folder).count_rows(), len(lance.dataset(folder).get_fragments())) == (11, 3)


@pytest.mark.parametrize(("error", "runs"), [(Conflict("no"), 5), (Unavailable("maybe"), 2)])
def test_a_batch_is_taken_apart_only_if_it_surely_wrote_nothing(error, runs):
    seen, gate = [], threading.Event()

    def run(items):
        seen.append(items)
        gate.wait()
        if 2 in items:
            raise error
        return items

    batcher = Batcher(run)
    with ThreadPoolExecutor() as pool:
        tries = [pool.submit(batcher.submit, "group", 0)]
        wait_until(lambda: seen)
        tries += [pool.submit(batcher.submit, "group", item) for item in (1, 2, 3)]
        wait_until(lambda: len(batcher._waiting.get("group", ())) == 3)  # noqa: SLF001
        gate.set()
    assert [each.exception() is None for each in tries] == [True, runs == 5, False, runs == 5]
    assert len(seen) == runs


def test_simultaneous_writers_each_get_their_own_answer_and_their_own_name(server, admin):
    name = server.put(keyed(1))
    other = server.person(grant(name, "data:*"))
    calls = [(person, key) for key in range(12) for person in (admin, other)]
    random.Random(0).shuffle(calls)

    def insert(call):
        person, key = call
        return person.http.post(f"/api/v1/tables/{name}/rows", json={"rows": [{"id": key}]})

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(insert, calls))
    won = [(*call, reply.json()) for call, reply in zip(calls, replies, strict=True) if reply.status_code != 409]
    assert sorted(key for _, key, _ in won) == list(range(1, 12))
    dataset = server.dataset(name)
    for person, key, reply in won:
        assert reply["inserted"] == dataset.checkout_version(reply["version"]).count_rows(f"id = {key}") == 1
        assert dataset.read_transaction(reply["version"]).transaction_properties["lancegate.user"] == person.name


def test_simultaneous_upserts_to_the_log_all_arrive(server, admin):
    name = server.put(keyed(1).select(["id"]))
    send(admin, name, "set_lsm_write_spec", {"sharding": {"mode": "unsharded"}})
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda n: upsert(admin, name, pa.table({"id": range(n)}))["num_rows"], range(1, 25))
    assert list(replies) == list(range(1, 25))
    admin.delete(f"tables/{name}/lsm")
    assert stored(server, name)["id"].to_pylist() == list(range(24))
