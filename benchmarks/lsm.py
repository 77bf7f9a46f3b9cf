"""Upserts through the LSM write path beside plain merge-insert, with the stock client and one server.

Two copies of a table of a million rows (an integer key with a B-tree, a string and 32 floats) take the same calls in
turn, each on random existing keys. One has an unsharded write spec that maintains its index. Rates are total rows
over total time. Each merge-insert leaves a fragment that slows the next, so the ratio grows with the number of calls.
Automatic checkpoints are off, so that neither path runs beside the other's background work; the
sustained rate instead counts the time of checkpoints that run beside the upserts, one starting for every 10,000 rows
unless one is under way, and of a last one that leaves no fresh row.
"""

import shutil
import time

import numpy as np
import pyarrow as pa
from lancedb import RTEWriteSpec

from benchmarks._measure import median_ms
from tests.support.jobs import ended, run_job, submit_job
from tests.support.lsm import KEY, upsert
from tests.support.server import Server

ROWS = 1_000_000
DIMENSIONS = 32
CALLS = {1: [40], 100: [40], 1000: [20, 100]}  # by rows a call: after how many calls the figures so far are printed
FRESH_ROWS = 10_000
SUSTAINED_SECONDS = 6
SCHEMA = pa.schema(
    [pa.field("id", pa.int64(), False, KEY), ("label", pa.string()), ("vector", pa.list_(pa.float32(), DIMENSIONS))]
)

numbers = np.random.default_rng(0)


def rows_for(ids):
    vectors = pa.FixedSizeListArray.from_arrays(numbers.random(len(ids) * DIMENSIONS, np.float32), DIMENSIONS)
    return pa.table([ids, pa.array(ids % 1000).cast(pa.string()), vectors], schema=SCHEMA)


def random_rows(count):
    return rows_for(numbers.choice(ROWS, count, replace=False))


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def compare_upserts(plain, fast):
    print("| Rows a call | Calls | Merge-insert, median | LSM, median | Merge-insert, rows/s | LSM, rows/s | Ratio |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for size, counts in CALLS.items():
        batches = [random_rows(size) for _ in range(max(counts) + 1)]
        times = np.array([[seconds(upsert, table, rows) for table in (plain, fast)] for rows in batches])[1:]
        for calls in counts:
            medians, rates = np.median(times[:calls], axis=0) * 1000, size / times[:calls].mean(axis=0)
            print(
                f"| {size:,} | {calls} | {medians[0]:.1f} ms | {medians[1]:.1f} ms "
                f"| {rates[0]:,.0f} | {rates[1]:,.0f} | {rates[1] / rates[0]:.1f} |"
            )


def sustained_rate(admin, table, size):
    run_job(admin, "checkpoint", table.name)
    started, written, job = time.perf_counter(), 0, None
    while time.perf_counter() - started < SUSTAINED_SECONDS:
        upsert(table, random_rows(size))
        written += size
        if written % FRESH_ROWS == 0 and (job is None or admin.get(f"jobs/{job['id']}")["finished_at"]):
            job = submit_job(admin, "checkpoint", table.name)
    assert job is None or ended(admin, job)["state"] == "succeeded"
    run_job(admin, "checkpoint", table.name)
    return written / (time.perf_counter() - started)


def read_times(table):
    reads = {
        "one row by key": lambda run: table.search().where(f"id = {run * 997}").to_arrow(),
        "count": lambda _: table.count_rows(),
        "the first 100 rows": lambda _: table.search().limit(100).to_arrow(),
        "10 nearest, with no vector index": lambda _: table.search(numbers.random(DIMENSIONS)).limit(10).to_arrow(),
    }
    return {label: median_ms(read, 9) for label, read in reads.items()}


def compare_reads(table):
    without = read_times(table)
    for _ in range(10):
        upsert(table, random_rows(FRESH_ROWS // 10))
    first = seconds(table.search().where("id = 1").to_arrow) * 1000
    with_fresh = read_times(table)
    after_upsert = []
    for key in range(9):
        upsert(table, rows_for(np.array([key])))
        after_upsert.append(seconds(table.search().where(f"id = {key}").to_arrow) * 1000)
    print(f"\n| Read, median | No fresh rows | {FRESH_ROWS:,} fresh rows |\n|---|--:|--:|")
    for label, milliseconds in without.items():
        print(f"| {label} | {milliseconds:.1f} ms | {with_fresh[label]:.1f} ms |")
    print(f"| one row by key, just after an upsert | | {np.median(after_upsert):.1f} ms |")
    print(f"| one row by key, the first to meet all the fresh rows | | {first:.1f} ms |")


def run(folder):
    with Server(folder, LSM_CHECKPOINT_ROWS=0, LSM_CHECKPOINT_SECONDS=0) as server:
        server.put(rows_for(np.arange(ROWS)), "plain")
        server.dataset("plain").create_scalar_index("id", "BTREE")
        for name in ("fast", "read"):
            shutil.copytree(server.location("plain"), server.location(name))
        plain, fast, read = map(server.admin.connect().open_table, ("plain", "fast", "read"))
        for table in (fast, read):
            table.enable_rte(RTEWriteSpec.unsharded())
        compare_upserts(plain, fast)
        compare_reads(read)
        print("\n| Rows a call | Sustained rows/s, checkpoints included |\n|--:|--:|")
        for size in (100, 1000):
            print(f"| {size:,} | {sustained_rate(server.admin, fast, size):,.0f} |")
