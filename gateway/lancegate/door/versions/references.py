"""Tags and branches. To change one, open the table's main with no version: the point to name is an argument."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple, TypeVar

from lancegate.core.actions import Action
from lancegate.core.checks import NO_CHECKS, Checks, ChecksFailed
from lancegate.core.errors import BranchExists, BranchNotFound, Conflict, TagExists, TagNotFound
from lancegate.core.names import LATEST, At
from lancegate.core.versions import MAIN, Branch, Point, Tag, check_branch_name, check_tag_name
from lancegate.door.access import commits, decisions
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation import announcements
from lancegate.door.catalogs import clones
from lancegate.door.reads import scanning
from lancegate.door.versions import checks, protection, publications
from lancegate.door.versions.history import moved_to, point_of, with_authors
from lancegate.engine.versions import references
from lancegate.records.jobs.models import Event

Reference = TypeVar("Reference", Tag, Branch)


def _shown(table: OpenTable, reference: Reference) -> Reference:
    """A manifest's size tells how many fragments there are, hidden ones too."""
    return replace(reference, manifest_size=0) if table.is_filtered else reference


def list_tags(table: OpenTable) -> list[Tag]:
    table._expect(Action.SELECT)
    return [_shown(table, tag) for tag in references.tags(table._snapshot).values()]


def get_tag(table: OpenTable, name: str) -> Tag:
    table._expect(Action.SELECT)
    return _shown(table, _tag(table, name))


def _tag(table: OpenTable, name: str) -> Tag:
    if (tag := references.tags(table._snapshot).get(name)) is None:
        raise TagNotFound(f"There is no tag {name[:200]!r}.")
    return tag


def create_tag(table: OpenTable, name: str, target: At = LATEST) -> Tag:
    table._expect(Action.PUBLISH)
    check_tag_name(name)
    _check_free(table, name)
    passed = _pass_saved_checks(table, name, target)
    with commits.turn(table, commits.Change.REFERENCE) as current:
        _check_free(current, name)
        return point_tag(current, name, _pass_saved_checks(current, name, target, passed).point, expected=None)


def _check_free(table: OpenTable, name: str) -> None:
    if name in references.tags(table._snapshot):
        raise TagExists(f"The tag {name!r} already exists.", field="name")


def move_tag(table: OpenTable, name: str, target: At, *, expected: Point | None = None) -> Tag:
    """With ``expected``, only if the tag still points there."""
    table._expect(Action.PUBLISH)
    _tag(table, name)
    passed = _pass_saved_checks(table, name, target)
    with commits.turn(table, commits.Change.REFERENCE) as current:
        before = _tag(current, name)
        point = _pass_saved_checks(current, name, target, passed).point
        return point_tag(current, name, point, expected=expected or before.point)


class _Passed(NamedTuple):
    point: Point
    manifests: object  # which tell it from the same point of a branch that was made again
    saved: Checks
    tagged: Point | None


def _pass_saved_checks(table: OpenTable, name: str, target: At, earlier: _Passed | None = None) -> _Passed:
    """Readers trust a tag, however it got where it is. The checks run before the write lock is taken, and under it
    again only if something has changed since."""
    source, tag = moved_to(table, point_of(moved_to(table, target)).at), references.tags(table._snapshot).get(name)
    passed = _Passed(
        point_of(source), source._snapshot.manifests, protection.saved_checks(table), tag.point if tag else None
    )
    if passed.saved == NO_CHECKS or passed == earlier:
        return passed
    if not decisions.may(table.caller, Action.PUBLISH, table.ref, unrestricted=True):
        table._refuse(f"Its saved checks read every row, which needs {Action.SELECT} with no row filter and no mask.")
    source = replace(source, actions=(Action.PUBLISH, Action.SELECT))
    before = scanning.count(moved_to(source, tag.point.at)) if tag else 0
    findings = checks.of_rows(source, passed.saved, is_saved=True)
    findings += checks.of_counts(passed.saved, before, scanning.count(source), is_saved=True)
    if not all(finding.passed for finding in findings):
        raise ChecksFailed(findings)
    return passed


