"""Tags and branches. To change one, open the table's main with no version: the point to name is an argument."""

from dataclasses import replace
from typing import TypeVar

from lancegate.core.actions import Action
from lancegate.core.errors import BranchExists, BranchNotFound, Conflict, TagExists, TagNotFound
from lancegate.core.names import LATEST, At
from lancegate.core.versions import Branch, Point, Tag, check_branch_name, check_tag_name
from lancegate.door import commits
from lancegate.door.history import moved_to, point_of
from lancegate.door.tables import OpenTable
from lancegate.engine import history, references

Reference = TypeVar("Reference", Tag, Branch)


def _shown(table: OpenTable, reference: Reference) -> Reference:
    """A manifest's size tells how many fragments there are, hidden ones too."""
    return replace(reference, manifest_size=0) if table.is_filtered else reference


def list_tags(table: OpenTable) -> list[Tag]:
    table._expect(Action.SELECT)
    return [_shown(table, tag) for tag in references.tags(table._snapshot).values()]


def get_tag(table: OpenTable, name: str) -> Tag:
    table._expect(Action.SELECT)
    return _tag(table, name)


def _tag(table: OpenTable, name: str) -> Tag:
    if (tag := references.tags(table._snapshot).get(name)) is None:
        raise TagNotFound(f"There is no tag {name[:200]!r}.")
    return tag


def create_tag(table: OpenTable, name: str, target: At = LATEST) -> Tag:
    table._expect(Action.PUBLISH)
    check_tag_name(name)
    with commits.turn(table, commits.Change.REFERENCE) as current:
        if name in references.tags(current._snapshot):
            raise TagExists(f"The tag {name!r} already exists.", field="name")
        references.create_tag(current._snapshot, name, point_of(moved_to(current, target)))
        return _tag(current, name)


def move_tag(table: OpenTable, name: str, target: At, *, expected: Point | None = None) -> Tag:
    """With ``expected``, only if the tag still points there."""
    table._expect(Action.PUBLISH)
    with commits.turn(table, commits.Change.REFERENCE) as current:
        before = _tag(current, name)
        if expected not in (None, before.point):
            raise Conflict(f"The tag {name!r} has moved: it points at {before.point}, not at {expected}.")
        references.move_tag(current._snapshot, name, point_of(moved_to(current, target)))
        return _tag(current, name)


def delete_tag(table: OpenTable, name: str) -> None:
    table._expect(Action.PUBLISH)
    with commits.turn(table, commits.Change.REFERENCE) as current:
        references.delete_tag(current._snapshot, _tag(current, name).name)


def list_branches(table: OpenTable) -> list[Branch]:
    table._expect(Action.SELECT)
    return [_shown(table, branch) for branch in references.branches(table._snapshot).values()]


def get_branch(table: OpenTable, name: str) -> Branch:
    table._expect(Action.SELECT)
    return find_branch(table, name)


def find_branch(table: OpenTable, name: str) -> Branch:
    """For the door's own use, on a handle that was opened for any action."""
    if (branch := references.branches(table._snapshot).get(name)) is None:
        raise BranchNotFound(f"There is no branch {name[:200]!r}.")
    return branch


def create_branch(table: OpenTable, name: str, source: At = LATEST, *, exist_ok: bool = False) -> Branch:
    table._expect(Action.BRANCH)
    check_branch_name(name)
    with commits.turn(table, commits.Change.REFERENCE) as current:
        if name not in references.branches(current._snapshot):
            references.create_branch(moved_to(current, source)._snapshot, name)
        elif not exist_ok:
            raise BranchExists(f"The branch {name!r} already exists.", field="name")
        return find_branch(current, name)


def delete_branch(table: OpenTable, name: str) -> None:
    table._expect(Action.BRANCH)
    with commits.turn(table, commits.Change.REFERENCE) as current:
        branch, snapshot = find_branch(current, name), current._snapshot
        needing = [f"the tag {tag.name!r}" for tag in references.tags(snapshot).values() if tag.branch == name]
        others = references.branches(snapshot).values()
        needing += [f"the branch {other.name!r}" for other in others if other.parent_branch == name]
        if needing:
            raise Conflict(f"The branch {name!r} is needed by {' and '.join(needing)}.")
        if table.is_filtered and not _is_callers_own_work(current, branch):
            table._refuse(f"Others have written to the branch {name!r}, and a row filter may hide their rows from you.")
        references.delete_branch(moved_to(current, LATEST)._snapshot, name)


def _is_callers_own_work(table: OpenTable, branch: Branch) -> bool:
    head = moved_to(table, At(branch=branch.name))._snapshot
    numbers = list(range(branch.parent_version + 1, head.version + 1))
    return [version.author for version in history.describe(head, numbers)] == [table.caller.user] * len(numbers)
