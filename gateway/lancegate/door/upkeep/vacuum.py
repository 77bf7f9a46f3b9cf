"""Removes old versions, and never one that a tag, a branch, a clone or a data loader needs."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, replace
from typing import Any

from lancegate.core import version_ranges
from lancegate.core.actions import Action
from lancegate.core.caller import SYSTEM_USER
from lancegate.core.errors import Conflict
from lancegate.core.processes import locks
from lancegate.door.access import commits, whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation.work import Work
from lancegate.door.catalogs import clones
from lancegate.door.upkeep import leases
from lancegate.engine.upkeep import cleanup
from lancegate.engine.upkeep.cleanup import Retention as Retention

MAX_KEPT_SHOWN = 100


def deleting(table: OpenTable, wait_seconds: float) -> AbstractContextManager[None]:
    """The lock that is held while a table's files are deleted. Take the table's write lock first."""
    return locks.hold(f"vacuum {table.id}", wait_seconds)


def explain(table: OpenTable, retention: Retention, only: str | None = None) -> dict[str, Any]:
    """What ``vacuum`` would remove."""
    _expect_possible(table)
    choice = _narrowed(choose(table, retention), only)
    return _report(table, choice, cleanup.explain(whole_table.for_upkeep(table), choice.versions), dry_run=True)


def vacuum(table: OpenTable, retention: Retention, work: Work, only: str | None = None) -> dict[str, Any]:
    """Delete old versions. Row writes wait only while they are chosen; changes that may refer to one wait to the end.

    ``only`` is the ``versions`` field of an earlier report, and limits the vacuum to those versions.
    """
    _expect_possible(table)
    work.progress("choosing versions", 0.05)
    with ExitStack() as until_deleted:
        with commits.write_lock(table, commits.Change.UPKEEP) as latest:
            choice = _narrowed(choose(latest, retention), only)
            work.progress("deleting", 0.2)
            until_deleted.enter_context(deleting(table, 10))
        work.point_of_no_return()
        removed = cleanup.remove(whole_table.for_upkeep(latest), choice.versions)
    if removed.failed_deletes:
        work.log(f"{removed.failed_deletes} files could not be deleted. A later vacuum tries them again.")
    return _report(table, choice, removed, dry_run=False)


def _narrowed(choice: cleanup.Choice, only: str | None) -> cleanup.Choice:
    return choice if only is None else replace(choice, versions=version_ranges.among(choice.versions, only))


def _expect_possible(table: OpenTable) -> None:
    """Raise unless the table can be vacuumed by this caller, who must be unrestricted as history holds hidden rows.

    The system user is exempt: it reads nothing, and acts on a setting that was made by someone who may vacuum.
    """
    table.expect(Action.MAINTAIN)
    if table.caller.user != SYSTEM_USER:
        table.expect_unrestricted(Action.MAINTAIN)
    clones.discover_clones(table.record.catalog)
    if unknown := sorted({clone.name for clone in clones.readers(table.record) if clone.version is None}):
        raise Conflict(
            f"{table.ref} cannot be vacuumed: {', '.join(unknown)} reads its files, and was cloned elsewhere "
            "from a version that is not known."
        )


def choose(table: OpenTable, retention: Retention) -> cleanup.Choice:
    """Choose the versions to remove. All are kept if a clone made elsewhere reads an unknown version."""
    dependents = clones.readers(table.record)
    if any(clone.version is None for clone in dependents):
        return cleanup.choose(whole_table.for_upkeep(table), retention, range(table.version))
    cloned = [clone.version for clone in dependents if clone.branch == table.branch and clone.version is not None]
    leased = [point.version for point in leases.points(table) if point.branch == table.branch]
    return cleanup.choose(whole_table.for_upkeep(table), retention, cloned, leased)


def _report(table: OpenTable, choice: cleanup.Choice, removed: cleanup.Removed, *, dry_run: bool) -> dict[str, Any]:
    return {
        "dry_run": dry_run,
        **{f"{name}_removed": count for name, count in asdict(removed).items() if name != "failed_deletes"},
        "failed_deletes": removed.failed_deletes,
        "versions": version_ranges.spell(choice.versions),
        "versions_left": choice.total - removed.versions,
        "kept_for": {reason: versions[:MAX_KEPT_SHOWN] for reason, versions in choice.kept.items()},
        "clones": sorted({clone.name for clone in clones.readers(table.record)}),
    }
