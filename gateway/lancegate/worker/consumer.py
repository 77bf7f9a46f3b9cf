"""The Celery worker. Each task claims a job and watches the process that runs it; Lance is never loaded here.

So a job that crashes, or holds the interpreter's lock for minutes, stops neither heartbeats nor other jobs.
"""

import logging
import threading
import time
from typing import Any
from uuid import UUID

from celery import signals
from django.conf import settings
from django.db import DatabaseError, close_old_connections, connection
from django.utils import timezone

from lancegate.jobs import broker, presence, states
from lancegate.jobs.models import Job, Phase, State
from lancegate.worker.job_processes import JobProcess, JobProcesses

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.2
HEARTBEAT_SECONDS = 2
TEND_SECONDS = 2
CANCEL_GRACE_SECONDS = 0.8  # for a job to stop by itself, and tidy up
STOP_GRACE_SECONDS = 4  # for a commit to end when the worker is stopping

_stopping = threading.Event()


def run() -> None:
    app = broker.application()
    processes = JobProcesses(settings.JOB_SPARE_PROCESSES)

    def run_job(job_id: str) -> None:
        close_old_connections()
        if not _stopping.is_set() and (job := states.claim(UUID(job_id))):
            with processes.borrow() as process:
                process.begin(job)
                _watch(job, process)

    def keep_spares() -> None:
        while not _stopping.wait(TEND_SECONDS):
            try:
                processes.tend()
            except OSError as error:
                logger.warning("Cannot start a process for jobs: %s", error)

    def on_ready(**_: Any) -> None:
        threading.Thread(target=keep_spares, name="spares", daemon=True).start()
        presence.keep_announcing(states.WORKER)

    app.task(run_job, name=broker.TASK)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Django has done it
    signals.worker_ready.connect(on_ready, weak=False)
    signals.worker_shutting_down.connect(lambda **_: _stopping.set(), weak=False)
    app.Worker(
        pool_cls="threads",
        concurrency=settings.JOB_CONCURRENCY,
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


def _watch(job: Job, process: JobProcess) -> None:
    watch = Watch(job, process)
    while not process.wait(LOOK_SECONDS):
        try:
            if watch.has_ended_it():
                return
        except DatabaseError as error:
            logger.warning("The worker cannot reach the database: %s", error)
            connection.close()
    if process.is_busy:
        states.give_back(job, f"The job's process ended ({process.end()}).", crashed=True)


class Watch:
    def __init__(self, job: Job, process: JobProcess) -> None:
        self._job, self._process = job, process
        self._beat_at = time.monotonic()
        self._since: dict[str, float] = {}

    def has_ended_it(self) -> bool:
        """Send the heartbeat, and end the process if the job is lost or canceled or the worker is stopping."""
        job = self._job
        row = Job.objects.filter(pk=job.pk).values("state", "attempt", "phase", "cancel_requested").first()
        if row is None or row["attempt"] != job.attempt or row["state"] == State.QUEUED:
            self._process.end()
            return True
        if time.monotonic() - self._beat_at >= min(HEARTBEAT_SECONDS, settings.JOB_LEASE_SECONDS / 4):
            states.held(job).update(heartbeat_at=timezone.now())
            self._beat_at = time.monotonic()
        is_safe = row["state"] == State.RUNNING and row["phase"] == Phase.WORKING
        # Once its cancel is recorded, a job that is only working can no longer begin to commit.
        if row["cancel_requested"] and self._waited("cancel") >= CANCEL_GRACE_SECONDS and is_safe:
            self._process.end()
            states.finish(job, State.CANCELED)
            return True
        if _stopping.is_set() and (is_safe or self._waited("stop") >= STOP_GRACE_SECONDS):
            self._process.end()
            states.give_back(job, "The worker was stopped.", crashed=False)
            return True
        return False

    def _waited(self, reason: str) -> float:
        return time.monotonic() - self._since.setdefault(reason, time.monotonic())
