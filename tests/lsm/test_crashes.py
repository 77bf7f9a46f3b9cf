"""A server that checkpoints and collects all the time, while its processes are killed or fenced."""

import random
import threading
import time
from contextlib import suppress
from itertools import count

import psutil
import pytest

from lancegate.engine.lsm import compaction
from tests.support.clients import post
from tests.support.jobs import ended, run_job, submit_job
from tests.support.lsm import LocalTable, enabled_table, keyed, notes, post_upsert
from tests.support.server import Server, wait_until

LIMITS = {"LSM_MAX_UPSERT_BYTES": 20_000, "LSM_MAX_FRESH_BYTES": 30_000, "WRITER_WAIT_SECONDS": 0}


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    settings = {"LSM_CHECKPOINT_ROWS": 50, "LSM_CHECKPOINT_SECONDS": 8, "LSM_GRACE_SECONDS": 2, **LIMITS}
    with Server(tmp_path_factory.mktemp("eager"), **settings) as running:
        yield running


def kill(server, role):
    (process,) = wait_until(lambda: server.processes(role))
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()


def fresh_rows(server, name):
    return server.admin.get(f"tables/{name}/lsm")["stats"]["fresh_rows"]


def test_a_checkpoint_starts_by_itself_and_its_files_are_collected(eager):
    name = enabled_table(eager, sharding="unsharded")
    assert post_upsert(eager.admin, name, keyed([20])).is_success
    wait_until(lambda: eager.dataset(name).count_rows() == 11, 200)
    jobs = eager.admin.list_all("jobs", table=name)
    assert [(job["kind"], job["user"]) for job in jobs] == [("checkpoint", "system")]
    (shard,) = eager.location(name).glob("*mem_wal/*")
    wait_until(lambda: not [*shard.glob("*_gen_*"), *shard.glob("wal/*")], 200)
    assert post_upsert(eager.admin, name, keyed([21])).is_success
    assert len(eager.admin.rows(name)) == 12


def test_large_upserts_are_commits_and_a_large_backlog_is_drained_by_its_writers(eager):
    name = enabled_table(eager, sharding="unsharded")
    assert "LSM_MAX_UPSERT_BYTES" in post_upsert(eager.admin, name, keyed(range(1000)), use_rte="true").text
    assert post_upsert(eager.admin, name, keyed(range(1000))).json()["num_inserted_rows"] == 990
    for first in range(1000, 2200, 400):
        assert post_upsert(eager.admin, name, keyed(range(first, first + 400))).json()["version"] == 0
        assert fresh_rows(eager, name) <= 400


def test_a_fenced_writer_answers_429_and_then_takes_its_bucket_back(eager):
    name = enabled_table(eager, sharding="unsharded")
    rival = LocalTable(eager.location(name)).owner()

    def is_refused():
        """An automatic checkpoint may come in between, and leave the server no writer to be fenced."""
        assert post_upsert(eager.admin, name, keyed([20], "first")).is_success
        rival.put(keyed([21], "rival"))
        status = post_upsert(eager.admin, name, keyed([22], "second")).status_code
        rival.close()
        return status == 429

    wait_until(is_refused)
    assert post_upsert(eager.admin, name, keyed([22], "second")).is_success
    assert notes(eager.admin.rows(name, filter="id >= 20")) == {20: "first", 21: "rival", 22: "second"}


def test_reads_go_on_without_the_writer_and_clients_are_told_to_retry(eager):
    name = enabled_table(eager, sharding="unsharded")
    assert post_upsert(eager.admin, name, keyed([20])).is_success
    supervisor = eager.processes()[0]
    supervisor.suspend()
    try:
        kill(eager, "writer")
        assert post_upsert(eager.admin, name, keyed([21])).status_code == 429
        assert len(eager.admin.rows(name)) == 11
        if compaction.needs_sealing(LocalTable(eager.location(name)).memwal):  # no checkpoint came first
            assert post(eager.admin, name, "flush_lsm").status_code == 503
    finally:
        supervisor.resume()
    wait_until(lambda: post_upsert(eager.admin, name, keyed([21])).is_success, 200)


def test_no_acknowledged_write_is_lost_when_the_writer_and_the_worker_are_killed(eager):
    name, numbers = enabled_table(eager, 40), random.Random(6)
    # For each key: the last step that was acknowledged, and every later one that was tried and so may have landed.
    possible = {key: {"old"} for key in range(40)}
    statuses, done = [], threading.Event()

    def write():
        keys = random.Random(7)
        for step in count():
            ids, note = keys.sample(range(60), 6), f"step {step}"
            statuses.append(post_upsert(eager.admin, name, keyed(ids, note)).status_code)
            for key in ids:
                possible[key] = {note} | (set() if statuses[-1] == 200 else possible.get(key, {None}))
            if done.wait(0.03 if statuses[-1] == 200 else 0.3):
                return

    def differences(rows):
        found = notes(rows)
        return {key: found.get(key) for key in range(60) if found.get(key) not in possible.get(key, {None})}

    writer, jobs = threading.Thread(target=write), []
    writer.start()
    try:
        for role in ("writer", "worker", "writer"):
            target = statuses.count(200) + numbers.randint(5, 15)
            wait_until(lambda: statuses.count(200) >= target, 200)  # noqa: B023
            jobs.append(submit_job(eager.admin, "checkpoint", name))
            time.sleep(numbers.uniform(0, 0.4))
            kill(eager, role)
        target = statuses.count(200) + 5
        wait_until(lambda: statuses.count(200) >= target, 200)
    finally:
        done.set()
        writer.join()
    assert set(statuses) == {200, 429}
    assert differences(eager.admin.rows(name)) == {}
    assert [ended(eager.admin, job)["error"] for job in jobs] == [None] * 3
    run_job(eager.admin, "checkpoint", name)
    assert (differences(eager.dataset(name).to_table()), fresh_rows(eager, name)) == ({}, 0)
