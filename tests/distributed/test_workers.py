"""A real server and two workers, which with ``--cluster`` share only PostgreSQL, Redis and S3."""

import pytest

from tests.support.data import NORTH_ONLY, customers
from tests.support.jobs import ended, log_of, run_job
from tests.support.server import Server, grant, wait_until
from tests.support.upkeep import fragments_of
from tests.support.workers import another_worker

PARTITIONS = 48  # far more than one worker finishes while the other is being called
# With one slot each, the worker that has a job cannot help it, and the other can.
SETTINGS = {"SPLIT_MIN_ROWS": 100, "SPLIT_SHARE_ROWS": 100, "JOB_CONCURRENCY": 1, "JOB_LEASE_SECONDS": 6}


@pytest.mark.sample
def test_two_workers_share_the_work_and_a_lost_partition_is_done_again(tmp_path, services):
    server = Server(tmp_path, **SETTINGS, REDIS_URL=services.new_broker(), AUTOPILOT_JOBS=0)
    with server, another_worker(server) as second:
        admin, rows = server.admin, customers(PARTITIONS * 100)
        server.put(rows, "big", max_rows_per_file=100)
        own = grant("north", "table:Create data:SelectTable data:InsertTable")
        ada = server.person(grant("big", **NORTH_ONLY, masks={"email": "redact"}), own)

        # A worker starts a process once it has claimed work. The helper is killed while its own still loads Lance.
        queued = ada.post("sql", 200, sql="CREATE TABLE north AS SELECT * FROM big", wait=False)
        workers = (second, *server.processes("worker"))
        wait_until(lambda: all(worker.children() for worker in workers), 200)
        owner, helper = sorted(workers, key=lambda worker: worker.children()[0].create_time())
        helper.kill()
        job = ended(ada, {"id": queued["results"][0]["job_id"]})
        assert (job["state"], job["attempt"], job["progress"]["shares"]) == ("succeeded", 1, None)
        assert any("stopped answering" in line for line in log_of(ada, job))
        partitions = admin.list_all(f"jobs/{job['id']}/shares")
        assert sorted(partition["attempt"] for partition in partitions) == [1] * (PARTITIONS - 1) + [2]
        finishers = {int(partition["worker"].rpartition(":")[2]) for partition in partitions}
        assert finishers & {owner.pid, helper.pid} == {owner.pid}  # a worker that was started again may have joined
        assert ada.list_all(f"jobs/{job['id']}/shares") == []
        server.person().get(f"jobs/{job['id']}/shares", 403)
        north = server.dataset("north")
        assert (north.version, north.to_table()["id"].to_pylist()) == (1, list(range(0, len(rows), 2)))
        assert set(north.to_table()["email"].to_pylist()) == {"***"}

        # A statement that waits for its job answers, and fails, as one without a job does.
        status = ada.post("sql", 200, sql="INSERT INTO north SELECT * FROM big WHERE id < 10")
        assert [*status["results"][0].values()] == ["ok", "INSERT", "lance.public.north", None, 2, 5]
        assert "already exists" in ada.post("sql", 409, sql="CREATE TABLE north AS SELECT * FROM big")["error"]

        compaction = run_job(admin, "optimize", "big", target_rows_per_fragment=len(rows) // 3)
        assert compaction["progress"]["shares"]["succeeded"] == 3
        assert run_job(admin, "index", "big", column="id")["progress"]["shares"]["succeeded"] == 3
        big = server.dataset("big")
        assert (fragments_of(big), big.describe_indices()[0].num_rows_indexed) == (3, len(rows))
        assert big.to_table(filter="id >= 0").sort_by("id") == rows
