"""The stock client through the server, beside embedded LanceDB on the same files.

The table has 100,000 rows of 128 floats and a text, with an IVF_PQ, a full-text and a bitmap index. The server's user
has a row filter that admits half of them, and embedded LanceDB gets the same condition as a prefilter. The two take
turns, no request is repeated, and each figure is a median. Memory is the peak growth of all the server's processes
while the client reads a table of 2 GiB.
"""

import statistics
import time

import lance
import lancedb
import numpy as np
import pyarrow as pa

from benchmarks._measure import memory_growth
from tests.support.data import NORTH_ONLY, tenants
from tests.support.server import Server, grant

ROWS, LENGTH = 100_000, 128
WARM_UP = 20
LARGE_ROWS = 2**31 // (4 * LENGTH)
RULE = NORTH_ONLY["row_filter"]

random = np.random.default_rng(0)


def vectors(count):
    return pa.FixedSizeListArray.from_arrays(pa.array(random.random(count * LENGTH, np.float32)), LENGTH)


def words(count):
    return " ".join(f"word{number}" for number in random.integers(5000, size=count))


def prepare(server):
    texts = [words(12) for _ in range(ROWS)]
    server.put(
        pa.table({"id": range(ROWS), "tenant": tenants(range(ROWS)), "text": texts, "vector": vectors(ROWS)}), "t"
    )
    dataset = server.dataset("t")
    dataset.create_index("vector", "IVF_PQ", num_partitions=64, num_sub_vectors=16, sample_rate=32, max_iters=10)
    dataset.create_scalar_index("text", "INVERTED")
    dataset.create_scalar_index("tenant", "BITMAP")


def compare(served, embedded):
    cases = {
        "vector search, 10 rows": (300, lambda: random.random(LENGTH), lambda t, q: t.search(q).limit(10)),
        "text search, 10 rows": (300, lambda: words(2), lambda t, q: t.search(q, query_type="fts").limit(10)),
        "full scan": (15, iter(range(ROWS)).__next__, lambda t, q: t.search().offset(q).limit(None)),
    }
    print("| Query | Lancegate | Embedded | Ratio |\n|---|--:|--:|--:|")
    for label, (times, new_input, query) in cases.items():
        ours, theirs = [], []
        for _ in range(WARM_UP + times):
            # Each side has an input of its own, so that neither finds the other's pages in the processor's cache.
            for durations, built in (
                (ours, query(served, new_input())),
                (theirs, query(embedded, new_input()).where(RULE, prefilter=True)),
            ):
                started = time.perf_counter()
                assert built.to_arrow().num_rows
                durations.append((time.perf_counter() - started) * 1000)
        ours, theirs = statistics.median(ours[WARM_UP:]), statistics.median(theirs[WARM_UP:])
        print(f"| {label} | {ours:.1f} ms | {theirs:.1f} ms | {ours / theirs:.2f} |")


def large_scan(server, reader):
    batch = pa.record_batch({"tenant": ["north"] * 2**15, "vector": vectors(2**15)})
    batches = pa.RecordBatchReader.from_batches(batch.schema, [batch] * (LARGE_ROWS // len(batch)))
    lance.write_dataset(batches, server.location("large"))
    headers = {"accept": "application/vnd.apache.arrow.stream"}
    started = time.perf_counter()
    # Plain HTTP, since the stock client would hold the whole result in its own memory.
    with memory_growth(server) as growth, reader.http.stream("POST", "/v1/table/large/query", headers=headers) as reply:
        assert sum(map(len, reply.iter_raw())) > 2**31
    print(f"\nScanning 2 GiB takes {time.perf_counter() - started:.1f} s and adds {growth.mib:.0f} MiB to the server.")


def run(folder):
    with Server(folder) as server:
        prepare(server)
        reader = server.person(grant("lance.public.*", **NORTH_ONLY))
        compare(reader.connect().open_table("t"), lancedb.connect(server.root / "public").open_table("t"))
        large_scan(server, reader)
