"""A data loader's epoch through the Python client: in batches, beside one GET for each blob.

The reader has an API key and a row filter, the audit log is on, and the key has a BTREE index. Each key is read once,
in random order, and each way of reading has keys of its own, so no cache helps. CPU is the server's. Then one blob is
read again and again, which leaves only the cost of the client. The last line is the growth of the server's memory while
it sends one large batch.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks._measure import MIB, cpu_seconds, memory_growth
from lancegate.client import Session
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.server import Server, grant

KEYS = 1024
BATCH = 256
THREADS = 8
LARGE_BATCH_MIB = 1024


def one_by_one(session, table, keys):
    return [session.read_blob(table, "id", key, "media") for key in keys]


def side_by_side(session, table, keys):
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(lambda key: session.read_blob(table, "id", key, "media"), keys))


def in_batches(session, table, keys):
    return list(session.read_blobs(table, "id", keys, "media", keys_a_request=BATCH))


WAYS = {"single GETs": one_by_one, f"single GETs, {THREADS} threads": side_by_side, f"batches of {BATCH}": in_batches}


def compare(server, session):
    print("| Blobs | Read by | Blobs a second | Ratio | CPU for each |\n|---|---|--:|--:|--:|")
    for size in (4096, 100 * 1024):
        count = 2 * (KEYS + 1) * len(WAYS)
        table = server.put(clips([noise(size, key) for key in range(count)]))
        server.dataset(table).create_scalar_index("id", "BTREE")
        visible, rates = random.Random(0).sample(range(0, count, 2), count // 2), []
        for number, (label, read) in enumerate(WAYS.items()):
            warming, *keys = visible[number :: len(WAYS)]
            read(session, table, [warming])
            cpu, started = cpu_seconds(server.processes()), time.perf_counter()
            blobs = read(session, table, keys)
            rates.append(KEYS / (time.perf_counter() - started))
            cost = (cpu_seconds(server.processes()) - cpu) / KEYS * 1e6
            assert blobs == [noise(size, key) for key in keys]
            print(f"| {size // 1024} KiB | {label} | {rates[-1]:,.0f} | {rates[-1] / rates[0]:.1f} | {cost:.0f} µs |")


def same_blob(server, session):
    table = server.put(clips([noise(4096)]))
    query = {"table": table, "column": "media", "key_column": "id", "key_value": 0}
    ways = {
        "`read_blob`": lambda: session.read_blob(table, "id", 0, "media"),
        "httpx": lambda: session.http.get("/admin/lance/blob", params=query).content,
    }
    print("\n| One 4 KiB blob, read by | GETs a second | The client's CPU for each |\n|---|--:|--:|")
    for label, read in ways.items():
        assert read() == noise(4096)
        cpu, started = time.process_time(), time.perf_counter()
        for _ in range(KEYS):
            read()
        rate, cost = KEYS / (time.perf_counter() - started), (time.process_time() - cpu) / KEYS * 1e6
        print(f"| {label} | {rate:,.0f} | {cost:.0f} µs |")


def memory(server, session):
    table = server.put(clips([noise(MIB, key) for key in range(64)]))
    keys = [2 * number % 64 for number in range(LARGE_BATCH_MIB)]
    with memory_growth(server) as growth:
        size = sum(map(len, session.read_blobs(table, "id", keys, "media", keys_a_request=len(keys))))
    print(f"\nOne batch of {size // MIB:,} MiB adds {growth.mib:.0f} MiB.")


def run(folder):
    with Server(folder) as server:
        reader = server.person(grant("lance.public.*", **NORTH_ONLY))
        with Session(server.url, reader.key) as session:
            compare(server, session)
            same_blob(server, session)
            memory(server, session)
