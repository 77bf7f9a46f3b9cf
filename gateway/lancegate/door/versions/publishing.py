"""Publishes a branch to main, or moves a tag, once a version has passed its checks.

Checks that read rows run on a version that cannot change, before the write lock is taken, so they hold up no writer.
"""

import logging
from dataclasses import dataclass, replace

from django.conf import settings
from django.db import DatabaseError

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.checks import NO_CHECKS, Checks, Finding, raise_if_failed
from lancegate.core.errors import ConcurrentModification, Conflict, InvalidInput, VersionNotFound
from lancegate.core.names import At, TableRef
from lancegate.core.versions import Branch, Point, check_tag_name
from lancegate.door.access import commits, whole_table
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import scanning
from lancegate.door.versions import checks as checking
from lancegate.door.versions import protection, publications, references
from lancegate.door.versions.history import point_of
from lancegate.engine.reads import scans
from lancegate.engine.versions import history, merge_commits, merge_plans
from lancegate.engine.writes.transactions import AUTHOR

logger = logging.getLogger(__name__)


class NotFromMain(Conflict):
    """The branch was made from another branch."""


@dataclass(frozen=True)
class Published:
    source: Point  # the version that was checked
    version: int  # the version that readers get; after a dry run on a branch, main's current version
    changed: bool  # false if readers had all of it already
    rows: int
    findings: list[Finding]
    indexes_left_behind: tuple[str, ...] = ()  # built on the branch, and not on main

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)


def open_to_publish(caller: Caller, ref: TableRef, detail: str, *, dry_run: bool = False) -> OpenTable:
    detail = f"dry run: {detail}" if dry_run else detail
    return open_table(caller, ref, Action.PUBLISH, also=[Action.SELECT], unrestricted=True, detail=detail[:200])


class _Gate:
    """The checks on one version: those saved on the table, and those given with the request."""

    def __init__(self, source: OpenTable, given: Checks) -> None:
        checking.validate(source, given)
        self.source, self._given = source, given
        self._given_findings = checking.of_rows(source, given, is_saved=False)
        self._read_saved(protection.saved_checks(source))

    def _read_saved(self, saved: Checks) -> None:
        self._saved, self._saved_findings = saved, checking.of_rows(self.source, saved, is_saved=True)

    def refresh(self, current: OpenTable) -> None:
        """Under the write lock, raise if the checked version was replaced, and rerun saved checks that changed."""
        if current.moved_to(point_of(self.source).at).version_mark != self.source.version_mark:
            raise ConcurrentModification("The branch was deleted and made again while it was being checked.")
        if (saved := protection.saved_checks(current)) != self._saved:
            self._read_saved(saved)

    def findings(self, before: int, after: int, plan: merge_plans.Plan | None = None) -> list[Finding]:
        findings = [*self._saved_findings, *self._given_findings]
        for checks, is_saved in ((self._saved, True), (self._given, False)):
            key = checks.unique_key
            could_clash = plan and key and set(key) <= set(plan.main.schema.names) & set(plan.head.schema.names)
            if plan and could_clash and (rows := merge_plans.keys_on_both_sides(plan, key)):
                findings.append(checking.of_keys_on_main(checks, rows, is_saved=is_saved))
            findings += checking.of_counts(checks, before, after, is_saved=is_saved)
        return findings


def publish_branch(
    table: OpenTable, name: str, checks: Checks = NO_CHECKS, *, version: int | None = None, dry_run: bool = False
) -> Published:
    """Give main, in one commit, what the branch has changed up to ``version``, or up to now.

    ``table`` is from ``open_to_publish``. A dry run gives failed checks as findings, and still raises a conflict.
    """
    table.expect_unrestricted(Action.PUBLISH)
    references.find_branch(table, name)
    head = table.moved_to(point_of(table.moved_to(At(version, branch=name))).at)
    gate = _Gate(head, checks)
    if dry_run:
        return _prepare(scanning.drained(table), gate)[0]
    with commits.write_lock(table, commits.Change.PUBLISH) as main:
        gate.refresh(main)
        outcome, plan = _prepare(main, gate)
        raise_if_failed(outcome.findings)
        return outcome if plan.is_empty else replace(outcome, version=_commit(main, head, plan))


