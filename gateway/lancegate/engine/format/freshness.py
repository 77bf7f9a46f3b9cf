"""Tells whether the files that a snapshot was opened from have changed since."""

import hashlib
import os
import time
from collections.abc import Callable, Hashable, Iterable
from functools import partial

from lancegate.core.errors import TableNotFound
from lancegate.engine.format import paths
from lancegate.engine.storage.locations import Location
from lancegate.engine.storage.s3 import S3Files
from lancegate.engine.storage.s3_access import S3Access

# File times are coarse, so a change may not alter a modification time that is this recent.
CLOCK_GRAIN_NS = 2 * 10**9

FileState = tuple[int, int, int] | None
Marks = dict[str, str]  # by URI
# Whether reopening would give the same version. Its argument is True if a yes will be cached until a file changes.
ResolvesAlike = Callable[[bool], bool]


def file_state(path: str) -> FileState:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _are_old_enough(states: Iterable[FileState]) -> bool:
    return all(state is None or time.time_ns() - state[2] > CLOCK_GRAIN_NS for state in states)


def _mark(file: Location) -> str | None:
    if file.s3 is None:
        return (state := file_state(file.uri)) and repr(state)
    return (facts := file.files.facts("")) and facts.mark


def manifest_marks(root: Location, version: int) -> Marks:
    """A version's manifest, under whichever of Lance's naming schemes it has. Empty if it is gone."""
    for path in paths.manifests(version):
        if mark := _mark(file := root / path):
            return {file.uri: mark}
    return {}


def are_unchanged(table: Location, marks: Marks) -> bool:
    return all(_mark(table.at(uri)) == mark for uri, mark in marks.items())


def has_successor(manifests: Marks) -> bool:
    """Whether a local manifest is followed by the next version's."""
    return all(os.path.exists(paths.next_manifest(path)) for path in manifests)


class FolderWatch:
    """Detects changes to a local table: one ``stat`` for the latest version. Watch each path before reading it."""

    def __init__(self, location: Location) -> None:
        self._uri = location.uri
        self._states: dict[str, FileState] = {}
        self._times_suffice = False  # true once any further change must show in the files' times
        self._add(paths.VERSIONS)

    def _add(self, path: str) -> None:
        self._states[f"{self._uri}/{path}"] = file_state(f"{self._uri}/{path}")

    def add_tag(self, _: str) -> None:
        self._add(paths.TAGS)

    def add_branch(self, branch: str) -> None:
        self._add(paths.reference(paths.BRANCHES, branch))
        self._add(f"{paths.branch_folder(branch)}/{paths.VERSIONS}")

    def pin(self, _: Marks) -> None:
        """Does nothing: removing a version changes its folder, which is already watched."""

    def holds(self, resolves_alike: ResolvesAlike) -> bool:
        for path, state in self._states.items():
            if file_state(path) != state:
                return False
        if self._times_suffice:
            return True
        is_old_enough = _are_old_enough(self._states.values())
        if not resolves_alike(is_old_enough):
            return False
        self._times_suffice = is_old_enough
        return True

    holds_now = holds


class ObjectWatch:
    """Detects changes to a table on S3: one short listing for the latest version. Watch each path before reading it."""

    def __init__(self, location: Location, access: S3Access) -> None:
        self._location, self._access = location, access
        self._files = S3Files(location.uri, access)
        self._states: dict[str, tuple[Callable[[], Hashable], Hashable]] = {}
        self._checked_at = time.monotonic()
        if not self._add("head", partial(_newest_manifest, self._files, paths.VERSIONS)):
            raise TableNotFound("The table's files are no longer there.")

    def _add(self, name: str, look: Callable[[], Hashable]) -> Hashable:
        self._states[name] = look, (state := look())
        return state

    def add_tag(self, tag: str) -> None:
        self._add("tag", partial(self._files.facts, paths.reference(paths.TAGS, tag)))

    def add_branch(self, branch: str) -> None:
        self._add("branch", partial(self._files.facts, paths.reference(paths.BRANCHES, branch)))
        self._add("head", partial(_newest_manifest, self._files, f"{paths.branch_folder(branch)}/{paths.VERSIONS}"))

    def pin(self, manifests: Marks) -> None:
        """Watch only these manifests, as later commits do not affect a past version."""
        self._states["head"] = partial(are_unchanged, self._location, manifests), True

    def holds(self, _: ResolvesAlike) -> bool:
        began = time.monotonic()
        is_same = all(look() == state for look, state in self._states.values())
        self._checked_at = began if is_same else float("-inf")
        return is_same

    def holds_now(self, _: ResolvesAlike) -> bool:
        """Whether a recent check found no change. It is for the event loop, which cannot wait for the store."""
        return time.monotonic() - self._checked_at < self._access.recheck_seconds


def _newest_manifest(files: S3Files, folder: str) -> Hashable:
    """A value that identifies the newest manifest. With Lance's old naming scheme, the whole folder is listed."""
    newest = None
    for name, facts in files.walk(folder, first_page=2):
        if version := paths.version_of(path := f"{paths.VERSIONS}/{name}"):
            if paths.sorts_newest_first(path):
                return path, facts.mark
            newest = max(newest or (0, ""), (version, facts.mark))
    return newest


def watch(location: Location) -> FolderWatch | ObjectWatch:
    return FolderWatch(location) if location.s3 is None else ObjectWatch(location, location.s3)


def change_mark(location: Location) -> str:
    """Text that stays the same until main gains or loses a version, tag or branch. Empty if that cannot be told."""
    if location.s3 is not None:
        folders = paths.VERSIONS, paths.REFS
        marks = [(path, facts.mark) for folder in folders for path, facts in location.files.walk(folder)]
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:32] if marks else ""
    states = [file_state(f"{location.uri}/{each}") for each in (paths.VERSIONS, paths.TAGS, paths.BRANCHES, paths.DATA)]
    return repr(states) if states[0] and _are_old_enough(states) else ""
