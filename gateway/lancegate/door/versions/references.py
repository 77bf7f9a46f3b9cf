"""Tags and branches. To change one, open the table's main with no version: the point to name is an argument."""

from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from lancegate.core.actions import Action
from lancegate.core.checks import NO_CHECKS, Checks, raise_if_failed
from lancegate.core.errors import (
    BranchExists,
    BranchNotFound,
    Conflict,
    NotFound,
    TableUnreadable,
    TagExists,
    TagNotFound,
)
from lancegate.core.guards import State
from lancegate.core.names import LATEST, At
from lancegate.core.versions import MAIN, Branch, Point, Tag, check_branch_name, check_tag_name
from lancegate.door.access import commits, decisions, metadata, whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation import announcements
from lancegate.door.catalogs import clones
from lancegate.door.reads import scanning
from lancegate.door.versions import checks, protection, publications
from lancegate.door.versions.history import point_of, with_authors
from lancegate.engine.versions import references
from lancegate.records.jobs.models import Event


def list_tags(table: OpenTable) -> list[Tag]:
    table.expect(Action.SELECT)
    return list(metadata.tags(table).values()) if table.reads_history else []


def get_tag(table: OpenTable, name: str) -> Tag:
    table.expect(Action.SELECT)
    table.expect_history()
    return _tag(table, name)


def _tag(table: OpenTable, name: str) -> Tag:
    if (tag := metadata.tags(table).get(name)) is None:
        raise TagNotFound(f"There is no tag {name[:200]!r}.")
    return tag


def tag_state(table: OpenTable, tag: Tag) -> State:
    return State("tag", table.id, tag.name, tag.point)


def create_tag(table: OpenTable, name: str, target: At = LATEST) -> Tag:
    table.expect(Action.PUBLISH)
    check_tag_name(name)
    _check_free(table, name)
    passed = _pass_saved_checks(table, name, target)
    with commits.write_lock(table, commits.Change.REFERENCE) as current:
        _check_free(current, name)
        return point_tag(current, name, _pass_saved_checks(current, name, target, passed).point, expected=None)


def _check_free(table: OpenTable, name: str) -> None:
    if name in metadata.tags(table):
        raise TagExists(f"The tag {name!r} already exists.", field="name")


def move_tag(table: OpenTable, name: str, target: At, *, expected: Point | None = None) -> Tag:
    """With ``expected``, only if the tag still points there."""
    table.expect(Action.PUBLISH)
    _tag(table, name)
    passed = _pass_saved_checks(table, name, target)
    with commits.write_lock(table, commits.Change.REFERENCE) as current:
        before = _tag(current, name)
        table.caller.expects.check(tag_state(current, before))
        point = _pass_saved_checks(current, name, target, passed).point
        return point_tag(current, name, point, expected=expected or before.point)


class _Passed(NamedTuple):
    point: Point
    version_mark: object  # distinguishes it from the same point of a recreated branch
    saved: Checks
    tagged: Point | None


def _pass_saved_checks(table: OpenTable, name: str, target: At, earlier: _Passed | None = None) -> _Passed:
    """Run the saved checks on a tag's target, since readers trust a tag however it was moved.

    The checks run before the write lock is taken, and again under it only if something has changed since ``earlier``.
    """
    source, tag = table.moved_to(point_of(table.moved_to(target)).at), metadata.tags(table).get(name)
    passed = _Passed(point_of(source), source.version_mark, protection.saved_checks(table), tag.point if tag else None)
    if passed.saved == NO_CHECKS or passed == earlier:
        return passed
    if not decisions.may(table.caller, Action.PUBLISH, table.ref, unrestricted=True):
        table.refuse(f"Its saved checks read every row, which needs {Action.SELECT} with no row filter and no mask.")
    source = whole_table.as_reader(source)
    before = scanning.count(source.moved_to(tag.point.at)) if tag else 0
    findings = checks.of_rows(source, passed.saved, is_saved=True)
    findings += checks.of_counts(passed.saved, before, scanning.count(source), is_saved=True)
    raise_if_failed(findings)
    return passed


