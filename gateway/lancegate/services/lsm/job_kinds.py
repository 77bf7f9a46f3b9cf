"""``checkpoint`` seals fresh rows and merges them into the base table. ``compact_lsm`` only merges sealed ones."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from rest_framework import serializers

from lancegate.core.actions import Action
from lancegate.core.errors import Unavailable
from lancegate.door.access.tables import OpenTable
from lancegate.door.lsm import write_path
from lancegate.services.automation.job_runs import JobRequest, JobRun, Options
from lancegate.services.automation.kinds import JobKind, read_options

CHECKPOINT, COMPACT = "checkpoint", "compact_lsm"
_SEALED = 0.1  # the part of the progress bar that sealing takes
_PATIENCE_SECONDS = 180  # how long to retry a writer that does not answer


class NoOptions(serializers.Serializer[Any]):
    pass


def check(request: JobRequest) -> Options:
    options = read_options(NoOptions, request.options)
    write_path.require_spec(request.table)
    return options


def run_checkpoint(job: JobRun) -> dict[str, Any]:
    def seal(table: OpenTable) -> write_path.Targets:
        """Flush, and retry for a while: the writer may be restarting, or taking a bucket back from another."""
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while True:
            job.progress("sealing", 0)
            try:
                return write_path.flush(table)
            except Unavailable as error:
                if time.monotonic() > give_up:
                    raise
                job.log(error.message)
                time.sleep(1)

    return _reach(job, seal)


def run_compact(job: JobRun) -> dict[str, Any]:
    return _reach(job, write_path.sealed)


def _reach(job: JobRun, fix_targets: Callable[[OpenTable], write_path.Targets]) -> dict[str, Any]:
    """Compact until each bucket has reached its target generation.

    The targets are chosen once, even across a crash, so the job ends however many rows keep coming.
    """
    if "targets" not in job.notes:
        job.remember(targets=asdict(fix_targets(job.table)))
    targets = write_path.Targets(**job.notes["targets"])
    wanted = targets.generations
    first: dict[str, int] = {}
    reported: dict[str, int] = {}
    for step in write_path.compact(job.table, targets):
        first = first or step.compacted
        for shard, generation in step.compacted.items():
            if reported.get(shard) != generation:
                job.log(f"Bucket {shard} is at generation {generation} of {wanted[shard]}.")
        reported = step.compacted
        left = [max(wanted[shard] - generation, 0) for shard, generation in step.compacted.items()]
        total = sum(max(wanted[shard] - generation, 0) for shard, generation in first.items())
        stage = f"compacting: {left.count(0)} of {len(left)} buckets done"
        job.progress(stage, 1 - (1 - _SEALED) * sum(left) / max(total, 1))
    buckets = [
        {"shard_id": shard, "target_generation": wanted[shard], "compacted_generation": generation}
        for shard, generation in step.compacted.items()
    ]
    return {"version": step.version, "rows": step.rows, "buckets": buckets}


kinds = [
    JobKind(CHECKPOINT, Action.MAINTAIN, check, run_checkpoint, maintenance=True, repeatable=True),
    JobKind(COMPACT, Action.MAINTAIN, check, run_compact, maintenance=True, repeatable=True),
]
