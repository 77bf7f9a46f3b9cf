"""Remembers how much of each branch main already has, so that no change is applied twice."""

from contextlib import suppress

from lancegate.core.errors import Conflict
from lancegate.core.versions import Branch
from lancegate.door.access import metadata
from lancegate.door.access.tables import OpenTable
from lancegate.engine.versions import history
from lancegate.records.publishing.models import Publication


def recover(main: OpenTable) -> None:
    """Decide each publish that was interrupted. Only under the write lock, where none can be under way."""
    for pending in Publication.objects.filter(table_id=main.id, main_version=None):
        with suppress(Conflict):  # it stays undecided, which stops that branch alone
            pending.main_version = _outcome(main, pending)
            if pending.main_version is None:
                pending.delete()
            else:
                pending.save()


def _outcome(main: OpenTable, publication: Publication) -> int | None:
    if publication.main_version is not None:
        return publication.main_version
    search = metadata.find_commit(
        main,
        publication.main_version_before,
        lambda noted: noted.get(history.PUBLICATION) == str(publication.id),
    )
    if search.version is None and not search.is_certain:
        raise Conflict(
            "An earlier publish of this branch was interrupted, and the versions of main that would tell whether it "
            "took effect are gone. Compare the two, and make a new branch for whatever main lacks."
        )
    return search.version


def latest(main: OpenTable, branch: Branch) -> tuple[int, int] | None:
    """The branch's version that was last published, and main's version that took it, unless a restore undid that."""
    records = Publication.objects.filter(table_id=main.id, branch_id=branch.id)
    taken = {version: each.branch_version for each in records if (version := _outcome(main, each))}
    version = metadata.latest_in_force(main, taken) if taken else None
    return None if version is None else (taken[version], version)


def begin(main: OpenTable, branch: Branch, version: int) -> Publication:
    return Publication.objects.create(
        table_id=main.id, branch_id=branch.id, branch_version=version, main_version_before=main.version
    )


def forget(table: OpenTable, branch: Branch) -> None:
    Publication.objects.filter(table_id=table.id, branch_id=branch.id).delete()
