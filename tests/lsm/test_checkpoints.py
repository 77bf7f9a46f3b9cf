"""Checkpoints, from each place that starts one, while upserts go on."""

import json
import subprocess
import threading
from contextlib import contextmanager
from itertools import count

import pytest

from tests.support.clients import old_python
from tests.support.jobs import ended, run_job, submit_job
from tests.support.lsm import enabled_table, keyed, notes, post_upsert
from tests.support.server import remove_tree, run_command, wait_until

OLD_CLIENT = """
import os, sys, lancedb
url, key, name = sys.argv[1:]
table = lancedb.connect("db://lance", api_key=key, host_override=url).open_table(name)
assert table.get_lsm_write_spec().num_buckets == 4
table.checkpoint_lsm()
assert len(table.get_lsm_stats()["buckets"]) == 4
os._exit(0)  # lancedb 0.38 sometimes crashes while the interpreter shuts down
"""


@contextmanager
def constant_upserts(person, name):
    """Gives the ids that are acknowledged so far."""
    acknowledged, done = [], threading.Event()

    def write():
        for first in count(100, 8):
            assert post_upsert(person, name, keyed(range(first, first + 8))).is_success
            acknowledged.extend(range(first, first + 8))
            if done.wait(0.2):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        wait_until(lambda: len(acknowledged) > 32)
        yield acknowledged
        assert writer.is_alive()
    finally:
        done.set()
        writer.join()


def by_job(server, name):
    job = run_job(server.admin, "checkpoint", name)
    buckets = job["result"]["buckets"]
    assert [bucket["compacted_generation"] >= bucket["target_generation"] for bucket in buckets] == [True] * 4
    log = str(server.admin.get(f"jobs/{job['id']}/log"))
    assert all(bucket["shard_id"] in log for bucket in buckets)


def by_command(server, name):
    done = run_command("checkpoint", name, URL=server.url, KEY=server.admin.key)
    assert json.loads(done.stdout)["rows"] > 32, done.stderr


def by_client(server, name):
    server.admin.connect().open_table(name).checkpoint_rte()


def by_old_client(server, name):
    subprocess.run([old_python(), "-c", OLD_CLIENT, server.url, server.admin.key, name], check=True, timeout=200)


@pytest.mark.parametrize("checkpoint", [by_job, by_command, by_client, by_old_client])
def test_a_checkpoint_ends_under_constant_upserts_with_every_earlier_row_in_the_base(server, admin, checkpoint):
    name = enabled_table(server)
    with constant_upserts(admin, name) as acknowledged:
        earlier = set(acknowledged)
        checkpoint(server, name)
        assert earlier <= notes(server.dataset(name).to_table()).keys()
    assert admin.get(f"tables/{name}/count")["count"] == 10 + len(acknowledged)


def test_a_checkpoint_with_nothing_to_do_makes_no_version(server, admin):
    name = enabled_table(server)
    assert run_job(admin, "checkpoint", name)["result"] == {"version": 2, "rows": 0, "buckets": []}
    admin.post("jobs", 400, kind="checkpoint", table=name, options={"force": True})


def test_a_checkpoint_fails_on_a_missing_generation_and_the_table_can_still_be_dropped(server, admin):
    name = enabled_table(server, sharding="unsharded")
    post_upsert(admin, name, keyed([20]))
    admin.post(f"tables/{name}/lsm/flush", 204)
    remove_tree(next(server.location(name).glob("*mem_wal/*/*_gen_1")))
    job = ended(admin, submit_job(admin, "checkpoint", name))
    assert (job["state"], "missing or damaged" in job["error"]) == ("failed", True)
    admin.get(f"tables/{name}/rows", 422)
    admin.connect().drop_table(name)
