"""What requests, pages and the idle server cost at one size, and at ten times the rows, tables, versions, policies,
jobs and audit records.

One server is filled, measured, grown and measured again. Tables are copies of one, and the database is filled in bulk.
The large table has a BTREE index on its key and an IVF_FLAT index whose partitions keep their size. The restricted user
has a row filter on it, and may read twenty other tables, which sort last. The other policies belong to other users.
A time is the median CPU time of the web processes, for requests that repeat no key or vector. Database queries are
counted with warm caches. What is under "Should grow" has more work to do: LanceDB's list sorts its namespace's names,
the overview counts findings, history lists the folder of versions, access weighs every user, and the scheduler looks
at every table's folder.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import httpx
import lance
import numpy as np
import pyarrow as pa

from benchmarks._measure import cpu_seconds, resident_mib
from tests.support.clients import ipc_stream
from tests.support.console import session
from tests.support.server import Server, clean_environment, grant

SMALL = {"rows": 100_000, "tables": 500, "versions": 500, "policies": 300, "jobs": 2000, "audit records": 100_000}
FACTOR = 10
TIMES = 7
IDLE_SECONDS = 12
WIDTH = 8
ROWS_A_PARTITION = 5000
SINCE = datetime.now(UTC) - timedelta(days=10)  # when the audit log begins


def rows(numbers):
    ids = pa.array(np.arange(numbers.start, numbers.stop))
    vectors = np.random.default_rng(numbers.start).random(len(ids) * WIDTH, np.float32)
    return pa.table(
        {
            "id": ids,
            "shard": np.asarray(ids) % 2,
            "media": ids.cast(pa.string()).cast(pa.binary()),
            "vector": pa.FixedSizeListArray.from_arrays(vectors, WIDTH),
        }
    )


def grow(server, before, after):
    spans = {name: (count * before, count * after) for name, count in SMALL.items()}
    staged, many = server.folder / "staged", server.root / "many"
    pattern = server.folder / f"pattern{after}.lance"
    lance.write_dataset(rows(range(10)), pattern)
    names = [f"t{number:05}.lance" for number in range(*spans["tables"])]
    for name in names + [f"z{number}.lance" for number in range(0 if before else 20)]:
        shutil.copytree(pattern, staged / name, copy_function=os.link)

    server.put(rows(range(spans["rows"][1])), "large", mode="overwrite")
    large = server.dataset("large")
    large.create_scalar_index("id", "BTREE")
    large.create_scalar_index("shard", "BITMAP")
    large.create_index("vector", "IVF_FLAT", num_partitions=spans["rows"][1] // ROWS_A_PARTITION, max_iters=5)
    long = server.dataset("long" if before else server.put(rows(range(10)), "long"))
    for number in range(*spans["versions"]):
        long.update_config({"number": str(number)})

    # Only now, so that the server does not set out to measure them all.
    many.mkdir(exist_ok=True)
    for table in staged.iterdir():
        table.rename(many / table.name)
    in_its_home(server, "_seeding", spans | {"since": SINCE.isoformat()})


def in_its_home(server, module, given):
    environment = clean_environment(HOME=server.home) | {"DJANGO_SETTINGS_MODULE": "lancegate.site.settings"}
    command = [sys.executable, "-m", f"benchmarks.{module}"]
    return subprocess.check_output(command, input=json.dumps(given), env=environment, text=True)


@dataclass
class Get:
    http: httpx.Client
    path: str

    def __call__(self, _):
        self.http.get(self.path).raise_for_status()


def count_queries(server, works):
    gets = {
        label: (work.path, work.http.headers.get("x-api-key"), dict(work.http.cookies))
        for label, work in works.items()
        if isinstance(work, Get) and not work.path.startswith("/v1/")  # those need the ASGI front
    }
    return json.loads(in_its_home(server, "_queries", gets))


def cpu_ms(processes, work):
    clocks = [~process.pid << 3 | 2 for process in processes]  # Linux's clock_getcpuclockid: psutil counts in 10 ms
    spent = []
    for number in range(TIMES + 1):
        before = sum(map(time.clock_gettime, clocks))
        work(number)
        spent.append(sum(map(time.clock_gettime, clocks)) - before)
    return statistics.median(spent[1:]) * 1000


def requests(server, reader):
    """The work that should cost the same at any size, and that which should not. Each is given the run's number."""
    admin, console = server.admin, session(server)

    def get(person, path):
        return Get(person.http, path)

    def search(person):
        def work(number):
            vector = np.random.default_rng(number).random(WIDTH).tolist()
            person.post("tables/large/search", 200, vector=vector, nprobes=4, columns=["id"])

        return work

    def insert(table):
        path, body = f"/v1/table/lance$public${table}/insert", ipc_stream(rows(range(10**8, 10**8 + 10)))
        return lambda _: admin.http.post(path, content=body).raise_for_status()

    def change_a_policy_and_read(number):
        admin.patch(f"policies/{reader.name}", users=[reader.name])
        reader.blob("large", 1000 + 2 * number).raise_for_status()

    hour = SINCE + timedelta(hours=1)
    early = f"since={SINCE:%FT%T}&until={hour:%FT%T}"
    flat = {
        "blob GET": lambda number: admin.blob("large", 2 * number).raise_for_status(),
        "blob GET under a row filter": lambda number: reader.blob("large", 2 * number).raise_for_status(),
        "a policy change and the next blob GET": change_a_policy_and_read,
        "vector search": search(admin),
        "count": get(admin, "/api/v1/tables/large/count"),
        "data page": get(console, "/tables/large"),
        "table list, admin": get(admin, "/api/v1/tables?limit=20"),
        "table list, restricted user": get(reader, "/api/v1/tables?limit=20"),
        "catalog page": get(console, "/catalog?in=lance.many"),
        "policies page": get(console, "/people/policies"),
        "jobs page": get(console, "/jobs"),
        "jobs of a table": get(admin, "/api/v1/jobs?table=lance.many.t00001&limit=2"),
        "job list, restricted user": get(reader, "/api/v1/jobs?limit=20"),
        "audit page": get(console, "/audit"),
        "audit page, by user": get(console, "/audit?user=user7"),
        "audit page, by table": get(console, "/audit?table=lance.many.t00007"),
        "audit page, by a rare action": get(console, "/audit?action=table:Drop"),
        "audit page, denials": get(console, "/audit?outcome=denied"),
        "audit page, an early hour": get(console, f"/audit?{early}"),
        "audit page, since the start": get(console, f"/audit?since={SINCE:%FT%T}"),
        "insert, many rows": insert("large"),
        "insert, many versions": insert("long"),
    }
    growing = {
        "table list, LanceDB": get(admin, "/v1/namespace/lance$many/table/list?limit=20"),
        "overview page": get(console, "/overview"),
        "history page": get(console, "/tables/long/versions"),
        "vector search under a row filter": search(reader),
        "who has access to a table": get(admin, "/api/v1/tables/large/access"),
    }
    return flat, growing


