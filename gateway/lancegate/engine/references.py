"""Tags and branches, as Lance stores them. New names reach this module already checked."""

from datetime import UTC, datetime
from typing import Any

from lancegate.core.errors import Conflict
from lancegate.core.versions import Branch, Point, Tag
from lancegate.engine.failures import translated
from lancegate.engine.snapshots import Snapshot


def tags(snapshot: Snapshot) -> dict[str, Tag]:
    with translated():
        found: dict[str, Any] = snapshot.dataset.tags.list()
    return {
        name: Tag(name, tag["branch"], tag["version"], tag.get("updated_at"), tag["manifest_size"])
        for name, tag in sorted(found.items())
    }


def create_tag(snapshot: Snapshot, name: str, point: Point) -> None:
    with translated(Conflict):
        snapshot.own_dataset().tags.create(name, (point.branch, point.version))


def move_tag(snapshot: Snapshot, name: str, point: Point) -> None:
    with translated(Conflict):
        snapshot.own_dataset().tags.update(name, (point.branch, point.version))


def delete_tag(snapshot: Snapshot, name: str) -> None:
    with translated(Conflict):
        snapshot.own_dataset().tags.delete(name)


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
    """Older releases gave a branch no identifier."""
    ancestry = branch.get("branch_identifier")
    return str(ancestry[-1][1]) if ancestry else f"{name}@{branch['parent_version']}@{branch['create_at']}"


def create_branch(source: Snapshot, name: str) -> None:
    with translated():
        source.own_dataset().create_branch(name, (source.branch, source.version))


def delete_branch(main: Snapshot, name: str) -> None:
    with translated(Conflict):
        main.own_dataset().branches.delete(name)
