"""Changes to a table's history, for every entrance: restoring, tags, branches and publishing."""

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.checks import Checks
from lancegate.core.names import At, TableRef
from lancegate.core.versions import Branch, Point, Tag
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.versions import history, publishing, references
from lancegate.door.versions.publishing import Published


def restore(caller: Caller, ref: TableRef, branch: str | None, earlier: At) -> Point:
    """Commit an earlier version as the latest of main or of the branch."""
    table = open_table(caller, ref, Action.PUBLISH, At(branch=branch), unrestricted=True, detail="restore")
    return Point(table.branch, history.restore(table, earlier))


def _open(caller: Caller, ref: TableRef, action: Action, verb: str, name: str) -> OpenTable:
    return open_table(caller, ref, action, detail=f"{verb} {name}"[:200])


def create_tag(caller: Caller, ref: TableRef, name: str, target: At) -> Tag:
    return references.create_tag(_open(caller, ref, Action.PUBLISH, "create tag", name), name, target)


def move_tag(caller: Caller, ref: TableRef, name: str, target: At, expected: Point | None = None) -> Tag:
    return references.move_tag(_open(caller, ref, Action.PUBLISH, "move tag", name), name, target, expected=expected)


def delete_tag(caller: Caller, ref: TableRef, name: str) -> None:
    references.delete_tag(_open(caller, ref, Action.PUBLISH, "delete tag", name), name)


def create_branch(caller: Caller, ref: TableRef, name: str, source: At) -> Branch:
    return references.create_branch(_open(caller, ref, Action.BRANCH, "create branch", name), name, source)


def delete_branch(caller: Caller, ref: TableRef, name: str) -> None:
    references.delete_branch(_open(caller, ref, Action.BRANCH, "delete branch", name), name)


def publish_branch(
    caller: Caller, ref: TableRef, branch: str, checks: Checks, *, version: int | None, dry_run: bool
) -> Published:
    main = publishing.open_to_publish(caller, ref, f"publish branch {branch}", dry_run=dry_run)
    return publishing.publish_branch(main, branch, checks, version=version, dry_run=dry_run)


def publish_tag(
    caller: Caller, ref: TableRef, tag: str, target: At, checks: Checks, *, expected: Point | None, dry_run: bool
) -> Published:
    main = publishing.open_to_publish(caller, ref, f"publish tag {tag}", dry_run=dry_run)
    return publishing.publish_tag(main, tag, target, checks, expected=expected, dry_run=dry_run)
