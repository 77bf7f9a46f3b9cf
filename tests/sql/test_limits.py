import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import psutil
import pytest

from lancegate.services.sql.pool import Pool, Stopped
from tests.support.data import customers
from tests.support.lsm import held_write_lock, keyed, post_upsert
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
    with closing(HTTPConnection("127.0.0.1", server.port)) as client:
        headers = {"x-api-key": admin.key, "content-type": "application/json"}
        client.request("POST", "/api/v1/sql", json.dumps({"sql": ENDLESS}), headers)
        process = busy_process(server, before)
    wait_until(lambda: not process.is_running(), 30)


def test_a_crash_of_the_engine_ends_only_its_query(server, admin):
    before = warmed(server)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(refusal, admin, ENDLESS)
        os.kill(busy_process(server, before).pid, signal.SIGKILL)
        assert "crashed" in answer.result()
    assert values(admin, "SELECT 1") == [1]


def test_each_limit_is_named_when_a_query_passes_it(tmp_path):
    limits = {"SQL_SECONDS": 12, "SQL_MEMORY_BYTES": 200 * MIB, "SQL_RESULT_BYTES": MIB, "SQL_JOB_SECONDS": 0}
    with Server(tmp_path, **limits) as server:
        assert sql_processes(server) == []
        admin = server.admin
        assert "LANCEGATE_SQL_RESULT_BYTES" in refusal(admin, "SELECT * FROM generate_series(1, 1000000)", 413)
        for hungry in (
            "SELECT count(DISTINCT repeat(CAST(value AS text), 500)) FROM generate_series(1, 100000000)",
            "SELECT max(md5(repeat(CAST(value AS text), 40000))) FROM generate_series(1, 100000000)",
        ):
            assert "LANCEGATE_SQL_MEMORY_BYTES" in refusal(admin, hungry, 413)
        name = server.put(customers(), max_rows_per_file=5)
        with held_write_lock(server, name):
            assert re.search("LANCEGATE_SQL_JOB_SECONDS.* goes on", refusal(admin, f"OPTIMIZE {name}"))
        # Stopped, it passes the time limit without using the processor meanwhile.
        warmed(server)
        (process,) = sql_processes(server)
        process.suspend()
        assert "LANCEGATE_SQL_SECONDS" in refusal(admin, ENDLESS)
        assert not process.is_running()


def test_statements_that_wait_for_jobs_leave_places_for_queries():
    pool, refused = Pool(size=1, most_behind_jobs=4), Stopped("full")
    with ExitStack() as waiting:
        for _ in range(2):
            waiting.enter_context(pool.place_to_wait("user", refused))
        with pytest.raises(Stopped):
            waiting.enter_context(pool.place_to_wait("user", refused))
    with pool.place_to_wait("user", refused):
        pass


def test_an_update_does_not_keep_its_write_lock_while_it_waits_for_a_table_that_it_searches(server, admin):
    target, searched = server.put(customers()), server.put(keyed(range(3)))
    server.dataset(searched).create_scalar_index("note", "INVERTED")
    admin.post(f"tables/{searched}/lsm", sharding="unsharded")
    assert post_upsert(admin, searched, keyed([7], "lantern")).is_success
    update = f"UPDATE {target} SET code = 'found' WHERE id IN (SELECT id FROM match('{searched}', 'note', 'lantern'))"
    with ThreadPoolExecutor() as pool:
        with held_write_lock(server, searched):
            answer = pool.submit(values, admin, update)
            wait_until(lambda: "sql" in [each["detail"] for each in admin.list_all("audit", table=searched)])
            admin.post(f"tables/{target}/rows", rows=[{"id": 99}])
            assert not answer.done()
        assert answer.result() == ["ok"]
    assert [row["id"] for row in admin.rows(target, filter="code = 'found'")] == [7]
