"""Tables that need upkeep, and ways to look at what it did."""

import lance
import numpy as np
import pyarrow as pa

from tests.support.data import customers


def vectors(values):
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])


def articles(count=400, first=0, dimension=16):
    rows = customers(count, first)
    extra = {
        "body": pa.array([f"note{number} on the quick fox" for number in range(first, first + count)], pa.string()),
        "labels": pa.array([[tenant] for tenant in rows["tenant"].to_pylist()], pa.list_(pa.string())),
        "origin": pa.array([{"year": 2000 + n % 20} for n in range(count)], pa.struct([("year", pa.int32())])),
        "vector": vectors(np.random.default_rng(first).random((count, dimension), dtype="float32")),
    }
    for name, values in extra.items():
        rows = rows.append_column(name, values)
    return rows


def fragmented(server, fragments=20, rows_each=5, **options):
    return server.put(customers(fragments * rows_each), max_rows_per_file=rows_each, **options)


def append(server, table, rows, mode="append"):
    return lance.write_dataset(rows, server.location(table), mode=mode)


def fragments_of(dataset):
    return len(dataset.get_fragments())


def versions_of(dataset):
    return [version["version"] for version in dataset.versions()]


def files_in(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}
