"""One shuffled epoch of 100 KiB blobs through ``session.loader``, beside pylance reading the same files.

The loader has an API key and a row filter that admits half the rows, and the audit log is on. pylance is given the ids
of the same rows, and reads each batch with ``take`` and one of its two calls for blobs. Both are opened once, as a
training job would. The epochs alternate, and the best of each counts.
"""

import random
import time
from functools import partial

from lancegate.client import Session
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.server import Server, grant

ROWS = 16_000
BLOB_BYTES = 100 * 1024
BATCH = 256
ROUNDS = 5


def through_loader(loader, epoch):
    loader.set_epoch(epoch)
    return sum(batch["media"].total_values_length for batch in loader)


def through_pylance(dataset, read, epoch):
    order, size = random.Random(epoch).sample(range(0, ROWS, 2), ROWS // 2), 0
    for start in range(0, len(order), BATCH):
        dataset.take(indices := order[start : start + BATCH], columns=["id"])
        size += sum(map(len, read(dataset, indices)))
    return size


def take_blobs(dataset, indices):
    return [blob.read() for blob in dataset.take_blobs("media", indices=indices)]


def read_blobs(dataset, indices):
    return [data for _, data in dataset.read_blobs("media", indices=indices)]


def run(folder):
    with Server(folder, AUTOPILOT_JOBS=0) as server:
        for first in range(0, ROWS, 2000):
            blobs = [noise(BLOB_BYTES, key) for key in range(first, first + 2000)]
            server.put(clips(blobs, first), "samples", mode="append" if first else "create")
        with (
            Session(server.url, server.person(grant("samples", **NORTH_ONLY)).key) as session,
            session.loader("samples", columns=["id", "media"], batch_size=BATCH) as loader,
        ):
            ways = {
                "`session.loader`": partial(through_loader, loader),
                "pylance, `read_blobs`": partial(through_pylance, server.dataset("samples"), read_blobs),
                "pylance, `take_blobs`": partial(through_pylance, server.dataset("samples"), take_blobs),
            }
            rates = dict.fromkeys(ways, 0)
            for epoch in range(ROUNDS):
                for label, read in ways.items():
                    started = time.perf_counter()
                    assert read(epoch) == ROWS // 2 * BLOB_BYTES
                    rates[label] = max(rates[label], ROWS // 2 / (time.perf_counter() - started))
    print("| Read by | Rows a second | The loader's share (goal 0.5) |\n|---|--:|--:|")
    for label, rate in rates.items():
        print(f"| {label} | {rate:,.0f} | {rates['`session.loader`'] / rate:.2f} |")