def await_backlog(server):
    """The scheduler seals the new audit records and checks the new policies once, which is no part of being idle."""
    scheduler, quiet = server.processes("scheduler"), 0
    while quiet < 7:  # longer than either task's interval
        before = cpu_seconds(scheduler)
        time.sleep(5)
        quiet = quiet + 1 if cpu_seconds(scheduler) - before < 2.5 else 0


def measure(server, reader):
    await_backlog(server)
    flat, growing = requests(server, reader)
    (web,), figures = server.processes("web"), {}
    queries = count_queries(server, growing | flat)
    for label, work in (growing | flat).items():  # the inserts come last, as they leave rows that no index covers
        figures[label] = cpu_ms([web, *web.children()], work), "ms"
    scheduler = server.processes("scheduler")
    before = cpu_seconds(scheduler)
    time.sleep(IDLE_SECONDS)
    figures["the idle scheduler's CPU"] = (cpu_seconds(scheduler) - before) / IDLE_SECONDS * 100, "%"
    figures["the scheduler's memory"] = resident_mib(scheduler), "MiB"
    figures["the server's memory, with its caches"] = resident_mib(server.processes()), "MiB"
    return figures, queries, list(flat)


def run(folder):
    with Server(folder) as server:
        grow(server, 0, 1)
        reader = server.person(grant("large", row_filter="shard = 0"), grant("lance.many.z*"))
        small, few, flat = measure(server, reader)
        grow(server, 1, FACTOR)
        large, many, _ = measure(server, reader)
    print(f"Small is {', '.join(f'{count:,} {name}' for name, count in SMALL.items())}.")
    for title, labels in (("Should not grow", flat), ("Should grow", [each for each in small if each not in flat])):
        print(f"\n| {title} | Small | {FACTOR} times that | Ratio | Queries |\n|---|--:|--:|--:|--:|")
        for label in labels:
            (one, unit), (other, _) = small[label], large[label]
            queries = f"{few[label]}, {many[label]}" if label in few else ""
            print(f"| {label} | {one:.1f} {unit} | {other:.1f} {unit} | {other / max(one, 0.1):.1f} | {queries} |")
