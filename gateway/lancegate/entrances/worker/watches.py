"""How a worker looks after a job or a partition while a process of its own does the work."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from django.utils import timezone

from lancegate.entrances.worker.job_processes import JobProcess
from lancegate.records.jobs import partitions, states
from lancegate.records.jobs.models import Job, Partition, Phase, State

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.2
HEARTBEAT_SECONDS = 2
CANCEL_GRACE_SECONDS = 0.8  # for the work to stop by itself, and tidy up
STOP_GRACE_SECONDS = 4  # for a commit to end when the worker is stopping

Work = TypeVar("Work", Job, Partition)


class Watch(ABC, Generic[Work]):
    def __init__(self, work: Work, process: JobProcess, stopping: threading.Event) -> None:
        self._work: Work = work
        self._process, self._stopping = process, stopping
        self._beat_at = time.monotonic()
        self._since: dict[str, float] = {}

    def see_through(self) -> None:
        self._process.begin(self._work)
        while not self._process.wait(LOOK_SECONDS):
            try:
                if self._has_ended_it():
                    return
            except (DatabaseError, InterfaceError) as error:
                logger.warning("The worker cannot reach the database: %s", error)
                connection.close()
        if self._process.is_busy:
            self._on_crash(self._process.end())

    @abstractmethod
    def _has_ended_it(self) -> bool:
        """Send the heartbeat, and end the process if the work is lost or canceled or the worker is stopping."""

    @abstractmethod
    def _on_crash(self, how: str) -> None: ...

    def _is_beat_due(self) -> bool:
        if time.monotonic() - self._beat_at < min(HEARTBEAT_SECONDS, settings.JOB_LEASE_SECONDS / 4):
            return False
        self._beat_at = time.monotonic()
        return True

    def _waited(self, reason: str) -> float:
        return time.monotonic() - self._since.setdefault(reason, time.monotonic())


class JobWatch(Watch[Job]):
    def _has_ended_it(self) -> bool:
        job = self._work
        row = Job.objects.filter(pk=job.pk).values("state", "attempt", "phase", "cancel_requested").first()
        if row is None or row["attempt"] != job.attempt or row["state"] == State.QUEUED:
            self._process.end()
            return True
        if self._is_beat_due():
            states.held(job).update(heartbeat_at=timezone.now())
        is_safe = row["state"] == State.RUNNING and row["phase"] == Phase.WORKING
        # Once its cancel is recorded, a job that is only working can no longer begin to commit.
        if row["cancel_requested"] and self._waited("cancel") >= CANCEL_GRACE_SECONDS and is_safe:
            self._process.end()
            states.finish(job, State.CANCELED)
            return True
        if self._stopping.is_set() and (is_safe or self._waited("stop") >= STOP_GRACE_SECONDS):
            self._process.end()
            states.give_back(job, "The worker was stopped.", crashed=False)
            return True
        return False

    def _on_crash(self, how: str) -> None:
        states.give_back(self._work, f"The job's process ended ({how}).", crashed=True)


class PartitionWatch(Watch[Partition]):
    """A partition never commits, so its process can be ended at any moment."""

    def see_through(self) -> None:
        super().see_through()
        partitions.let_go(self._work)

    def _has_ended_it(self) -> bool:
        partition = self._work
        row = Partition.objects.filter(pk=partition.pk, attempt=partition.attempt)
        is_unwanted = not row.exclude(state__in=(State.QUEUED, State.CANCELED)).exists()
        if is_unwanted and self._waited("cancel") >= CANCEL_GRACE_SECONDS:
            self._process.end()
            return True
        if self._is_beat_due():
            row.exclude(state=State.QUEUED).update(heartbeat_at=timezone.now())
        if self._stopping.is_set():
            self._process.end()
            partitions.give_back(partition, "The worker of a partition was stopped.", crashed=False)
            return True
        return False

    def _on_crash(self, how: str) -> None:
        partitions.give_back(self._work, f"The process of a partition ended ({how}).", crashed=True)
