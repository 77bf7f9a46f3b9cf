"""Compacts a table without blocking writers. They win every conflict, and the fragments they touched are replanned."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.errors import ConcurrentModification, on_failure
from lancegate.door.access import commits, metadata, whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation.work import Output, Piece, Work, as_of, gave_up, grouped, is_large, not_split
from lancegate.door.versions import authors
from lancegate.engine.format import leftovers
from lancegate.engine.upkeep import compaction
from lancegate.engine.upkeep.compaction import Options as Options
from lancegate.engine.upkeep.compaction import Outcome

# A table that is written without pause would never be compacted. So after a conflict, a rewrite that is known to be
# this quick is retried under the write lock.
QUICK_SECONDS = 2
MAX_GROUPS_SHOWN = 100


def plan(table: OpenTable, options: Options) -> dict[str, Any]:
    """What ``compact`` would rewrite."""
    table.expect(Action.MAINTAIN)
    groups = compaction.Plan(whole_table.for_upkeep(table), options).groups
    return {
        "dry_run": True,
        "version": table.version,
        "fragments": len(compaction.fragment_rows(whole_table.for_upkeep(table))),
        "fragments_to_rewrite": sum(group.fragments for group in groups),
        "bytes_to_rewrite": sum(group.bytes for group in groups),
        "deleted_rows_to_drop": sum(group.deleted_rows for group in groups),
        "groups": [asdict(group) for group in groups[:MAX_GROUPS_SHOWN]],
    }


def compact(table: OpenTable, options: Options, work: Work) -> dict[str, Any]:
    table.expect(Action.MAINTAIN)
    outcome, is_quick = Outcome(), False
    for _ in range(settings.UPKEEP_PLANS):
        started = time.monotonic()
        try:
            if is_quick:
                with commits.write_lock(table, commits.Change.UPKEEP) as latest:
                    _commit(_rewritten(latest, options, work, outcome), latest, outcome)
            elif rewritten := _rewritten_in_partitions(latest := table.latest(), options, work, outcome):
                _lock_and_commit(rewritten, table, outcome)
            elif (rewritten := _rewritten(latest, options, work, outcome)).has_rewrites:
                is_quick = time.monotonic() - started < QUICK_SECONDS
                _lock_and_commit(rewritten, table, outcome)
        except ConcurrentModification:
            work.log("Another writer changed fragments that were being rewritten. Planning again.")
        else:
            return {"dry_run": False, "version": table.latest().version, **asdict(outcome)}
    if outcome.fragments_removed:
        work.log("Some fragments kept changing, and were left as they are.")
        return {"dry_run": False, "version": table.latest().version, **asdict(outcome)}
    raise gave_up("compaction")


def _rewritten(table: OpenTable, options: Options, work: Work, outcome: Outcome) -> compaction.Plan:
    work.progress("planning", 0.01)
    outcome.plans += 1
    planned = compaction.Plan(whole_table.for_upkeep(table), options)
    with on_failure(planned.discard):
        work.progress("rewriting", 0.05)
        planned.rewrite(lambda done: work.progress("rewriting", 0.05 + 0.85 * done))
        work.progress("committing", 0.9)
    return planned


def _rewritten_in_partitions(
    table: OpenTable, options: Options, work: Work, outcome: Outcome
) -> compaction.Plan | None:
    """None if the work is better done in one piece."""
    if not is_large(metadata.rows_for_planning(table)):
        return None
    work.progress("planning", 0.01)
    if earlier := work.partitions.resume():
        planned = compaction.Plan(as_of(table, earlier["version"]), options)
    else:
        planned = compaction.Plan(whole_table.for_upkeep(table), options)
        if not is_large(sum(group.rows for group in planned.groups)):
            return None
        tasks = (Piece(group.rows, task) for group, task in zip(planned.groups, planned.tasks(), strict=True))
        if len(pieces := grouped(list(tasks))) < 2:
            not_split(work, "the fragments to rewrite make up only one partition.")
            return None
        work.partitions.split({"version": table.version}, pieces, table, is_filtered=table.is_filtered)
    outcome.plans += 1
    planned.adopt(rewrite for output in work.partitions.gather("rewriting", 0.05, 0.9) for rewrite in output["value"])
    with on_failure(planned.discard):
        work.progress("committing", 0.9)
    return planned


def rewrite_partition(table: OpenTable, tasks: list[str], on_progress: Callable[[float], None]) -> Output:
    table.expect(Action.MAINTAIN)
    output = Output(value=[], data_files=[], indexes=[])
    with on_failure(lambda: leftovers.remove_data_files(whole_table.for_upkeep(table), output["data_files"])):
        for number, task in enumerate(tasks):
            on_progress(number / len(tasks))
            rewrite, files = compaction.rewrite_task(whole_table.for_upkeep(table), task)
            output["value"].append(rewrite)
            output["data_files"] += files
    return output


def _lock_and_commit(rewritten: compaction.Plan, table: OpenTable, outcome: Outcome) -> None:
    has_lock = False
    try:
        with commits.write_lock(table, commits.Change.UPKEEP) as latest:
            has_lock = True
            lost = _commit(rewritten, latest, outcome)
    finally:
        if not has_lock:
            rewritten.discard()
    if lost:  # raised after the lock is released, so that whatever was committed is announced
        raise ConcurrentModification("Some fragments have changed.")


def _commit(rewritten: compaction.Plan, latest: OpenTable, outcome: Outcome) -> int:
    """Commit the groups that no writer has changed meanwhile, and return the number of the others."""
    try:
        lost = rewritten.drop_outdated(commits.snapshot(latest))
        versions = rewritten.commit(commits.snapshot(latest), outcome)
    except ConcurrentModification:  # a program that does not take our write lock
        rewritten.discard()
        raise
    finally:
        outcome.discarded_bytes += rewritten.discarded_bytes
    for version in versions:
        authors.record(latest, version)
    return lost
