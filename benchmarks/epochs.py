"""4 KiB blobs that no cache holds, beside nginx: each key is read once, or the table keeps changing.

An API key, a row filter and the audit log are on. A commit is a one-row insert through the same server.
"""

import itertools
import random
import threading
import time
from contextlib import contextmanager, nullcontext

from benchmarks._load import Target, blob_path, nginx
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.server import Server, grant

KEYS_A_RUN = 20_000
HOT_KEYS = 300
ROUNDS = 3
COMMITS_A_SECOND = 10
ROWS = 2 * 2 * ROUNDS * KEYS_A_RUN  # for two cases, under a filter that hides half


@contextmanager
def committing(server, table):
    """Afterwards, the list holds the number of commits a second."""
    done, rate, started = threading.Event(), [], time.monotonic()
    remote = server.admin.connect().open_table(table)

    def commit():
        for number in itertools.count():
            if done.wait(started + number / COMMITS_A_SECOND - time.monotonic()):
                return rate.append(number / (time.monotonic() - started))
            remote.add(clips([b"new"], first=ROWS + number))

    thread = threading.Thread(target=commit)
    thread.start()
    try:
        yield rate
    finally:
        done.set()
        thread.join()


def run(folder):
    files = folder / "files"
    files.mkdir()
    for number in range(KEYS_A_RUN):
        (files / str(number)).write_bytes(noise(4096, number))
    with Server(folder) as server, nginx(files) as (nginx_url, nginx_process):
        for first in range(0, ROWS, 40_000):
            blobs = [noise(4096, key) for key in range(first, first + 40_000)]
            server.put(clips(blobs, first), "samples", mode="append" if first else "create")
        server.dataset("samples").create_scalar_index("id", "BTREE")
        reader = server.person(grant("samples", **NORTH_ONLY))
        ours, theirs = Target(server.url, server.processes(), reader.key), Target(nginx_url, [nginx_process])
        unread = iter(random.Random(0).sample(range(0, ROWS, 2), ROWS // 2))
        cases = {
            "each key once": (False, lambda: itertools.islice(unread, KEYS_A_RUN)),
            f"{HOT_KEYS} keys, during commits": (True, lambda: range(0, 2 * HOT_KEYS, 2)),
            "each key once, during commits": (True, lambda: itertools.islice(unread, KEYS_A_RUN)),
        }
        print("| Work | Lancegate | nginx | Ratio | Commits a second |\n|---|--:|--:|--:|--:|")
        for label, (commits, next_keys) in cases.items():
            rounds, yardstick = [], []
            for _ in range(ROUNDS):
                yardstick.append(theirs.measure(folder, [(f"/{number}", "") for number in range(KEYS_A_RUN)]))
                requests = [(blob_path("samples", key), "") for key in next_keys()]
                with committing(server, "samples") if commits else nullcontext([0]) as commit_rate:
                    rate = ours.measure(folder, requests)
                assert len(requests) == HOT_KEYS or rate.requests < KEYS_A_RUN, "keys were read twice"
                rounds.append((rate, *commit_rate))
                server.dataset("samples").optimize.compact_files(target_rows_per_fragment=1000)
            (rate, commit_rate), best = max(rounds), max(yardstick)
            print(f"| {label} | {rate} | {best} | {rate.per_second / best.per_second:.3f} | {commit_rate:.1f} |")
