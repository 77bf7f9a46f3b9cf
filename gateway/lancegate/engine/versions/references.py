"""Tags and branches, as Lance stores them. New names reach this module already checked."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from lancegate.core.errors import Conflict, LancegateError, Unavailable
from lancegate.core.processes import fences
from lancegate.core.versions import ERASURE, Branch, Point, Tag
from lancegate.engine.failures import translated
from lancegate.engine.format import paths
from lancegate.engine.snapshots import Snapshot, has_versions


def tags(snapshot: Snapshot) -> dict[str, Tag]:
    with translated():
        found: dict[str, Any] = snapshot.dataset.tags.list()
    return {
        name: Tag(name, tag["branch"], tag["version"], tag.get("updated_at"), tag["manifest_size"], _erasure(tag))
        for name, tag in sorted(found.items())
    }


def _erasure(tag: dict[str, Any]) -> str | None:
    """The id of the erasure that changed the tag's version. The mark stays if the tag moves, so it names a version."""
    erasure, _, version = (tag.get("metadata") or {}).get(ERASURE, "").partition(" ")
    with suppress(ValueError):
        return str(UUID(erasure)) if version == str(Point(tag["branch"], tag["version"])) else None
    return None


def _is_name_taken(error: LancegateError) -> bool:
    """Whether the name exists already. That may be Lance's own doing: it retries if the store's reply is lost."""
    return "already exists" in error.message


def create_tag(snapshot: Snapshot, name: str, point: Point) -> None:
    try:
        with translated(Conflict):
            snapshot.own_dataset().tags.create(name, (point.branch, point.version))
    except LancegateError as error:
        made = tags(snapshot).get(name) if _is_name_taken(error) else None
        if made is None or made.point != point:
            raise


def move_tag(snapshot: Snapshot, name: str, point: Point) -> None:
    fences.check()
    with translated(Conflict):
        snapshot.own_dataset().tags.update(name, (point.branch, point.version))


def delete_tag(snapshot: Snapshot, name: str) -> None:
    with translated(Conflict):
        snapshot.own_dataset().tags.delete(name)
    snapshot.location.files.sync(paths.TAGS)


def branches(snapshot: Snapshot) -> dict[str, Branch]:
    with translated():
        found: dict[str, Any] = snapshot.dataset.branches.list()
    return {
        name: Branch(
            name=name,
            id=_identity(name, branch),
            parent_branch=branch["parent_branch"],
            parent_version=branch["parent_version"],
            created_at=datetime.fromtimestamp(branch["create_at"], UTC),
            manifest_size=branch["manifest_size"],
        )
        for name, branch in sorted(found.items())
    }


def _identity(name: str, branch: dict[str, Any]) -> str:
    """The branch's identifier, or one made from its name and origin if an older release gave it none."""
    ancestry = branch.get("branch_identifier")
    return str(ancestry[-1][1]) if ancestry else f"{name}@{branch['parent_version']}@{branch['create_at']}"


def create_branch(source: Snapshot, name: str) -> None:
    try:
        with translated():
            source.own_dataset().create_branch(name, (source.branch, source.version))
    except LancegateError as error:
        made = branches(source).get(name) if _is_name_taken(error) else None
        is_ours = made is not None and (made.parent_branch, made.parent_version) == (source.branch, source.version)
        if is_ours and remove_if_half_made(source, name):
            raise Unavailable("The store's reply was lost, so the branch was not made. Try again.") from error
        raise


def remove_if_half_made(snapshot: Snapshot, name: str) -> bool:
    """Removes a branch with no version, which could never be opened, and says whether it did. Lance writes a branch's
    reference before its first version."""
    location = snapshot.location
    if has_versions(location.at(paths.branch_root(location.uri, name))):
        return False
    location.files.delete(paths.reference(paths.BRANCHES, name))
    return True


def delete_branch(main: Snapshot, name: str) -> None:
    with translated(Conflict):
        main.own_dataset().branches.delete(name)
    main.location.files.sync(paths.BRANCHES)
