"""Whether a page costs the same at any size: the median of 30 loads, over HTTP with the console's cookie."""

import shutil

import numpy as np
import pyarrow as pa

from benchmarks._measure import median_ms
from tests.support.console import session
from tests.support.server import Server


def rows(count):
    numbers = pa.array(np.arange(count))
    return pa.table({"id": numbers, "text": numbers.cast(pa.string()), "ratio": np.random.default_rng(0).random(count)})


def run(folder):
    with Server(folder) as server:
        console, seed = session(server).http, server.put(rows(10))

        def load(path):
            assert console.get(path).is_success
            return median_ms(lambda _: console.get(path), 30)

        def catalog_of(count):
            for number in range(count):
                shutil.copytree(server.location(seed), folder / f"c{count}/public/t{number}.lance")
            server.admin.post("catalogs", name=f"c{count}", root=str(folder / f"c{count}"))
            return load(f"/catalog?in=c{count}")

        data = [load(f"/tables/{server.put(rows(count))}") for count in (1000, 10_000_000)]
        catalog = [catalog_of(count) for count in (100, 10_000)]
    print("| Page | Small | Large | Ratio |\n|---|--:|--:|--:|")
    for label, (small, large) in {
        "Data: 1,000 and 10 million rows": data,
        "Catalog: 100 and 10,000 tables": catalog,
    }.items():
        print(f"| {label} | {small:.1f} ms | {large:.1f} ms | {large / small:.2f} |")
