"""Blobs and searches from a catalog on MinIO, with an API key, a row filter and the audit log on.

Blobs are compared with the same bytes as objects of their own, by presigned URL. Searches are compared with embedded
LanceDB, both through a proxy that adds 20 ms to each request to the store.
"""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import lance
import lancedb
import psutil

from benchmarks import clients
from benchmarks._load import CONNECTIONS, Rate, Target, blob_path, program
from benchmarks._measure import MIB
from tests.support import s3
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.s3_proxy import Proxy
from tests.support.server import Server, grant

HOT, ROUNDS, MOST_ROUNDS, DELAY_SECONDS = 300, 3, 10, 0.02
RANGE, STEP = 2**16, 2**18
# For each table: the size of a blob, and the number of keys or ranges.
CASES = {
    "4 KiB": ("small", 4096, 36_000),
    "100 KiB": ("medium", 100 * 1024, 18_000),
    "64 KiB ranges": ("large", 0, 15_000),
}


def prepare(store, root, folder):
    """Gives the signed paths of some blobs of each size."""

    def write(table, blobs, first=0, **options):
        rows = clips(blobs, first).set_column(1, "tenant", [["north"] * len(blobs)])
        uri = f"{root}/public/{table}.lance"
        return lance.write_dataset(rows, uri, mode="append", storage_options=store.storage_options, **options)

    def signed(name):
        url = store.client.generate_presigned_url("get_object", {"Bucket": store.bucket, "Key": name})
        return url.removeprefix(store.endpoint)

    paths = {}
    for table, size, count in CASES.values():
        if size:
            for first in range(0, count, 3000):
                dataset = write(table, [noise(size, key) for key in range(first, first + 3000)], first)
            dataset.create_scalar_index("id", "BTREE")
            objects = {f"{table}-{key}": noise(size, key) for key in range(HOT)}
            with ThreadPoolExecutor(8) as threads:
                for name, body in objects.items():
                    threads.submit(store.client.put_object, Bucket=store.bucket, Key=name, Body=body)
            paths[table] = list(map(signed, objects))
        else:
            with (folder / table).open("wb") as file:
                file.writelines([noise(64 * MIB)] * -(-count * STEP // (64 * MIB)))
            write(table, [(folder / table).as_uri()], external_blob_mode="ingest")
            store.client.upload_file(folder / table, store.bucket, table)
            (folder / table).unlink()
            paths[table] = [signed(table)]
    return paths


def blobs(folder, ours, theirs, paths):
    def requests(table, size, numbers):
        """Ours and the store's. No two ranges overlap."""
        if size:
            return [(blob_path(table, key, "lake"), "") for key in numbers], [(path, "") for path in paths[table]]
        starts = [number * STEP + random.Random(number).randrange(STEP - RANGE) for number in numbers]
        ranges = [f"bytes={start}-{start + RANGE - 1}" for start in starts]
        return [(blob_path(table, 0, "lake"), each) for each in ranges], [(paths[table][0], each) for each in ranges]

    print("| Work | Lancegate | MinIO | Ratio |\n|---|--:|--:|--:|")
    for label, (table, size, count) in CASES.items():
        hot, stores = requests(table, size, range(HOT))
        once = one_pass(folder, ours, requests(table, size, random.Random(0).sample(range(count), count))[0])
        again = max(ours.measure(folder, hot) for _ in range(ROUNDS))
        warm = max(theirs.measure(folder, stores) for _ in range(ROUNDS))
        cold = warm if size else one_pass(folder, theirs, requests(table, size, range(count))[1])
        for work, rate, yardstick in (("each read once", once, cold), ("read before", again, warm)):
            print(f"| {label}, {work} | {rate} | {yardstick} | {rate.per_second / yardstick.per_second:.2f} |")


def one_pass(folder, target, unread):
    """The mean of the rounds that read nothing twice, from the first request on."""
    rounds = []
    while (
        len(rounds) < MOST_ROUNDS
        and len(unread) > 1
        and (rate := target.measure(folder, unread)).requests < len(unread)
    ):
        rounds.append(rate)
        unread = unread[rate.requests + CONNECTIONS :]
    count = sum(each.requests for each in rounds)
    cpu = sum(each.cpu_microseconds * each.requests for each in rounds) / count
    return Rate(statistics.mean(each.per_second for each in rounds), cpu, count)


def searches(server, store):
    root = store.new_root()
    clients.prepare(f"{root}/public/t.lance", store.storage_options)
    with Proxy(store) as proxy:
        server.admin.post("catalogs", name="far", root=root, **proxy.store.settings)
        ours = server.person(grant("far.public.t", **NORTH_ONLY)).connect("far").open_table("t")
        theirs = lancedb.connect(f"{root}/public", storage_options=proxy.store.storage_options).open_table("t")
        with proxy.answering(lambda _: time.sleep(DELAY_SECONDS)):
            clients.compare(server, "Lancegate | Embedded", ours, theirs, clients.SEARCHES, times=40)


def run(folder):
    program("minio")
    with s3.minio() as store:
        root = store.new_root()
        paths = prepare(store, root, folder)
        with Server(folder) as server:
            server.admin.post("catalogs", name="lake", root=root, **store.settings)
            reader = server.person(grant("lake.public.*", **NORTH_ONLY))
            minio = [child for child in psutil.Process().children() if child.name() == "minio"]
            blobs(folder, Target(server.url, server.processes(), reader.key), Target(store.endpoint, minio), paths)
            searches(server, store)
