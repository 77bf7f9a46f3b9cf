import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support.data import customers
from tests.support.server import Server, fresh_name, wait_until
from tests.support.sql import ENDLESS, refusal, values

MIB = 2**20


def sql_processes(server):
    found = []
    for process in server.processes():
        try:
            found += [process] * ("lancegate.site.sql_process" in process.cmdline())
        except psutil.Error:
            continue
    return found


def busy_process(server, before):
    """The SQL process that has worked for a while since ``before``."""

    def find():
        return [each for each in sql_processes(server) if each.cpu_times().user > before.get(each.pid, 1e9) + 0.3]

    return wait_until(find)[0]


def warmed(server):
    assert values(server.admin, "SELECT 1") == [1]
    return {each.pid: each.cpu_times().user for each in sql_processes(server)}


def test_no_process_is_started_for_a_query_or_an_error(server, admin):
    before = warmed(server)
    refusal(admin, "SELECT 1 / 0")
    assert warmed(server).keys() == before.keys()


def test_a_canceled_write_ends_its_process_and_changes_nothing(server, admin, stranger):
    name, query_id, before = server.put(customers()), fresh_name(), warmed(server)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(refusal, admin, f"UPDATE {name} SET id = ({ENDLESS})", query_id=query_id)
        stranger.post(f"sql/{query_id}/cancel", 204)
        process = busy_process(server, before)
        assert not answer.done()
        admin.post(f"sql/{query_id}/cancel", 204)
        assert "canceled" in answer.result()
    assert not process.is_running()
    assert values(admin, f"DELETE FROM {name} WHERE id = 0") == ["ok"]
    assert server.dataset(name).version == 2


def test_a_query_ends_when_its_client_hangs_up(server, admin):
    before = warmed(server)
    with pytest.raises(httpx.ReadTimeout):
        admin.http.post("/api/v1/sql", json={"sql": ENDLESS}, timeout=httpx.Timeout(60, read=1))
    wait_until(lambda: {each.pid for each in sql_processes(server)} < before.keys(), 30)


def test_a_crash_of_the_engine_ends_only_its_query(server, admin):
    before = warmed(server)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(refusal, admin, ENDLESS)
        os.kill(busy_process(server, before).pid, signal.SIGKILL)
        assert "crashed" in answer.result()
    assert values(admin, "SELECT 1") == [1]


def test_each_limit_is_named_when_a_query_passes_it(tmp_path):
    limits = {"SQL_SECONDS": 12, "SQL_MEMORY_BYTES": 200 * MIB, "SQL_RESULT_BYTES": MIB}
    with Server(tmp_path, **limits) as server:
        assert sql_processes(server) == []
        admin = server.admin
        assert "LANCEGATE_SQL_RESULT_BYTES" in refusal(admin, "SELECT * FROM generate_series(1, 1000000)", 413)
        for hungry in (
            "SELECT count(DISTINCT repeat(CAST(value AS text), 500)) FROM generate_series(1, 100000000)",
            "SELECT max(md5(repeat(CAST(value AS text), 40000))) FROM generate_series(1, 100000000)",
        ):
            assert "LANCEGATE_SQL_MEMORY_BYTES" in refusal(admin, hungry, 413)
        # Stopped, it passes the time limit without using the processor meanwhile.
        warmed(server)
        (process,) = sql_processes(server)
        process.suspend()
        assert "LANCEGATE_SQL_SECONDS" in refusal(admin, ENDLESS)
        assert not process.is_running()
