"""SQL over HTTP, with an API key, a row filter and the audit log on, beside DataFusion in this process.

The table has a million rows and a B-tree on its id. DataFusion reads it through Lance's own table provider, with the
row filter written into the query. The two take turns, and each time is a median. Each lookup asks for another id.
"""

import statistics
import time

import datafusion
import lance
import numpy as np
import pyarrow as pa

from lancegate.client import Session
from tests.support.data import NORTH_ONLY
from tests.support.server import Server, grant

ROWS = 1_000_000
CASES = {
    "GROUP BY": ("SELECT city, count(*), avg(amount) FROM orders WHERE {rule} GROUP BY city ORDER BY city", 21),
    "indexed point lookup": ("SELECT * FROM orders WHERE {rule} AND id = {id}", 101),
    "first 100 rows": ("SELECT * FROM orders WHERE {rule} LIMIT 100", 21),
}


def orders():
    chance = np.random.default_rng(0)
    return pa.table(
        {
            "id": np.arange(ROWS),
            "tenant": pa.array(["north", "south"]).take(np.arange(ROWS) % 2),
            "city": pa.array([f"city {number}" for number in range(200)]).take(chance.integers(0, 200, ROWS)),
            "amount": chance.random(ROWS),
        }
    )


def timed(work, sql):
    started = time.perf_counter()
    rows = len(work(sql))
    return (time.perf_counter() - started) * 1000, rows


def run(folder):
    with Server(folder) as server:
        server.put(orders(), "orders")
        server.dataset("orders").create_scalar_index("id", "BTREE")
        context = datafusion.SessionContext()
        context.register_table("orders", lance.FFILanceTableProvider(server.dataset("orders")))
        session = Session(server.url, server.person(grant("orders", **NORTH_ONLY)).key)
        first, _ = timed(session.sql, "SELECT count(*) FROM orders")
        before = {process.pid for process in server.processes()}

        print("| Query | Lancegate | DataFusion | Ratio | Difference |\n|---|--:|--:|--:|--:|")
        for label, (sql, times) in CASES.items():
            ours, theirs = [], []
            for number in range(times):
                key = number * 7919 * 2 % ROWS
                ours.append(timed(session.sql, sql.format(rule="true", id=key)))
                direct = sql.format(rule=NORTH_ONLY["row_filter"], id=key)
                theirs.append(timed(lambda text: context.sql(text).to_arrow_table(), direct))
                assert ours[-1][1] == theirs[-1][1] > 0
            mine, base = (statistics.median(duration for duration, _ in each) for each in (ours, theirs))
            print(f"| {label} | {mine:.1f} ms | {base:.1f} ms | {mine / base:.2f} | {mine - base:+.1f} ms |")

        started = len({process.pid for process in server.processes()} - before)
        print(f"\nWith no spare process, the first query takes {first:,.0f} ms. The others started {started}.")
