"""A local model through the server against the same model called bare: a backfill, a search by words, and memory.

The bare side is FastEmbed in this process, with the same files and the batch size that suits it best. Memory is
measured with an endpoint's small vectors of long texts, so that tables of both sizes can be filled in seconds.
"""

import os
import random
import statistics
import threading
import time

import pyarrow as pa

from benchmarks._measure import resident_mib
from tests.support.models import TOPICS, Endpoint
from tests.support.server import Server
from tests.support.sql import rows, status

ROWS = int(os.environ.get("ROWS", 6000))
SEARCHES, ROUNDS = 200, 2
SIZES = (ROWS * 5, ROWS * 20)
WORDS = [
    "the",
    "a",
    "of",
    "river",
    "stone",
    "cloud",
    "forest",
    "signal",
    "winter",
    "harbour",
    "engine",
    "garden",
    "letter",
    "market",
    "window",
    "bridge",
]
chance = random.Random(0)


def sentence(fewest, most):
    return " ".join(chance.choices(WORDS, k=chance.randint(fewest, most)))


def seconds(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def bare_model(server):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    (folder,) = (server.home / "models").iterdir()
    TextEmbedding.add_custom_model("bare", PoolingType.MEAN, True, ModelSource(hf="bare"), 384)
    return TextEmbedding("bare", specific_model_path=str(folder), cache_dir=str(server.folder))


def declare(server, table, model):
    status(server.admin, f"ALTER TABLE {table} ADD COLUMN meaning GENERATED ALWAYS AS (embed('{model}', body))")


def backfill(server, bare):
    ours, theirs = [], []
    for _ in range(ROUNDS):
        texts = [sentence(20, 100) for _ in range(ROWS)]
        table = server.put(pa.table({"id": range(ROWS), "body": texts}))
        theirs.append(seconds(list, bare.embed(sorted(texts, key=len), batch_size=32)))
        ours.append(seconds(declare, server, table, "local"))
    rates = [ROWS / min(each) for each in (ours, theirs)]
    print(f"| Backfill of {ROWS:,} rows | {rates[0]:.0f} rows/s | {rates[1]:.0f} rows/s | {rates[0] / rates[1]:.2f} |")
    return table


def search(server, bare, table):
    by_words = f"SELECT id FROM vector_search('{table}', text => $1)"
    by_vector = f"SELECT id FROM vector_search('{table}', 'meaning', $1, metric => 'cosine')"
    times = []
    for _ in range(SEARCHES):
        words, vectors = sentence(4, 10), []
        embedding = seconds(vectors.extend, bare.embed([words]))
        searching = seconds(rows, server.admin, by_vector, parameters=[vectors[0].tolist()])
        times.append((seconds(rows, server.admin, by_words, parameters=[words]), embedding + searching))
    ours, theirs = (statistics.median(each) * 1000 for each in zip(*times, strict=True))
    print(f"| Search by words | {ours:.1f} ms | {theirs:.1f} ms | {ours / theirs:.2f} |")


def peak_of_job(server, table, model):
    """Of the worker and the process that runs its job."""
    (worker,) = server.processes("worker")
    filling, peak = threading.Thread(target=declare, args=(server, table, model)), 0
    filling.start()
    while filling.is_alive():
        peak = max(peak, resident_mib([worker, *worker.children(recursive=True)]))
        filling.join(0.1)
    return peak


def memory(server):
    with Endpoint(TOPICS * 4) as endpoint:
        endpoint.add_to(server.admin).on_request = lambda _: endpoint.taken()
        for size in SIZES:
            table = server.put(pa.table({"body": [f"{number} {'river ' * 300}" for number in range(size)]}))
            peak = peak_of_job(server, table, endpoint.name)
            print(f"| Worker's peak memory, {size:,} rows of 1.8 kB | {peak:.0f} MiB | | |", flush=True)


def run(folder):
    print("| Case | Lancegate | Bare | Ratio |\n|---|--:|--:|--:|")
    with Server(folder, HEALTH_SECONDS=3600, JOB_SPARE_PROCESSES=1) as server:
        server.admin.post("models", name="local", kind="onnx")
        bare = bare_model(server)
        search(server, bare, backfill(server, bare))
        memory(server)
