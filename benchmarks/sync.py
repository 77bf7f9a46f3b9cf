"""``lancegate sync`` on 10,000 documents with the default model: the first run, and one after 10 have changed.

Each document is one paragraph of 40 to 120 words, and so one chunk. Both times are those of the whole command, and the
model is downloaded before the first. BENCH_DOCUMENTS sets another number of documents.
"""

import json
import os
import random
import subprocess
import time

from tests.support.server import LANCEGATE, Server, clean_environment

DOCUMENTS, CHANGED = int(os.environ.get("BENCH_DOCUMENTS", 10_000)), 10
WORDS = [
    "the",
    "a",
    "of",
    "to",
    "and",
    "river",
    "stone",
    "cloud",
    "forest",
    "signal",
    "winter",
    "market",
    "engine",
    "garden",
    "letter",
    "carries",
    "opens",
    "keeps",
]
chance = random.Random(0)


def write(folder, number):
    path = folder / f"team{number % 20}" / f"{number}.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"# Note {number}\n\n{' '.join(chance.choices(WORDS, k=chance.randint(40, 120)))}.\n")


def timed_sync(server, folder):
    environment, started = clean_environment(URL=server.url, KEY=server.admin.key), time.perf_counter()
    done = subprocess.run([LANCEGATE, "sync", "notes", folder], env=environment, capture_output=True, check=True)
    return time.perf_counter() - started, json.loads(done.stdout)


def run(folder):
    documents = folder / "documents"
    for number in range(DOCUMENTS):
        write(documents, number)
    with Server(folder) as server:
        server.admin.post("models", name="default", kind="onnx")
        first, _ = timed_sync(server, documents)
        for number in chance.sample(range(DOCUMENTS), CHANGED):
            write(documents, number)
        second, result = timed_sync(server, documents)
    print(f"| Documents | First run | After {CHANGED} change | Share of the first | Chunks embedded again |")
    print("|--:|--:|--:|--:|--:|")
    print(f"| {DOCUMENTS:,} | {first:.1f} s | {second:.1f} s | 1/{first / second:.0f} | {result['new_chunks']} |")