def point_tag(current: OpenTable, name: str, point: Point, *, expected: Point | None) -> Tag:
    """For the door's own use, inside a turn. With no ``expected``, the tag must be new."""
    expect_tag(current, name, expected)
    if point != expected:
        with _announcing(current, name, point):
            (references.move_tag if expected else references.create_tag)(current._snapshot, name, point)
    return _shown(current, _tag(current, name))


def expect_tag(table: OpenTable, name: str, expected: Point | None) -> None:
    tag = references.tags(table._snapshot).get(name)
    if (tag and tag.point) != expected:
        now, then = (f"at {point}" if point else "nowhere" for point in (tag and tag.point, expected))
        raise Conflict(f"The tag {name!r} has moved: it points {now}, and was expected to point {then}.")


def _announcing(table: OpenTable, name: str, point: Point | None) -> AbstractContextManager[None]:
    number, branch = (point.version, point.branch or MAIN) if point else (None, None)
    return announcements.announcing(
        table._record, Event.TAG_MOVED, table.version, tag=name, version=number, branch=branch, user=table.caller.user
    )


def delete_tag(table: OpenTable, name: str) -> None:
    table._expect(Action.PUBLISH)
    with commits.turn(table, commits.Change.REFERENCE) as current:
        _tag(current, name)
        with _announcing(current, name, None):
            references.delete_tag(current._snapshot, name)


def list_branches(table: OpenTable) -> list[Branch]:
    table._expect(Action.SELECT)
    return [_shown(table, branch) for branch in references.branches(table._snapshot).values()]


def get_branch(table: OpenTable, name: str) -> Branch:
    table._expect(Action.SELECT)
    return _shown(table, find_branch(table, name))


def find_branch(table: OpenTable, name: str) -> Branch:
    """For the door's own use, on a handle that was opened for any action."""
    if (branch := references.branches(table._snapshot).get(name)) is None:
        raise BranchNotFound(f"There is no branch {name[:200]!r}.")
    return branch


def create_branch(table: OpenTable, name: str, source: At = LATEST, *, exist_ok: bool = False) -> Branch:
    table._expect(Action.BRANCH)
    check_branch_name(name)
    with commits.turn(table, commits.Change.REFERENCE) as current:
        snapshot = current._snapshot
        if name not in references.branches(snapshot) or references.remove_if_half_made(snapshot, name):
            references.create_branch(moved_to(current, source)._snapshot, name)
        elif not exist_ok:
            raise BranchExists(f"The branch {name!r} already exists.", field="name")
        return _shown(current, find_branch(current, name))


def delete_branch(table: OpenTable, name: str) -> None:
    table._expect(Action.BRANCH)
    with commits.turn(table, commits.Change.REFERENCE) as current:
        branch, snapshot = find_branch(current, name), current._snapshot
        needing = [f"the tag {tag.name!r}" for tag in references.tags(snapshot).values() if tag.branch == name]
        others = references.branches(snapshot).values()
        needing += [f"the branch {other.name!r}" for other in others if other.parent_branch == name]
        needing += [f"the clone {clone.name}" for clone in clones.dependents(current) if clone.branch == name]
        if needing:
            raise Conflict(f"The branch {name!r} is needed by {' and '.join(needing)}.")
        if table.is_filtered and not _is_callers_own_work(current, branch):
            table._refuse(f"Others have written to the branch {name!r}, and a row filter may hide their rows from you.")
        references.delete_branch(moved_to(current, LATEST)._snapshot, name)
        publications.forget(current, branch)


def _is_callers_own_work(table: OpenTable, branch: Branch) -> bool:
    head = moved_to(table, At(branch=branch.name))
    numbers = list(range(branch.parent_version + 1, head.version + 1))
    return [version.author for version in with_authors(head, numbers)] == [table.caller.user] * len(numbers)
