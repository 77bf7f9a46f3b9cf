"""The blob gateway beside nginx and SeaweedFS's S3 gateway, with an API key, a row filter and the audit log on."""

import random
import socket
import time
from contextlib import ExitStack

import psutil

from benchmarks._load import Target, blob_path, nginx, program
from benchmarks._measure import MIB, cpu_seconds, median_ms, memory_growth
from tests.support import s3
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.server import Server, grant

HOT_KEYS = range(0, 600, 2)
LARGE = 3 * 2**30
ROUNDS = 3
SLOW_READERS = 200


def prepare(server, files):
    for table, size in (("small", 4096), ("medium", 100 * 1024)):
        blobs = [noise(size, key) for key in range(HOT_KEYS.stop)]
        server.put(clips(blobs), table)
        server.dataset(table).create_scalar_index("id", "BTREE")
        for key in HOT_KEYS:
            (files / f"{table}-{key}").write_bytes(blobs[key])
    with (files / "large-0").open("wb") as file:
        file.writelines([noise(64 * MIB)] * (LARGE // (64 * MIB)))
    server.put(clips([(files / "large-0").as_uri()]), "large", external_blob_mode="ingest")


def presign(store, files):
    """Upload the files, and give the signed path of each."""
    paths = {}
    for file in files.glob("*-*"):
        store.client.upload_file(file, store.bucket, file.name)
        url = store.client.generate_presigned_url("get_object", {"Bucket": store.bucket, "Key": file.name})
        paths[file.name] = url.removeprefix(store.endpoint)
    return paths


def compare(folder, targets):
    """``targets`` holds Lancegate, nginx and SeaweedFS, each with the way from a table and a key to its path."""
    offsets = random.Random(0).sample(range(LARGE - 65536), 1000)
    cases = {
        "4 KiB blobs": [("small", key, "") for key in HOT_KEYS],
        "100 KiB blobs": [("medium", key, "") for key in HOT_KEYS],
        "64 KiB ranges": [("large", 0, f"bytes={offset}-{offset + 65535}") for offset in offsets],
        "one 3 GiB blob, in MiB": [("large", 0, "")],
    }
    print("| Work | Lancegate | nginx | Ratio | SeaweedFS | Ratio |\n|---|--:|--:|--:|--:|--:|")
    for label, requests in cases.items():
        rounds = [
            [
                target.measure(folder, [(path(table, key), asked) for table, key, asked in requests])
                for target, path in targets
            ]
            for _ in range(ROUNDS)
        ]
        ours, *others = (max(rates) for rates in zip(*rounds, strict=True))
        beside = " | ".join(f"{other} | {ours.per_second / other.per_second:.2f}" for other in others)
        print(f"| {label} | {ours} | {beside} |")


def memory(server, reader):
    with memory_growth(server) as growth, reader.http.stream("GET", blob_path("large", 0)) as reply:
        assert sum(map(len, reply.iter_raw())) == LARGE
    print(f"\nStreaming 3 GiB adds {growth.mib:.0f} MiB.")

    request = f"GET {blob_path('large', 0)} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {reader.key}\r\n\r\n".encode()
    with memory_growth(server) as growth, ExitStack() as stack:
        readers = [
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in range(SLOW_READERS)
        ]
        for each in readers:
            each.sendall(request)
        for _ in range(20):
            assert all(each.recv(4096) for each in readers)
            time.sleep(0.2)
        latency = median_ms(lambda _: reader.blob("small", 0).raise_for_status(), 50)
    print(
        f"{SLOW_READERS} slow readers add {growth.mib:.0f} MiB, and a small request meanwhile takes {latency:.1f} ms."
    )

    time.sleep(1)
    before = cpu_seconds(server.processes())
    time.sleep(2)
    print(f"Once they hang up, the server uses {(cpu_seconds(server.processes()) - before) / 2:.0%} of a core.")


def run(folder):
    program("weed")
    files = folder / "files"
    files.mkdir()
    with Server(folder) as server, nginx(files) as (nginx_url, nginx_process):
        prepare(server, files)
        reader = server.person(grant("lance.public.*", **NORTH_ONLY))
        for table in ("small", "medium", "large"):
            assert reader.blob(table, 0, method="HEAD").is_success
        memory(server, reader)
        print()
        with s3.seaweed() as store:
            signed = presign(store, files)
            weed = [child for child in psutil.Process().children() if child.name() == "weed"]
            targets = [
                (Target(server.url, server.processes(), reader.key), blob_path),
                (Target(nginx_url, [nginx_process]), "/{}-{}".format),
                (Target(store.endpoint, weed), lambda table, key: signed[f"{table}-{key}"]),
            ]
            compare(folder, targets)
