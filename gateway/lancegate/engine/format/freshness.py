"""Tells whether the files that a snapshot was opened from have changed since."""

import os
import time
from collections.abc import Callable, Hashable
from functools import partial
from urllib.parse import quote

from lancegate.core.errors import TableNotFound
from lancegate.engine.storage.locations import Location
from lancegate.engine.storage.s3 import S3Access, S3Files

# File systems stamp times coarsely, so a change may leave a time this recent as it was.
CLOCK_GRAIN_NS = 2 * 10**9
_NEWEST_FIRST_DIGITS = 20

FileState = tuple[int, int, int] | None
Marks = dict[str, str]  # by URI
ResolvesAlike = Callable[[bool], bool]  # told whether its answer is the last that will be asked for


def file_state(path: str) -> FileState:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _mark(file: Location) -> str | None:
    if file.s3 is None:
        return (state := file_state(file.uri)) and repr(state)
    return (facts := file.files.facts("")) and facts.mark


def manifest_marks(root: Location, version: int) -> Marks:
    """A version's manifest, under whichever of Lance's naming schemes it has. Empty if it is gone."""
    for name in (f"{2**64 - 1 - version:020}", str(version)):
        file = root / f"_versions/{name}.manifest"
        if mark := _mark(file):
            return {file.uri: mark}
    return {}


def version_in_name(name: str) -> int:
    """The version whose manifest has this file name, or 0 for any other file."""
    number = name.removesuffix(".manifest")
    if number == name or not number.isdecimal():
        return 0
    return 2**64 - 1 - int(number) if len(number) == _NEWEST_FIRST_DIGITS else int(number)


def are_unchanged(table: Location, marks: Marks) -> bool:
    return all(_mark(table.at(uri)) == mark for uri, mark in marks.items())


def has_successor(manifests: Marks) -> bool:
    """Whether a local manifest is followed by the next version's."""
    for path in manifests:
        folder, _, name = path.removesuffix(".manifest").rpartition("/")
        following = f"{int(name) - 1:020}" if len(name) == _NEWEST_FIRST_DIGITS else int(name) + 1
        return os.path.exists(f"{folder}/{following}.manifest")
    return True


def branch_file(branch: str) -> str:
    return f"_refs/branches/{quote(branch, safe='')}.json"


class FolderWatch:
    """Costs one ``stat`` for a table's latest version. Each thing is watched before it is read."""

    def __init__(self, location: Location) -> None:
        self._uri = location.uri
        self._states: dict[str, FileState] = {}
        self._settled = False
        self._add("_versions")

    def _add(self, path: str) -> None:
        self._states[f"{self._uri}/{path}"] = file_state(f"{self._uri}/{path}")

    def add_tag(self, _: str) -> None:
        self._add("_refs/tags")

    def add_branch(self, branch: str) -> None:
        self._add(branch_file(branch))
        self._add(f"tree/{branch}/_versions")

    def pin(self, _: Marks) -> None:
        """Removing a version changes its folder, which is watched."""

    def holds(self, resolves_alike: ResolvesAlike) -> bool:
        for path, state in self._states.items():
            if file_state(path) != state:
                return False
        if self._settled:
            return True
        newest_change = max((state[2] for state in self._states.values() if state), default=0)
        settled = time.time_ns() - newest_change > CLOCK_GRAIN_NS
        if not resolves_alike(settled):
            return False
        self._settled = settled
        return True

    holds_now = holds


class ObjectWatch:
    """Costs one short listing for a table's latest version. Each thing is watched before it is read."""

    def __init__(self, location: Location, access: S3Access) -> None:
        self._location, self._access = location, access
        self._files = S3Files(location.uri, access)
        self._states: dict[str, tuple[Callable[[], Hashable], Hashable]] = {}
        self._checked_at = time.monotonic()
        if not self._add("head", partial(_newest_manifest, self._files, "_versions")):
            raise TableNotFound("The table's files are no longer there.")

    def _add(self, name: str, look: Callable[[], Hashable]) -> Hashable:
        self._states[name] = look, (state := look())
        return state

    def add_tag(self, tag: str) -> None:
        self._add("tag", partial(self._files.facts, f"_refs/tags/{quote(tag, safe='')}.json"))

    def add_branch(self, branch: str) -> None:
        self._add("branch", partial(self._files.facts, branch_file(branch)))
        self._add("head", partial(_newest_manifest, self._files, f"tree/{branch}/_versions"))

    def pin(self, manifests: Marks) -> None:
        """Later commits mean nothing to a past version."""
        self._states["head"] = partial(are_unchanged, self._location, manifests), True

    def holds(self, _: ResolvesAlike) -> bool:
        began = time.monotonic()
        is_same = all(look() == state for look, state in self._states.values())
        self._checked_at = began if is_same else float("-inf")
        return is_same

    def holds_now(self, _: ResolvesAlike) -> bool:
        """For the event loop, which cannot wait for the store."""
        return time.monotonic() - self._checked_at < self._access.recheck_seconds


def _newest_manifest(files: S3Files, folder: str) -> Hashable:
    """Lance's present names sort newest first. With its old ones, the whole folder must be listed."""
    newest = None
    for name, facts in files.walk(folder, first_page=2):
        number = name.removesuffix(".manifest")
        if number != name and number.isdecimal():
            if len(number) == _NEWEST_FIRST_DIGITS:
                return number, facts.mark
            newest = max(newest or (0, ""), (int(number), facts.mark))
    return newest


def watch(location: Location) -> FolderWatch | ObjectWatch:
    return FolderWatch(location) if location.s3 is None else ObjectWatch(location, location.s3)
