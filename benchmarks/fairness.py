"""One user keeps 40 heavy requests open on a million rows, while another sends a small one ten times a second.

Each time is a median. Afterwards the flood hangs up, and the last column says how long the server goes on working.
"""

import http.client
import json
import socket
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pyarrow as pa

from benchmarks._measure import cpu_seconds, median_ms, memory_growth
from tests.support.server import Server, grant

ROWS, AT_ONCE, SAMPLES = 1_000_000, 40, 50
FLOODS = {
    "deep sorted pages": ("tables/big/rows?sort=r&offset=900000&limit=10", None),
    "CSV exports": ("tables/big/export?format=csv", None),
    "pages of 1,000 rows": ("tables/big/rows?limit=1000", None),
    "cross joins in SQL": ("sql", {"sql": "SELECT sum(a.r * b.r) FROM big a, big b"}),
}
SMALL = {"rows": ("tables/small/rows?limit=10", None), "SQL": ("sql", {"sql": "SELECT count(*) FROM small"})}


def ask(link, person, path, body):
    headers = {"x-api-key": person.key, "content-type": "application/json"}
    link.request("POST" if body else "GET", f"/api/v1/{path}", body and json.dumps(body), headers)
    reply = link.getresponse()
    while reply.read(2**20):
        pass
    return reply.status


def connect(server):
    link = http.client.HTTPConnection("127.0.0.1", server.port)
    link.connect()
    return link


@contextmanager
def flood(server, person, request):
    links, is_over = [connect(server) for _ in range(AT_ONCE)], threading.Event()

    def keep_asking(link):
        with suppress(OSError, http.client.HTTPException):
            while not is_over.is_set():
                if ask(link, person, *request) == 429:
                    is_over.wait(1)

    threads = [threading.Thread(target=keep_asking, args=(link,)) for link in links]
    for thread in threads:
        thread.start()
    yield
    is_over.set()
    for link in links:
        with suppress(OSError, AttributeError):
            link.sock.shutdown(socket.SHUT_RDWR)
    for thread in threads:
        thread.join()


def small_ms(server, person, request):
    link = connect(server)

    def once(_):
        assert ask(link, person, *request) == 200

    return np.median([(time.sleep(0.1), median_ms(once, 1))[1] for _ in range(SAMPLES)])


def seconds_until_idle(server):
    started = time.perf_counter()
    while True:
        with suppress(psutil.NoSuchProcess):
            processes = server.processes()
            before = cpu_seconds(processes)
            time.sleep(0.25)
            if cpu_seconds(processes) - before < 0.08:
                return time.perf_counter() - started - 0.25


def run(folder):
    chance = np.random.default_rng(0)
    text = pa.array(chance.integers(0, 2**62, ROWS)).cast(pa.string())
    with Server(folder, AUTOPILOT_JOBS=0) as server:
        server.put(pa.table({"id": np.arange(ROWS), "r": chance.random(ROWS), "text": text}), "big")
        server.put(pa.table({"id": range(100)}), "small")
        heavy, other = server.person(grant("big")), server.person(grant("small"))
        idle = {name: small_ms(server, other, request) for name, request in SMALL.items()}
        print("Idle: " + ", ".join(f"{name} {ms:.1f} ms" for name, ms in idle.items()))
        print("\n| Flood | Ten rows | Ratio (goal 5) | Small SQL | Ratio (goal 5) | Adds | Stops after |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for label, request in FLOODS.items():
            with memory_growth(server) as growth, flood(server, heavy, request):
                times = {name: small_ms(server, other, each) for name, each in SMALL.items()}
            cells = " | ".join(f"{ms:.1f} ms | {ms / idle[name]:.1f}" for name, ms in times.items())
            print(f"| {label} | {cells} | {growth.mib:.0f} MiB | {seconds_until_idle(server):.1f} s |", flush=True)
