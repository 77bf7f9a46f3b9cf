"""Split jobs on two workers, beside the same work unsplit on one.

Each worker is held to one core, to stand for a machine, and runs one process. They share the disk, and the second
shares its core with the rest of the server. The table has 4 fragments, which make 4 shares. Each figure is one run,
from the request to the job's end, after a small copy has made each process load Lance.
"""

import os
import time
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests.support.cluster import Services
from tests.support.jobs import ended, submit_job
from tests.support.server import Server, fresh_name
from tests.support.workers import another_worker

ROWS = 2_000_000  # from which work is split by default
SHARES = 4
WIDTH = 32
WORDS = 6


def rows(count):
    random = np.random.default_rng(0)
    words = pa.array([f"word{number}" for number in range(50_000)]).take(random.integers(50_000, size=count * WORDS))
    sentences = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * WORDS, words)
    vectors = pa.FixedSizeListArray.from_arrays(random.random(count * WIDTH, np.float32), WIDTH)
    return pa.table({"id": np.arange(count), "body": pc.binary_join(sentences, " "), "vector": vectors})


def copy(admin, table):
    query = f"SELECT id, vector, regexp_replace(body, '[0-4]+', '#', 'g') AS body FROM {table}"
    reply = admin.post("sql", 200, sql=f"CREATE TABLE {fresh_name()} AS {query}", wait=False)
    return {"id": reply["results"][0]["job_id"]}


WORK = {
    "CREATE TABLE AS, with a regular expression": copy,
    "text index": lambda admin, table: submit_job(admin, "index", table, column="body", type="inverted"),
    "IVF_PQ index": lambda admin, table: submit_job(
        admin, "index", table, column="vector", type="ivf_pq", max_iterations=5, sample_rate=64
    ),
    "compaction": lambda admin, table: submit_job(admin, "optimize", table, target_rows_per_fragment=ROWS // 2),
}


def seconds(server, submit, data, fragments):
    table, started = server.put(data, max_rows_per_file=len(data) // fragments), time.perf_counter()
    job = ended(server.admin, submit(server.admin, table))
    assert job["state"] == "succeeded", job
    return time.perf_counter() - started


def measure(folder, data, workers, most_shares):
    cores = sorted(os.sched_getaffinity(0))
    split = {"SPLIT_MIN_ROWS": 1, "SPLIT_SHARE_ROWS": 1, "SPLIT_MAX_SHARES": most_shares}
    with ExitStack() as running:
        broker = running.enter_context(Services(folder.parent)).new_broker()
        server = running.enter_context(Server(folder, JOB_CONCURRENCY=1, REDIS_URL=broker, **split))
        second = [running.enter_context(another_worker(server)) for _ in range(workers - 1)]
        for worker, core in zip([*server.processes("worker"), *second], cores, strict=False):
            for thread in worker.threads():  # job processes inherit it
                os.sched_setaffinity(thread.id, [core])
        seconds(server, copy, data[: ROWS // 100], SHARES)
        return [seconds(server, submit, data, SHARES) for submit in WORK.values()]


def run(folder):
    data = rows(ROWS)
    columns = [measure(folder / str(workers), data, workers, shares) for workers, shares in ((1, 1), (2, SHARES))]
    print(f"| {ROWS:,} rows | Unsplit | Two workers | Ratio |\n|---|--:|--:|--:|")
    for label, whole, two in zip(WORK, *columns, strict=True):
        print(f"| {label} | {whole:.1f} s | {two:.1f} s | {two / whole:.2f} |")
