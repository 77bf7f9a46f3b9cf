"""PostgreSQL behind PgBouncer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support import sql
from tests.support.data import customers
from tests.support.jobs import run_job
from tests.support.postgres import pgbouncer, query
from tests.support.server import Server, free_ports, run_command, wait_until

pytestmark = pytest.mark.local

LOCKS = """
    SELECT count(*) FROM pg_locks JOIN pg_database ON oid = database
    WHERE locktype = 'advisory' AND datname = current_database()"""


@pytest.mark.parametrize(
    ("command", "mode", "round_robin"),
    [("serve", "transaction", 0), ("writer", "transaction", 1), ("migrate", "statement", 1)],
)
def test_no_process_starts_behind_a_pooler_that_shares_sessions(services, tmp_path, command, mode, round_robin):
    with pgbouncer(services.postgres, mode, f"server_round_robin = {round_robin}") as pooled, ExitStack() as busy:
        url = pooled(services.postgres.new_database())
        for _ in range(0 if mode == "statement" else 3):  # so that the pool has several sessions to choose from
            busy.enter_context(pytest.importorskip("psycopg").connect(url)).execute("SELECT 1")
        busy.close()
        port = [] if command == "migrate" else ["--port", free_ports()]
        refused = run_command(command, "--home", tmp_path, *port, DATABASE_URL=url)
    assert (refused.returncode, "Use session mode" in refused.stderr) == (1, True), refused.stderr
    assert "Traceback" not in refused.stderr


def test_in_session_mode_writers_take_turns_and_no_lock_is_left(services, tmp_path):
    direct = services.postgres.new_database()
    with pgbouncer(services.postgres, "session") as pooled, Server(tmp_path, DATABASE_URL=pooled(direct)) as server:
        table = server.put(customers(1))
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda _: sql.rows(server.admin, f"UPDATE {table} SET id = id + 1"), range(8)))
        run_job(server.admin, "optimize", table)
        assert [row["id"] for row in server.admin.rows(table)] == [8]
        wait_until(lambda: query(direct, LOCKS) == [(0,)])
