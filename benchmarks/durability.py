"""What syncing costs a one-row insert and an LSM upsert, and how much of it simultaneous writes win back.

One server has a catalog on its disk and another in /dev/shm, where a sync does nothing. Its database, which is on disk,
serves both. The two take the same requests in turn, each with an ``x-request-id``, as the stock clients send them.
Every round writes to a new table, so that no side inherits more fragments than the other.
"""

import itertools
import statistics
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import lance
import pyarrow as pa

from tests.support.lsm import KEY
from tests.support.server import Server, fresh_name
from tests.support.writes import send, stream, upsert

ROUNDS, WRITES = 5, 96
PLAIN = pa.schema([("id", pa.int64()), ("label", pa.string())])
KEYED = PLAIN.set(0, pa.field("id", pa.int64(), False, KEY))


def one_round(admin, catalog, root, is_lsm, writers):
    """The median time of a write, the writes a second, and the commits that they took."""
    name = fresh_name()
    folder, table, schema = f"{root}/public/{name}.lance", f"{catalog}$public${name}", KEYED if is_lsm else PLAIN
    lance.write_dataset(schema.empty_table(), folder)
    if is_lsm:
        send(admin, table, "set_lsm_write_spec", {"sharding": {"mode": "unsharded"}})

    def write(key):
        body, headers = stream(pa.table([[key], ["a"]], schema=schema)), {"x-request-id": uuid.uuid4().hex}
        started = time.perf_counter()
        if is_lsm:
            upsert(admin, table, body, headers=headers)
        else:
            send(admin, table, "insert", body, headers=headers)
        return time.perf_counter() - started

    write(-1)
    before, started = lance.dataset(folder).version, time.perf_counter()
    with ThreadPoolExecutor(writers) as pool:
        times = list(pool.map(write, range(WRITES)))
    rate = WRITES / (time.perf_counter() - started)
    return statistics.median(times) * 1000, rate, lance.dataset(folder).version - before


def run(folder):
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as memory,
        Server(folder, LSM_CHECKPOINT_ROWS=0, LSM_CHECKPOINT_SECONDS=0, HEALTH_SECONDS=3600) as server,
    ):
        server.admin.post("catalogs", name="memory", impl="dir", root=memory)
        sides = ("lance", server.root), ("memory", memory)
        print(f"| One row | Writers | Synced | Not synced | Ratio of rates | Commits for {WRITES} writes |")
        print("|---|--:|--:|--:|--:|--:|")
        for is_lsm, writers in itertools.product((False, True), (1, 16)):
            rounds = [[one_round(server.admin, *side, is_lsm, writers) for side in sides] for _ in range(ROUNDS)]
            synced, unsynced = (
                [*map(statistics.median, zip(*side, strict=True))] for side in zip(*rounds, strict=True)
            )
            ratio = statistics.median(disk[1] / memory[1] for disk, memory in rounds)
            cells = [f"{ms:.1f} ms, {rate:,.0f}/s" for ms, rate, _ in (synced, unsynced)]
            label, commits = ("LSM upsert", "") if is_lsm else ("insert", f"{synced[2]:.0f}")
            print(f"| {label} | {writers} | {' | '.join(cells)} | {ratio:.2f} | {commits} |", flush=True)
