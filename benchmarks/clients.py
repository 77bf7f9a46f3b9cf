"""The stock client through the server, beside embedded LanceDB on the same files.

The table has 100,000 rows of 128 floats and a text, with an IVF_PQ, a full-text and a bitmap index. The server's user
has a row filter that admits half of them, and embedded LanceDB gets the same condition as a prefilter. The two take
turns, no request is repeated, and each figure is a median. A user who also has a mask is then compared with an admin
who gives the condition. Memory is the peak growth of the server's processes while the client reads a table of 2 GiB.
"""

import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import lance
import lancedb
import numpy as np
import pyarrow as pa

from benchmarks._measure import cpu_seconds, memory_growth
from tests.support.data import NORTH_ONLY, tenants
from tests.support.server import Server, grant

ROWS, LENGTH = 100_000, 128
WARM_UP = 20
LARGE_ROWS = 2**31 // (4 * LENGTH)
RULE = NORTH_ONLY["row_filter"]

random = np.random.default_rng(0)
offsets = itertools.count()


def vectors(count):
    return pa.FixedSizeListArray.from_arrays(pa.array(random.random(count * LENGTH, np.float32)), LENGTH)


def words(count):
    return " ".join(f"word{number}" for number in random.integers(5000, size=count))


QUERIES = {
    "vector search, 10 rows": (300, lambda table: table.search(random.random(LENGTH)).limit(10)),
    "text search, 10 rows": (300, lambda table: table.search(words(2), query_type="fts").limit(10)),
    "full scan": (15, lambda table: table.search().offset(next(offsets)).limit(None)),
}


SEARCHES = list(QUERIES)[:2]


def prepare(uri, storage_options=None):
    texts = [words(12) for _ in range(ROWS)]
    rows = pa.table({"id": range(ROWS), "tenant": tenants(range(ROWS)), "text": texts, "vector": vectors(ROWS)})
    dataset = lance.write_dataset(rows, uri, storage_options=storage_options)
    dataset.create_index("vector", "IVF_PQ", num_partitions=64, num_sub_vectors=16, sample_rate=32, max_iters=10)
    dataset.create_scalar_index("text", "INVERTED")
    dataset.create_scalar_index("tenant", "BITMAP")


def medians(server, times, *builders):
    """Each builder's median time and the server's CPU time for it, in ms. Each has inputs of its own, so that none
    finds another's pages in the processor's cache."""
    processes = server.processes("web")[0].children()
    durations, cpu = [[] for _ in builders], [0.0 for _ in builders]
    for number in range(-WARM_UP, times):
        for side, build in enumerate(builders):
            query, before = build(), cpu_seconds(processes)
            started = time.perf_counter()
            assert query.to_arrow().num_rows
            if number >= 0:
                durations[side].append(time.perf_counter() - started)
                cpu[side] += cpu_seconds(processes) - before
    return [(statistics.median(each) * 1000, used / times * 1000) for each, used in zip(durations, cpu, strict=True)]


def compare(server, title, ours, theirs, cases, times=None):
    print(f"\n| Query | {title} | Ratio | The web server's CPU |\n|---|--:|--:|--:|--:|")
    for label in cases:
        usual, query = QUERIES[label]
        (time_ours, cpu), (time_theirs, _) = medians(
            server, times or usual, partial(query, ours), lambda query=query: query(theirs).where(RULE, prefilter=True)
        )
        print(f"| {label} | {time_ours:.1f} ms | {time_theirs:.1f} ms | {time_ours / time_theirs:.2f} | {cpu:.1f} ms |")


def eight_at_once(ours, theirs):
    def milliseconds(build, count=400):
        queries, started = [build() for _ in range(count)], time.perf_counter()
        assert all(threads.map(lambda query: query.to_arrow().num_rows, queries))
        return (time.perf_counter() - started) / count * 1000

    query = QUERIES[SEARCHES[0]][1]
    with ThreadPoolExecutor(8) as threads:
        builders = partial(query, ours), lambda: query(theirs).where(RULE, prefilter=True)
        mine, base = map(statistics.median, zip(*(map(milliseconds, builders) for _ in range(5)), strict=True))
    print(f"\nEight vector searches at once take {mine:.1f} ms each, and embedded {base:.1f} ms: {mine / base:.2f}.")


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
        prepare(server.location("t"))
        reader = server.person(grant("lance.public.*", **NORTH_ONLY))
        masked = server.person(grant("t", **NORTH_ONLY, masks={"id": "null"}))
        filtered, governed, whole = (each.connect().open_table("t") for each in (reader, masked, server.admin))
        embedded = lancedb.connect(server.root / "public").open_table("t")
        compare(server, "Lancegate | Embedded", filtered, embedded, QUERIES)
        compare(server, "Under a filter and a mask | An admin, same filter", governed, whole, SEARCHES)
        eight_at_once(filtered, embedded)
        server.dataset("t").drop_index("tenant_idx")
        embedded.checkout_latest()
        compare(server, "Lancegate, with no index on the row filter | Embedded", filtered, embedded, SEARCHES)
        large_scan(server, reader)
    with Server(folder / "uncached", SEARCH_CACHE_BYTES=0) as server:
        prepare(server.location("t"))
        filtered = server.person(grant("t", **NORTH_ONLY)).connect().open_table("t")
        embedded = lancedb.connect(server.root / "public").open_table("t")
        compare(server, "Lancegate, holding no columns | Embedded", filtered, embedded, QUERIES)