def point_tag(current: OpenTable, name: str, point: Point, *, expected: Point | None) -> Tag:
    """Create or move a tag, under the write lock. If ``expected`` is None, the tag must be new."""
    expect_tag(current, name, expected)
    if point != expected:
        with _announcing(current, name, point):
            (references.move_tag if expected else references.create_tag)(commits.snapshot(current), name, point)
    return _tag(current, name)


def expect_tag(table: OpenTable, name: str, expected: Point | None) -> None:
    tag = metadata.tags(table).get(name)
    if (tag and tag.point) != expected:
        now, then = (f"at {point}" if point else "nowhere" for point in (tag and tag.point, expected))
        raise Conflict(f"The tag {name!r} has moved: it points {now}, and was expected to point {then}.")


def _announcing(table: OpenTable, name: str, point: Point | None) -> AbstractContextManager[None]:
    number, branch = (point.version, point.branch or MAIN) if point else (None, None)
    return announcements.announcing(
        table.record, Event.TAG_MOVED, table.version, tag=name, version=number, branch=branch, user=table.caller.user
    )


def delete_tag(table: OpenTable, name: str) -> None:
    table.expect(Action.PUBLISH)
    with commits.write_lock(table, commits.Change.REFERENCE) as current:
        table.caller.expects.check(tag_state(current, _tag(current, name)))
        with _announcing(current, name, None):
            references.delete_tag(commits.snapshot(current), name)


def list_branches(table: OpenTable) -> list[Branch]:
    table.expect(Action.SELECT)
    return list(metadata.branches(table).values())


def get_branch(table: OpenTable, name: str) -> Branch:
    table.expect(Action.SELECT)
    return find_branch(table, name)


def find_branch(table: OpenTable, name: str) -> Branch:
    """As ``get_branch``, on a handle that was opened for any action."""
    if (branch := metadata.branches(table).get(name)) is None:
        raise BranchNotFound(f"There is no branch {name[:200]!r}.")
    return branch


def latest_version(table: OpenTable, branch: Branch) -> int | None:
    """The branch's latest version, or None if the branch was only half created."""
    with suppress(NotFound, TableUnreadable):
        return table.moved_to(At(branch=branch.name)).version
    return None


def branch_state(table: OpenTable, branch: Branch) -> State:
    return State("branch", table.id, branch.id, latest_version(table, branch))


def create_branch(table: OpenTable, name: str, source: At = LATEST, *, exist_ok: bool = False) -> Branch:
    table.expect(Action.BRANCH)
    check_branch_name(name)
    with commits.write_lock(table, commits.Change.REFERENCE) as current:
        snapshot = commits.snapshot(current)
        if name not in references.branches(snapshot) or references.remove_if_half_made(snapshot, name):
            references.create_branch(commits.snapshot(current.moved_to(source)), name)
        elif not exist_ok:
            raise BranchExists(f"The branch {name!r} already exists.", field="name")
        return find_branch(current, name)


def delete_branch(table: OpenTable, name: str) -> None:
    table.expect(Action.BRANCH)
    with commits.write_lock(table, commits.Change.REFERENCE) as current:
        branch, snapshot = find_branch(current, name), commits.snapshot(current)
        if "branch" in table.caller.expects.kinds:
            table.caller.expects.check(branch_state(current, branch))
        needing = [f"the tag {tag.name!r}" for tag in references.tags(snapshot).values() if tag.branch == name]
        others = references.branches(snapshot).values()
        needing += [f"the branch {other.name!r}" for other in others if other.parent_branch == name]
        needing += [f"the clone {clone.name}" for clone in clones.readers(current.record) if clone.branch == name]
        if needing:
            raise Conflict(f"The branch {name!r} is needed by {' and '.join(needing)}.")
        if table.is_filtered and not _is_callers_own_work(current, branch):
            table.refuse(f"Others have written to the branch {name!r}, and a row filter may hide their rows from you.")
        references.delete_branch(commits.snapshot(current.moved_to(LATEST)), name)
        publications.forget(current, branch)


def _is_callers_own_work(table: OpenTable, branch: Branch) -> bool:
    head = table.moved_to(At(branch=branch.name))
    numbers = list(range(branch.parent_version + 1, head.version + 1))
    return [version.author for version in with_authors(head, numbers)] == [table.caller.user] * len(numbers)
