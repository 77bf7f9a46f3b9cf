"""How soon an idle worker starts a job, on each broker, and what it costs while idle.

The job is a dry run of optimize on a small table. "Claimed" is from sending the request to the job's ``started_at``.
"Finished" is to its ``finished_at``, and includes the work. The first job after the server starts is shown apart. Each
later one follows a random pause, so that requests fall anywhere in the broker's polling interval.
"""

import random
import shutil
import statistics
import time
from contextlib import ExitStack
from datetime import datetime

from benchmarks._measure import cpu_seconds, resident_mib
from tests.support.data import customers
from tests.support.jobs import Redis, run_job
from tests.support.server import Server

JOBS = 20
SETTLE_SECONDS = 8
IDLE_SECONDS = 4


def time_job(server, table):
    sent = time.time()
    job = run_job(server.admin, "optimize", table, dry_run=True)
    return [(datetime.fromisoformat(job[moment]).timestamp() - sent) * 1000 for moment in ("started_at", "finished_at")]


def measure(server, label):
    table, pauses = server.put(customers()), random.Random(0)
    server.admin.get(f"tables/{table}")
    time.sleep(SETTLE_SECONDS)
    (worker,) = server.processes("worker")
    processes = [worker, *worker.children()]
    before = cpu_seconds(processes)
    time.sleep(IDLE_SECONDS)
    idle = f"{(cpu_seconds(processes) - before) / IDLE_SECONDS:.1%} | {resident_mib(processes):.0f} MiB"
    first, _ = time_job(server, table)
    times = []
    for _ in range(JOBS):
        time.sleep(pauses.uniform(0.1, 0.3))
        times.append(time_job(server, table))
    claimed, finished = zip(*times, strict=True)
    figures = (first, statistics.median(claimed), max(claimed), statistics.median(finished))
    print(f"| {label} | {' | '.join(f'{each:.0f} ms' for each in figures)} | {idle} |", flush=True)


def run(folder):
    print("| Broker | First claimed | Median claimed | Slowest claimed | Median finished | Idle CPU | Idle memory |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with Server(folder / "folder", JOB_SPARE_PROCESSES=1) as server:
        measure(server, "folder")
    if shutil.which("redis-server") is None:
        print("\nredis-server is not on PATH, so Redis was not measured.")
        return
    with ExitStack() as running:
        redis = Redis(folder)
        redis.start()
        running.callback(redis.stop)
        measure(running.enter_context(Server(folder / "redis", REDIS_URL=redis.url, JOB_SPARE_PROCESSES=1)), "Redis")
