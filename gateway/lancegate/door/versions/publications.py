"""Remembers how much of each branch main already has, so that no change is applied twice."""

from contextlib import suppress

from lancegate.core.errors import Conflict
from lancegate.core.versions import Branch
from lancegate.door.access import metadata
from lancegate.door.access.tables import OpenTable
from lancegate.engine.versions import history
from lancegate.engine.writes.transactions import Undecided
from lancegate.records.publishing.models import Publication


def recover(main: OpenTable) -> None:
    """Resolve each interrupted publish. The caller must hold the write lock, so that none is still running."""
    for pending in Publication.objects.filter(table_id=main.id, main_version=None):
        with suppress(Undecided):  # an unresolved publish blocks only its own branch
            pending.main_version = _landed_as(main, pending)
            if pending.main_version is None:
                pending.delete()
            else:
                pending.save()


def _landed_as(main: OpenTable, pending: Publication) -> int | None:
    after, name = pending.main_version_before, str(pending.id)
    landed = metadata.find_commit(main, after, lambda noted: noted.get(history.PUBLICATION) == name)
    return landed.version if landed else None


def latest(main: OpenTable, branch: Branch) -> tuple[int, int] | None:
    """The branch's version that was last published, and main's version that took it, unless a restore undid that."""
    records = Publication.objects.filter(table_id=main.id, branch_id=branch.id)
    try:
        taken = {at: each.branch_version for each in records if (at := each.main_version or _landed_as(main, each))}
    except Undecided:
        raise Conflict(
            "An earlier publish of this branch was interrupted, and the versions of main that would tell whether it "
            "took effect are gone. Compare the two, and make a new branch for whatever main lacks."
        ) from None
    version = metadata.latest_in_force(main, taken) if taken else None
    return None if version is None else (taken[version], version)


def begin(main: OpenTable, branch: Branch, version: int) -> Publication:
    return Publication.objects.create(
        table_id=main.id, branch_id=branch.id, branch_version=version, main_version_before=main.version
    )


def forget(table: OpenTable, branch: Branch) -> None:
    Publication.objects.filter(table_id=table.id, branch_id=branch.id).delete()
