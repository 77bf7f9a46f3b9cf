"""The time and peak memory of a diff job that must read every row of both sides, at two sizes.

Each table is overwritten with the same rows, one in a hundred of them changed, so the versions share no file. The rows
are either all different and matched by key, or have only three different values and are matched by content, or hold
vectors. In the last case the files are shared, and a delete has taken every other row of one large fragment.
Memory is the largest resident size of the job's process, which is sampled, beside that of a job on ten rows.
"""

import time

import numpy as np
import pyarrow as pa

from benchmarks._measure import resident_mib
from tests.support.jobs import submit_job
from tests.support.server import Server

SIZES = (300_000, 3_000_000)


def rewritten(server, ids, width=0, **options):
    numbers = np.random.default_rng(0).random(len(ids) * width, np.float32)
    rest = {"id": ids} | ({"vector": pa.FixedSizeListArray.from_arrays(numbers, width)} if width else {})
    table = server.put(pa.table(rest | {"score": ids % 97}))
    server.put(pa.table(rest | {"score": ids % 97 + (np.arange(len(ids)) % 100 == 0)}), table, mode="overwrite")
    return table, options, len(ids) // 100


def halved(server, rows):
    table = server.put(pa.table({"id": np.arange(rows)}), max_rows_per_file=rows)
    server.dataset(table).delete("id % 2 = 0")
    return table, {}, rows // 2


CASES = {
    "distinct rows, by key": lambda server, rows: rewritten(server, np.arange(rows), key=["id"]),
    "repeated rows, by content": lambda server, rows: rewritten(server, np.arange(rows) % 100 // 99),
    "a twentieth as many rows, of 3 KiB": lambda server, rows: rewritten(server, np.arange(rows // 20), 768),
    "half of one fragment deleted": halved,
}


def measure(server, table, options, differing):
    (worker,), started, peak = server.processes("worker"), time.perf_counter(), 0
    job = submit_job(server.admin, "diff", table, **{"from_version": 1, "to_version": 2} | options)
    while job["state"] in ("queued", "running"):
        own = worker.children(recursive=True)
        for _ in range(10):
            peak = max([peak, *(resident_mib([process]) for process in own)])
            time.sleep(0.02)
        job = server.admin.get(f"jobs/{job['id']}")
    for process in worker.children():  # it would be used again, with the memory that it has kept
        process.kill()
    assert job["state"] == "succeeded", job
    assert job["result"]["changed"] + job["result"]["removed"] == differing, job["result"]
    return f"{time.perf_counter() - started:.1f} s, {peak:.0f} MiB"


def run(folder):
    with Server(folder) as server:
        print(f"| Diff job | {SIZES[0]:,} rows | {SIZES[1]:,} rows |\n|---|--:|--:|")
        for label, make in CASES.items():
            print(f"| {label} | {' | '.join(measure(server, *make(server, rows)) for rows in SIZES)} |", flush=True)
        print(f"\nA job with ten rows to compare takes {measure(server, *halved(server, 10))}.")
