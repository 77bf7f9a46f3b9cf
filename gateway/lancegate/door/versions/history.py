"""The versions of main or of a branch, and restoring one."""

from collections import defaultdict
from dataclasses import replace

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput, VersionNotFound
from lancegate.core.names import At
from lancegate.core.paging import Page, take_page
from lancegate.core.versions import MAIN, Point, Version
from lancegate.door.access import commits, metadata
from lancegate.door.access.tables import OpenTable
from lancegate.door.writes import committing
from lancegate.engine.versions import history
from lancegate.records.catalog.models import Commit


def list_versions(table: OpenTable, *, after: str = "", limit: int = 100, descending: bool = True) -> Page[Version]:
    """A page of the versions on the handle's branch. A branch's versions start at its fork."""
    table.expect(Action.SELECT)
    numbers = sorted(metadata.version_numbers(table), reverse=descending)
    if after:
        if not (after.isascii() and after.isdecimal() and len(after) <= 20):
            raise InvalidInput(f"after={after[:100]!r} is not a position in this list.")
        position = int(after)
        numbers = [number for number in numbers if (number < position if descending else number > position)]
    page = take_page(numbers, limit, int)
    return Page(_described(table, page.items), page.next_after)


def describe_version(table: OpenTable) -> Version:
    """The version that the handle is on."""
    table.expect(Action.SELECT)
    for version in _described(table, [table.version]):
        return version
    raise VersionNotFound(f"There is no version {table.version}.")


def _described(table: OpenTable, numbers: list[int]) -> list[Version]:
    tags, branches = defaultdict[Point, list[str]](list), defaultdict[Point, list[str]](list)
    for name, tag in metadata.tags(table).items():
        tags[tag.point].append(name)
    for name, branch in metadata.branches(table).items():
        branches[branch.fork].append(name)
    return [
        replace(each, tags=tuple(tags[point := Point(each.branch, each.version)]), branches=tuple(branches[point]))
        for each in with_authors(table, numbers)
    ]


def with_authors(table: OpenTable, numbers: list[int]) -> list[Version]:
    """Describe these versions, taking the author from the database where the commit could not store one."""
    versions, noted = metadata.versions(table, numbers), dict[str | None, str]()
    unsigned = [each.transaction_id for each in versions if each.author is None and each.transaction_id]
    for start in range(0, len(unsigned), 500):
        rows = Commit.objects.filter(table_id=table.id, transaction__in=unsigned[start : start + 500])
        noted |= dict(rows.values_list("transaction", "author"))
    return [replace(each, author=each.author or noted.get(each.transaction_id)) for each in versions]


def restore(table: OpenTable, to: At) -> int:
    """Restore an earlier version of the handle's branch as its newest, and return the new version number.

    Open the table for ``table:Publish`` with ``unrestricted``. ``to`` is a version of that branch, or a tag on it.
    """
    table.expect_unrestricted(Action.PUBLISH)

    def attempt(current: OpenTable) -> committing.Written:
        wanted = current.moved_to(to if to.tag or to.branch else At(to.version, branch=current.branch))
        if wanted.branch != current.branch:
            raise InvalidInput(
                f"That is {point_of(wanted)}, and only a version of {current.branch or MAIN} can be restored here. "
                "To bring a branch to main, publish it."
            )
        return committing.Written(history.restore(commits.snapshot(current), wanted.version, author=table.caller.user))

    return committing.apply(table, commits.Change.REPLACE, attempt).version


def point_of(table: OpenTable) -> Point:
    return Point(table.branch, table.version)
