"""How long ``lancegate serve`` takes to be ready and to stop, and what it uses while idle, with default settings.

Memory is the proportional set size of all its processes, which counts a shared library once.
"""

import time

from benchmarks._measure import MIB, cpu_seconds
from tests.support.server import Server

IDLE_SECONDS = 10


def run(folder):
    server = Server(folder)
    del server.settings["JOB_SPARE_PROCESSES"]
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
