"""The Celery worker. Each task claims a job or partitions of one, and watches the process that does the work.

Lance is never loaded here, so a job that crashes, or holds the interpreter's lock for minutes, stops neither
heartbeats nor other jobs.
"""

import logging
import os
import threading
from collections.abc import Callable
from typing import Any
from uuid import UUID

from celery import signals
from django.conf import settings
from django.db import DatabaseError, InterfaceError, close_old_connections, connection

from lancegate.entrances.worker.job_processes import JobProcesses
from lancegate.entrances.worker.watches import JobWatch, PartitionWatch
from lancegate.records.audit import usage
from lancegate.records.jobs import broker, partitions, presence, states

logger = logging.getLogger(__name__)

TEND_SECONDS = 2


class Worker:
    def __init__(self) -> None:
        self._processes = JobProcesses(settings.JOB_SPARE_PROCESSES)
        self._stopping = threading.Event()
        self._slots = threading.Semaphore(settings.JOB_CONCURRENCY)  # one for each of Celery's threads
        self._partition_slots = threading.Semaphore(settings.SHARE_CONCURRENCY)

    def task(self, work: Callable[[UUID], None]) -> Callable[[str], None]:
        def handle(job_id: str) -> None:
            with self._slots:
                close_old_connections()
                if not self._stopping.is_set():
                    work(UUID(job_id))

        return handle

    def run_job(self, job_id: UUID) -> None:
        if job := states.claim(job_id):
            with self._processes.borrow() as process:
                JobWatch(job, process, self._stopping).see_through()

    def help_job(self, job_id: UUID) -> None:
        """Take partitions until none is left. Only some slots do this, so that the others stay free for new jobs."""
        partitions.answer_call(job_id)
        if not self._partition_slots.acquire(blocking=False):
            return
        try:
            while not self._stopping.is_set() and (partition := partitions.claim_to_help(job_id)):
                with self._processes.borrow() as process:
                    PartitionWatch(partition, process, self._stopping).see_through()
        finally:
            self._partition_slots.release()

    def on_ready(self, **_: Any) -> None:
        threading.Thread(target=self._keep_spares, name="spares", daemon=True).start()
        threading.Thread(target=self._leave_when_stopped, name="leaving", daemon=True).start()
        presence.keep_announcing(states.WORKER)

    def on_stop(self, **_: Any) -> None:
        self._stopping.set()

    def _keep_spares(self) -> None:
        while not self._stopping.wait(TEND_SECONDS):
            try:
                self._processes.tend(keeps_spares=bool(settings.JOB_SPARE_PROCESSES) and usage.is_in_use())
            except (DatabaseError, InterfaceError):
                connection.close()
            except OSError as error:
                logger.warning("Cannot start a process for jobs: %s", error)

    def _leave_when_stopped(self) -> None:
        """Exit once stopped and idle. Celery's own shutdown takes seconds, to save messages whose loss does no harm."""
        self._stopping.wait()
        for _ in range(settings.JOB_CONCURRENCY):
            self._slots.acquire()
        os._exit(0)


def run() -> None:
    app, worker = broker.application(), Worker()
    app.task(worker.task(worker.run_job), name=broker.TASK)
    app.task(worker.task(worker.help_job), name=broker.HELP_TASK)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Django has already set up logging
    signals.worker_ready.connect(worker.on_ready, weak=False)
    signals.worker_shutting_down.connect(worker.on_stop, weak=False)
    consumer = app.Worker(
        pool_cls="threads",
        concurrency=settings.JOB_CONCURRENCY,
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    consumer.set_process_status = lambda _: None  # Celery would give the process a name of its own
    consumer.start()
