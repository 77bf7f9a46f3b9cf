"""What the soak does to a server. A fault is a context manager, and lasts for its block."""

import errno
import os
import shutil
import subprocess
import threading
import warnings
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import psutil

from tests.support.server import title

DISK_BYTES, BALLAST_BYTES = 2**32, 2**24
# Each kind of process, by its title or its module. Those that others start come first, as they end with them.
PROCESSES = {
    "job": "lancegate.entrances.worker.job_process",
    "sql": "lancegate.site.sql_process",
    "sink": "lancegate.entrances.worker.sink_process",
    "web worker": "lancegate web worker-1",
    **{role: f"lancegate {role}" for role in ("writer", "worker", "scheduler", "flight", "web")},
}


@contextmanager
def small_disk(folder):
    """Gives whether the folder is now a disk of its own, which takes the right to mount."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES},mode=700", "tmpfs", folder], check=True)
    except (OSError, subprocess.CalledProcessError):
        warnings.warn("A tmpfs cannot be mounted here, so the soak fills no disk.", stacklevel=1)
        yield False
        return
    try:
        yield True
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def full(folder):
    """The disk shrinks to little more than it holds, and a file takes the rest, and whatever the server frees."""
    over, ballast = threading.Event(), folder / ".ballast"

    def keep_full(file):
        while not over.wait(0.02):
            disk = os.statvfs(folder)
            try:
                if free := disk.f_bavail * disk.f_frsize:
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, free)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    with ballast.open("wb") as file:
        _resize(folder, shutil.disk_usage(folder).used + BALLAST_BYTES)
        (filler := threading.Thread(target=keep_full, args=[file])).start()
        try:
            yield
        finally:
            over.set()
            filler.join()
            ballast.unlink()
            _resize(folder, DISK_BYTES)


def _resize(folder, size):
    subprocess.run(["mount", "-o", f"remount,size={size}", folder], check=True)


@contextmanager
def killed(server, mark):
    for process in server.processes():
        with suppress(psutil.NoSuchProcess):
            if mark == title(process) or mark in process.cmdline():
                process.kill()
    yield


@contextmanager
def supervisor_killed(server):
    """Its processes must follow it. Then it is started again, as an init system would."""
    processes = server.processes()
    server.process.kill()
    yield
    left = [process for process in psutil.wait_procs(processes, timeout=3)[1] if _is_running(process)]
    left = [process for process in psutil.wait_procs(left, timeout=60)[1] if _is_running(process)]
    for process in left:
        process.kill()
    assert left == []
    server.start()


@contextmanager
def power_cut(server, disk, survives):
    """The machine that holds the home and the tables goes down, and comes up again."""
    server.crash()
    disk.cut_power(survives)
    yield
    server.start()


def _is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@contextmanager
def audit_refused(server):
    """The rest of the database works, so only the rule itself keeps data from being served."""
    if "DATABASE_URL" in server.settings:
        refuse = "ALTER TABLE audit_auditevent ADD CONSTRAINT refuse CHECK (false) NOT VALID"
        allow = "ALTER TABLE audit_auditevent DROP CONSTRAINT refuse"
    else:
        refuse = "CREATE TRIGGER refuse BEFORE INSERT ON audit_auditevent BEGIN SELECT raise(ABORT, 'refused'); END"
        allow = "DROP TRIGGER refuse"
    server.execute(refuse)
    yield
    server.execute(allow)


@contextmanager
def stopped(service):
    service.stop()
    try:
        yield
    finally:
        service.start()


@contextmanager
def frozen(store):
    """What was sent to it meanwhile takes effect afterwards, long after its sender gave up."""
    port = f"-s3.port={store.endpoint.rpartition(':')[2]}"
    (process,) = (child for child in psutil.Process().children() if _is_running(child) and port in child.cmdline())
    with ExitStack() as afterwards:
        afterwards.callback(process.resume)
        process.suspend()
        yield


def of_store(store, proxy):
    return {
        "freeze the store": partial(frozen, store),
        "fail the store": partial(proxy.answering, lambda request: (503, b"")),
        "lose the store's replies": proxy.losing_replies,
    }


def of_processes(server):
    return {f"kill {kind}": partial(killed, server, mark) for kind, mark in PROCESSES.items()}
