"""Publishing 1,000 changed rows on a table of 1 million rows and on one of 10 million, and paging a long history.

Each table has a BTREE index and fragments of a million rows. Each round makes a branch, updates 1,000 rows with
pylance, and times the publish request with no checks. The rows are either neighbours or spread over every fragment.
The figure is the median of the rounds. The history is made of 10,000 commits that change only a setting.
"""

import statistics
import time

import lance
import numpy as np
import pyarrow as pa

from benchmarks._measure import median_ms
from tests.support.server import Server

SIZES = (1_000_000, 10_000_000)
CHANGED = 1000
ROUNDS = 5
VERSIONS = 10_000


def make(server, rows, stable):
    ids = np.arange(rows)
    table = server.put(pa.table({"id": ids, "score": ids % 97}), enable_stable_row_ids=stable, max_rows_per_file=10**6)
    server.dataset(table).create_scalar_index("id", "BTREE")
    return table


def publish_ms(server, table, ids, branch):
    server.admin.post(f"tables/{table}/branches", name=branch)
    stage = server.dataset(table).checkout_version((branch, None))
    assert stage.update({"score": "score + 1"}, f"id IN ({', '.join(map(str, ids))})")["num_rows_updated"] == CHANGED
    started = time.perf_counter()
    assert server.admin.post(f"tables/{table}/branches/{branch}/publish", 200)["changed"]
    return (time.perf_counter() - started) * 1000


def publishing(server):
    print("| Publish of 1,000 changed rows | 1 million rows | 10 million rows | Ratio |\n|---|--:|--:|--:|")
    for stable in (False, True):
        tables = {rows: make(server, rows, stable) for rows in SIZES}
        for layout in ("neighbours", "spread"):
            times = {rows: [] for rows in SIZES}
            for number in range(ROUNDS):
                for rows, table in tables.items():
                    ids = np.arange(CHANGED) * (rows // CHANGED) + number
                    if layout == "neighbours":
                        ids = np.arange(CHANGED) + number * CHANGED
                    times[rows].append(publish_ms(server, table, ids, f"{layout}-{number}"))
            small, large = (statistics.median(times[rows]) for rows in SIZES)
            label = f"{layout}, {'with' if stable else 'without'} stable row ids"
            print(f"| {label} | {small:.0f} ms | {large:.0f} ms | {large / small:.2f} |", flush=True)


def history(server):
    table = server.put(pa.table({"id": [1]}))
    dataset = lance.dataset(server.location(table))
    for number in range(1, VERSIONS):
        dataset.update_config({"number": str(number)})

    def page(number):
        assert (
            len(server.admin.get(f"tables/{table}/versions", limit=50, after=VERSIONS - number * 500)["results"]) == 50
        )

    print("\n| History | Median |\n|---|--:|")
    print(f"| a page of 50 among {VERSIONS:,} versions | {median_ms(page, 15):.0f} ms |")


def run(folder):
    with Server(folder) as server:
        publishing(server)
        history(server)
