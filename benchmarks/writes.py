"""What writes cost the server in memory, and small writes in time.

The stock client streams 2 GiB of random vectors into a table, as an admin and then under a row filter. A scalar is then
updated in a row that holds a 512 MiB blob. Memory is the peak growth of all the server's processes. Small writes are
timed beside embedded LanceDB, on a table of 100,000 rows with an index on its key.
"""

import shutil
import time

import lancedb
import numpy as np
import pyarrow as pa

from benchmarks._measure import MIB, median_ms, memory_growth
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.server import Server, grant

INSERTED = 2 * 2**30
BLOB = 512 * MIB
WIDTH = 128
BATCH_ROWS = 8192
VECTORS = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(BATCH_ROWS * WIDTH, np.float32), WIDTH)


def batch(first, count=BATCH_ROWS):
    return pa.record_batch(
        {"id": pa.arange(first, first + count), "tenant": pa.repeat("north", count), "vector": VECTORS[:count]}
    )


def streamed(rows):
    return pa.RecordBatchReader.from_batches(batch(0).schema, map(batch, range(0, rows, BATCH_ROWS)))


def measure(server, label, work):
    started = time.perf_counter()
    with memory_growth(server) as growth:
        work()
    print(f"| {label} | {time.perf_counter() - started:.1f} s | +{growth.mib:.0f} MiB |", flush=True)


def large_insert(server, person, label):
    name, rows = server.put(pa.table(batch(0, 1))), INSERTED // (4 * WIDTH)
    table = person.connect().open_table(name)
    table.add(pa.table(batch(0, 1)))  # so that loading the code is not counted
    measure(server, label, lambda: table.add(streamed(rows)))
    assert server.dataset(name).count_rows() == rows + 2
    shutil.rmtree(server.location(name))


def scalar_beside_blob(server, folder):
    with (folder / "blob").open("wb") as file:
        file.writelines([noise(MIB)] * (BLOB // MIB))
    name = server.put(clips([(folder / "blob").as_uri()]), external_blob_mode="ingest")
    table = server.admin.connect().open_table(name)
    measure(server, "update a scalar beside a 512 MiB blob", lambda: table.update(values={"tenant": "west"}))


def small_writes(server, folder):
    name = server.put(streamed(100_000))
    server.dataset(name).create_scalar_index("id", "BTREE")
    shutil.copytree(server.location(name), folder / "embedded" / "t.lance")
    tables = server.admin.connect().open_table(name), lancedb.connect(folder / "embedded").open_table("t")
    cases = {
        "insert": lambda table, n: table.add(pa.table(batch(10**6 + n, 1))),
        "update": lambda table, n: table.update(f"id = {n}", {"tenant": "west"}),
        "upsert": lambda table, n: (
            table.merge_insert("id").when_matched_update_all().execute(pa.table(batch(50 + n, 1)))
        ),
        "delete": lambda table, n: table.delete(f"id = {100 + n}"),
    }
    print("\n| One row, median | Lancegate | Embedded LanceDB |\n|---|--:|--:|")
    for label, write in cases.items():
        ours, theirs = (median_ms(lambda n, table=table, write=write: write(table, n), 15) for table in tables)
        print(f"| {label} | {ours:.0f} ms | {theirs:.0f} ms |")


def run(folder):
    with Server(folder) as server:
        filtered = server.person(grant("lance.public.*", "data:*", **NORTH_ONLY))
        print("| Work | Time | Server's memory |\n|---|--:|--:|")
        large_insert(server, server.admin, "insert 2 GiB")
        large_insert(server, filtered, "insert 2 GiB under a row filter")
        scalar_beside_blob(server, folder)
        small_writes(server, folder)
