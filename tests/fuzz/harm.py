"""What bad input must not do to a server."""

import re
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

RESIDENT_CAP = 2 * 2**30  # for the web process
# For each process, so that a fault cannot take the machine down. Allocators reserve gigabytes that they never touch.
RESERVED_CAP = 12 * 2**30


def cap_memory(server):
    for process in server.processes():
        process.rlimit(psutil.RLIMIT_DATA, (RESERVED_CAP, RESERVED_CAP))


@contextmanager
def no_harm_to(server):
    """The block may not cost the server a process, take it past its memory, or leave a traceback in its log."""
    before, start = psutil.Process(server.process.pid).children(), server.log.stat().st_size
    for process in server.processes("web")[0].children():
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # starts the peak afresh, so only its cause fails
    yield
    assert psutil.Process(server.process.pid).children() == before
    for process in server.processes("web")[0].children():
        peak = int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
        assert peak < RESIDENT_CAP, f"the web process took {peak >> 20} MiB"
    log = server.log.read_bytes()[start:].decode(errors="replace")
    if "Traceback" in log:
        pytest.fail(log[-3000:], pytrace=False)