def obstacle(main: OpenTable, head: OpenTable) -> Conflict | None:
    """What would stop the version in ``head`` from being published, checks aside. None if the caller may not know."""
    main.expect(Action.SELECT)
    if main.is_restricted or head.branch is None:
        return None
    try:
        _plan(main, head, references.find_branch(main, head.branch))
    except Conflict as error:
        return error
    return None


def merge_base(main: OpenTable, name: str) -> Point:
    """The last state of the branch that main has: what to compare it with, to see what a publish would bring."""
    branch = references.get_branch(main, name)
    published = publications.latest(main, branch)
    return Point(name, published[0]) if published else branch.fork


def _plan(main: OpenTable, head: OpenTable, branch: Branch) -> tuple[merge_plans.Plan, int]:
    """The plan, and the version of main to report if it changes nothing."""
    if main.branch is not None:
        raise InvalidInput("A branch can only be published to main.")
    if branch.parent_branch is not None:
        raise NotFromMain(
            f"{branch.name!r} was made from {branch.parent_branch!r}. Only a branch of main can be published."
        )
    base, version = branch.fork, main.version
    if published := publications.latest(main, branch):
        base = Point(branch.name, min(published[0], head.version))
        version = published[1] if head.version <= published[0] else main.version
    try:
        snapshot = whole_table.merge_base(main, base.at)
    except VersionNotFound as error:
        raise Conflict(
            f"Main has the branch's changes up to {base}, which has been vacuumed, so the later ones cannot be told "
            "from them. Make a new branch from main and apply the change there."
        ) from error
    pinned = whole_table.snapshot(main.moved_to(point_of(main).at))
    return merge_plans.plan(snapshot, pinned, whole_table.snapshot(head), str(settings.SPOOL)), version


def _prepare(main: OpenTable, gate: _Gate) -> tuple[Published, merge_plans.Plan]:
    head = gate.source
    plan, version = _plan(main, head, references.find_branch(main, str(head.branch)))
    findings = gate.findings(scans.count(plan.main, None), plan.rows, plan)
    on_main = {index.name for index in history.indexes(plan.main)}
    left = tuple(index.name for index in history.indexes(plan.head) if index.name not in on_main)
    return Published(point_of(head), version, not plan.is_empty, plan.rows, findings, left), plan


def _commit(main: OpenTable, head: OpenTable, plan: merge_plans.Plan) -> int:
    branch = references.find_branch(main, str(head.branch))
    publication = publications.begin(main, branch, head.version)
    properties = {
        AUTHOR: main.caller.user,
        history.PUBLISHED_BRANCH: branch.name,
        history.PUBLISHED_VERSION: str(head.version),
        history.PUBLICATION: str(publication.id),
    }
    publication.main_version = version = merge_commits.commit(
        plan, whole_table.merge_base(main, branch.fork.at), properties
    )
    try:
        publication.save()
    except DatabaseError:
        logger.exception("The publish to %s stands, and will be noted at its next publish or upkeep", main.ref)
    return version


def publish_tag(
    table: OpenTable,
    name: str,
    target: At,
    checks: Checks = NO_CHECKS,
    *,
    expected: Point | None,
    dry_run: bool = False,
) -> Published:
    """Move the tag to a version that passes the checks, if it still points at ``expected``. With None, make it."""
    table.expect_unrestricted(Action.PUBLISH)
    if expected is None:
        check_tag_name(name)
    references.expect_tag(table, name, expected)
    point = point_of(scanning.drained(table.moved_to(target)))
    gate = _Gate(table.moved_to(point.at), checks)
    before, after = scanning.count(table.moved_to(expected.at)) if expected else 0, scanning.count(gate.source)
    if dry_run:
        return Published(point, point.version, point != expected, after, gate.findings(before, after))
    with commits.write_lock(table, commits.Change.REFERENCE) as current:
        gate.refresh(current)
        outcome = Published(point, point.version, point != expected, after, gate.findings(before, after))
        raise_if_failed(outcome.findings)
        references.point_tag(current, name, point, expected=expected)
    return outcome
