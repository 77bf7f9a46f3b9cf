"""What checking a primary key costs: appends of 1,000 new keys to 10 million rows, with the key and without.

The two tables hold the same rows and the same index, and take the same calls of the stock client in turn. The first
calls ask the index. Once those have cost as much as hashing the table's keys would, the server does that.
"""

import shutil
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests.support.lsm import KEY
from tests.support.server import Server, fresh_name

ROWS, APPENDED, CALLS, SHOWN = 10_000_000, 1000, 120, 10
numbers = np.random.default_rng(0)
KINDS = {
    "ascending integers": lambda first, count: pa.arange(first, first + count),
    "random integers": lambda first, count: pa.array(numbers.integers(2**62, size=count)),
    "random text": lambda first, count: pc.cast(pa.array(numbers.integers(2**62, size=count)), pa.string()),
}


def rows_of(keys, metadata=None):
    schema = pa.schema([pa.field("id", keys.type, False, metadata), ("n", pa.int64())])
    return pa.table([keys, pa.arange(0, len(keys))], schema=schema)


def seconds(table, rows):
    started = time.perf_counter()
    table.add(rows)
    return time.perf_counter() - started


def run(folder):
    print(f"| Keys | First {SHOWN} calls: with, without, ratio | Last {SHOWN} | All {CALLS}, by total time |")
    print("|---|--:|--:|--:|")
    with Server(folder, HEALTH_SECONDS=3600) as server:
        for label, make in KINDS.items():
            keys = make(0, ROWS)
            names = [server.put(rows_of(keys, metadata), fresh_name()) for metadata in (KEY, None)]
            for name in names:
                server.dataset(name).create_scalar_index("id", "BTREE")
            tables = list(map(server.admin.connect().open_table, names))
            batches = (rows_of(make(ROWS + call * APPENDED, APPENDED)) for call in range(CALLS))
            times = np.array([[seconds(table, rows) for table in tables] for rows in batches]) * 1000
            ends = [np.median(part, axis=0) for part in (times[:SHOWN], times[-SHOWN:])]
            cells = [f"{keyed:.0f} ms, {plain:.0f} ms, {keyed / plain:.2f}" for keyed, plain in ends]
            print(f"| {label} | {' | '.join(cells)} | {times[:, 0].sum() / times[:, 1].sum():.2f} |", flush=True)
            for name in names:
                shutil.rmtree(server.location(name))
