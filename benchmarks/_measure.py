"""What the benchmarks share."""

import itertools
import statistics
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil

MIB = 2**20


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def resident_mib(processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / MIB


@contextmanager
def memory_growth(server):
    """Afterwards, ``mib`` is the peak growth of all the server's processes during the block."""
    done = threading.Event()
    before, growth = resident_mib(server.processes()), SimpleNamespace(mib=0)

    def sample():
        for number in itertools.takewhile(lambda _: not done.wait(0.02), itertools.count()):
            if number % 25 == 0:  # listing them is slow
                processes = server.processes()
            growth.mib = max(growth.mib, resident_mib(processes) - before)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield growth
    finally:
        done.set()
        sampler.join()


def median_ms(work, times):
    """``work`` is given the number of the run, so that it need repeat no request."""
    durations = []
    for number in range(times):
        started = time.perf_counter()
        work(number)
        durations.append(time.perf_counter() - started)
    return statistics.median(durations) * 1000
