"""Submitting jobs and waiting for them."""

import socket
import subprocess
from contextlib import suppress

from tests.support.server import free_ports, wait_until


class Redis:
    """A redis-server on loopback that saves nothing."""

    def __init__(self, folder, tls=None):
        """``tls`` is a file with a key and its certificate."""
        self.folder, self.port, self.tls = folder, free_ports(1), tls
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command += ["--databases", "256"]
        if self.tls:
            command += ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
            command += ["--tls-cert-file", self.tls, "--tls-key-file", self.tls]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        wait_until(self.listens)

    def listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def stop(self):
        self.process.kill()
        self.process.wait()


def submit_job(person, kind, table, /, **options):
    return person.post("jobs", 202, kind=kind, table=table, options=options)


def job_when(person, job, condition):
    """The job as it is when the condition first holds."""
    return wait_until(lambda: condition(now := person.get(f"jobs/{job['id']}")) and now, 200)


def ended(person, job):
    return job_when(person, job, lambda now: now["state"] not in ("queued", "running"))


def run_job(person, kind, table, /, **options):
    """The job, which must succeed."""
    job = ended(person, submit_job(person, kind, table, **options))
    assert job["state"] == "succeeded", job
    return job


def submit_script(person, kind, table, *steps, gate=None):
    """A job of a kind in ``tests/automation/plugin``."""
    return submit_job(person, kind, table, steps=list(steps), **({"gate": str(gate)} if gate else {}))


def at_stage(person, job, stage):
    return job_when(person, job, lambda now: now["progress"]["stage"] == stage)


def log_of(person, job):
    return [line["text"] for line in person.list_all(f"jobs/{job['id']}/log")]
