"""The coordinator of a split job, which queues the partitions and waits for them.

It takes partitions itself while any are left, so it never waits for a worker that may not come.
"""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from django.db import InterfaceError, OperationalError

from lancegate.door.access.tables import OpenTable
from lancegate.door.automation import work
from lancegate.door.automation.work import Output, Piece, Plan
from lancegate.records.jobs import partitions, states
from lancegate.records.jobs.models import Job, Partition, Split, State

LOOK_SECONDS = 0.1
DATABASE_AWAY = (OperationalError, InterfaceError)

# Runs one partition, given its primary key, its attempt number and a progress callback.
DoPartition = Callable[[int, int, Callable[[], None]], None]


class Run(Protocol):
    def progress(self, stage: str, fraction: float) -> None: ...

    def check_canceled(self) -> None: ...

    def log(self, text: str) -> None: ...


class Coordinator:
    """Implements ``Partitions`` of ``door.automation.work``, where the methods are documented."""

    def __init__(self, job: Job, run: Run, do_partition: DoPartition) -> None:
        self._job, self._run, self._do_partition = job, run, do_partition

    def resume(self) -> Plan | None:
        plan: Plan | None = partitions.open_split(self._job).values_list("plan", flat=True).first()
        if plan is not None:
            partitions.give_back_own(self._job)
            self._run.log("Going on with the partitions of the last attempt.")
        return plan

    def split(self, plan: Plan, pieces: Sequence[Piece], into: OpenTable | None, *, is_filtered: bool) -> None:
        abandon(self._job)
        split = Split(job=self._job, plan=plan, is_filtered=is_filtered)
        if into is not None:
            split.table_id, split.branch = into.id, into.branch
        self._run.log("Split into partitions." if is_filtered else f"Split into {len(pieces)} partitions.")
        partitions.create(
            split, [Partition(split=split, number=n, **piece._asdict()) for n, piece in enumerate(pieces, 1)]
        )
        self._run.check_canceled()

    def gather(self, stage: str, start: float, end: float) -> list[Output]:
        def report() -> bool:
            found = list(partitions.of(self._job).values_list("state", "rows", "fraction"))
            done = sum(rows * fraction for _, rows, fraction in found) / max(sum(rows for _, rows, _ in found), 1)
            self._run.progress(stage, start + (end - start) * done)
            return all(state == State.SUCCEEDED for state, _, _ in found)

        def on_progress() -> None:
            report()

        try:
            while not report():
                self._run.check_canceled()
                self._raise_failure()
                if partition := partitions.claim_own(self._job):
                    self._do_partition(partition.pk, partition.attempt, on_progress)
                else:
                    time.sleep(LOOK_SECONDS)
        except DATABASE_AWAY:  # the next attempt goes on with these partitions
            raise
        except Exception:
            self._give_up()
            raise
        outputs: list[Output] = partitions.close(self._job)
        if not outputs:  # empty only if this attempt no longer owns the job
            self._run.check_canceled()
        return outputs

    def _raise_failure(self) -> None:
        failed = partitions.of(self._job).filter(state=State.FAILED).order_by("finished_at").first()
        if error := failed and states.error_of(failed):
            raise error

    def _give_up(self) -> None:
        """Stop the partitions, and wait until none writes, so that the caller may remove their folder."""
        abandon(self._job)
        while partitions.still_writing().filter(split__job=self._job).exists() and states.held(self._job).exists():
            time.sleep(LOOK_SECONDS)


def abandon(job: Job) -> None:
    """Stop the job's partitions if it has any, and remove the files of those that are done."""
    if place := partitions.open_split(job).values_list("table_id", "branch").first():
        work.discard(*place, partitions.close(job))
