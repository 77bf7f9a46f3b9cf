"""An index build through a job beside the same call to pylance, and the health sweep of 2,000 tables.

The build is IVF_PQ on random vectors, once each way, and the job is timed from its request to its end. The sweep
runs in a process of its own. After the first, every data file is deleted, so a sweep that opened one would fail.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

from tests.support.data import customers
from tests.support.jobs import run_job, submit_job
from tests.support.server import Server, clean_environment
from tests.support.upkeep import vectors

ROWS, DIMENSION = 120_000, 128
BUILD = {"num_partitions": 256, "num_sub_vectors": 16}
TABLES = 2000


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def build(server):
    def through_a_job():
        job = submit_job(server.admin, "index", queued, column="vector", type="ivf_pq", **BUILD)
        while job["state"] in ("queued", "running"):
            time.sleep(0.25)  # as often as the command line asks
            job = server.admin.get(f"jobs/{job['id']}")
        assert job["state"] == "succeeded", job

    rows = pa.table({"vector": vectors(np.random.default_rng(0).random((ROWS, DIMENSION), dtype="float32"))})
    direct, queued = server.put(rows), server.put(rows)
    run_job(server.admin, "index", server.put(customers()), column="id")
    alone, _ = timed(lambda: server.dataset(direct).create_index("vector", "IVF_PQ", **BUILD))
    in_job, _ = timed(through_a_job)
    print(f"| IVF_PQ on {ROWS:,} vectors of {DIMENSION} | Seconds |\n|---|---:|")
    print(f"| pylance | {alone:.1f} |\n| through a job | {in_job:.1f} ({in_job / alone:.2f} times) |")


def sweep(root):
    from lancegate.door.catalogs import catalogs
    from lancegate.records.upkeep.models import Health
    from lancegate.services.upkeep import checkups

    catalogs.prepare_default(str(root))
    print(f"| Health sweep of {TABLES:,} tables | Seconds | Tables opened |\n|---|---:|---:|")
    print("| first | {:.2f} | {:,} |".format(*timed(checkups.sweep)))
    for folder in root.glob("*/*.lance/data"):
        shutil.rmtree(folder)
    Health.objects.update(rests_until=Health.objects.earliest("measured_at").measured_at)
    print("| unchanged, with no data files | {:.2f} | {:,} |".format(*timed(checkups.sweep)))
    assert Health.objects.filter(findings__isnull=True).count() == TABLES


def run(folder):
    root = folder / "many"
    lance.write_dataset(customers(), root / "public" / "t0.lance")
    for number in range(1, TABLES):
        shutil.copytree(root / "public" / "t0.lance", root / "public" / f"t{number}.lance")
    with Server(folder, JOB_SPARE_PROCESSES=1) as server:
        build(server)
    print(flush=True)
    environment = clean_environment(HOME=folder / "sweeper")
    subprocess.run([sys.executable, "-m", __name__, root], env=environment, check=True)


if __name__ == "__main__":
    from django.core.management import call_command

    from lancegate.site import startup

    startup.load_django(Path(sys.argv[1]).with_name("sweeper"))
    call_command("migrate", verbosity=0)
    sweep(Path(sys.argv[1]))
