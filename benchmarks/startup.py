"""How long ``lancegate serve`` takes to be ready and to stop, and what it uses while idle, with default settings.

Memory is the proportional set size of all its processes, which counts a shared library once.
"""

import time

from benchmarks._measure import MIB, cpu_seconds, median_ms
from tests.support.server import NO_SPARES, Server

IDLE_SECONDS = 10


def run(folder):
    server = Server(folder)
    server.settings = {name: value for name, value in server.settings.items() if name not in NO_SPARES}
    print("| Start | Ready after | Idle memory | Idle CPU | Stops in |\n|---|--:|--:|--:|--:|")
    for label in ("the first", "a later one"):
        started = time.perf_counter()
        with server:
            ready = time.perf_counter() - started
            time.sleep(IDLE_SECONDS / 2)
            processes = server.processes()
            before = cpu_seconds(processes)
            time.sleep(IDLE_SECONDS)
            share = (cpu_seconds(processes) - before) / IDLE_SECONDS
            memory = sum(process.memory_full_info().pss for process in processes) / MIB
            stopping = time.perf_counter()
        stopped = time.perf_counter() - stopping
        print(f"| {label} | {ready:.1f} s | {memory:.0f} MiB | {share:.1%} of a core | {stopped:.1f} s |")
    with server:
        server.admin.get("tables")
        time.sleep(IDLE_SECONDS / 2)
        first = median_ms(lambda _: server.admin.post("sql", 200, sql="SELECT 1"), 1)
        memory = sum(process.memory_full_info().pss for process in server.processes()) / MIB
    print(f"\nFive seconds after a first request: {memory:.0f} MiB, and the first SQL statement takes {first:.0f} ms.")
