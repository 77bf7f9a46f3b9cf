"""Opens tables, keeps them open, and knows cheaply whether one has changed since."""

import copy
import errno
import itertools
import logging
import threading
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar
from weakref import WeakKeyDictionary

import lance
import pyarrow as pa
from cachetools import LRUCache, cached

from lancegate.core.errors import BranchNotFound, TableNotFound, TableUnreadable, TagNotFound, VersionNotFound
from lancegate.core.names import At
from lancegate.engine.failures import raise_unless_table_fault, translated
from lancegate.engine.format import freshness, paths
from lancegate.engine.format.memwal import MemWal
from lancegate.engine.lsm.fresh import FreshRows, Layer
from lancegate.engine.storage.locations import Location

logger = logging.getLogger(__name__)

OPEN_SNAPSHOTS = 512

Opened = TypeVar("Opened", "Snapshot", MemWal)
Result = TypeVar("Result")


class Snapshot:
    """One version of a table. Threads share it, so never write through ``dataset``, which a write would move.

    At main's latest, a table with a write spec also has fresh rows, which ``dataset`` lacks and ``scans`` adds.
    """

    _serials = itertools.count()

    def __init__(self, location: Location, at: At, session: lance.Session) -> None:
        self.serial = next(self._serials)  # unlike a version number, never the same for a recreated table
        self.location, self.at = location, at
        self._watch = freshness.watch(location)
        main = lance.dataset(location.lance_uri, session=session, storage_options=location.storage_options)
        self.branch, version = self._resolve(main)
        self.dataset = main if self.branch is None and version is None else self._check_out(main, version)
        self.version: int = self.dataset.version
        self.root = paths.branch_root(location.uri, self.branch)
        self.files = location.at(self.root).files  # the files under its branch's root
        self.manifests = freshness.manifest_marks(location.at(self.root), self.version)
        if at.is_pinned:
            self._watch.pin(self.manifests)
        is_head = self.branch is None and not at.is_pinned
        self.memwal = MemWal.of(self.dataset, location) if is_head else None
        self._fresh = None if self.memwal is None else FreshRows(self.memwal)

    def _resolve(self, main: lance.LanceDataset) -> tuple[str | None, int | None]:
        branch, version = self.at.branch, self.at.version
        if self.at.tag is not None:
            self._watch.add_tag(self.at.tag)
            tag = main.tags.list().get(self.at.tag)
            if tag is None:
                raise TagNotFound(f"There is no tag {self.at.tag!r}.")
            branch, version = tag["branch"], tag["version"]
        if branch is not None:
            if branch not in main.branches.list():
                raise BranchNotFound(f"There is no branch {branch!r}.")
            self._watch.add_branch(branch)
        return branch, version

    def _check_out(self, main: lance.LanceDataset, version: int | None) -> lance.LanceDataset:
        # Check storage itself, as Lance's cache would go on serving a version that was cleaned up.
        root = self.location.at(paths.branch_root(self.location.uri, self.branch))
        if version is not None and not freshness.manifest_marks(root, version):
            raise VersionNotFound(f"There is no version {version}.")
        return main.checkout_version((self.branch, version))

    @cached_property
    def schema(self) -> pa.Schema:
        return self.dataset.schema

    def own_dataset(self) -> lance.LanceDataset:
        """A dataset at this version and on this branch, which nobody else holds: the one to write through."""
        return self.checkout(self.version)

    def checkout(self, version: int) -> lance.LanceDataset:
        return self.dataset.checkout_version((self.branch, version))

    def versions(self) -> list[int]:
        """The versions left on its branch, oldest first, including any newer than this one. No manifest is read."""
        with translated():
            return sorted(entry["version"] for entry in self.dataset.version_refs())

    def fresh_rows(self) -> Layer | None:
        return None if self._fresh is None else self._fresh.layer()

    @cached_property
    def base(self) -> "Snapshot":
        """The same version without its fresh rows."""
        return self if self._fresh is None else self._with(None)

    def renewed(self) -> "Snapshot | None":
        """This snapshot or, if only fresh rows have arrived, one that has them too. None if the version is old."""
        if not self._watch.holds(self._resolves_alike):
            return None
        return self if self._fresh is None or self._fresh.is_current() else self._with(self._fresh.renewed())

    def _with(self, fresh: FreshRows | None) -> "Snapshot":
        other = copy.copy(self)
        vars(other).update(serial=next(self._serials), _fresh=fresh)
        return other

    def is_current(self) -> bool:
        """Whether opening the same point in history now would give these very rows. It never waits for a store: on S3
        it relies on a recent check, and is always False for a table with a MemWAL."""
        if not self._watch.holds_now(self._resolves_alike):
            return False
        return self._fresh is None or (self.location.s3 is None and self._fresh.is_current())

    def _resolves_alike(self, is_final: bool) -> bool:
        if not freshness.are_unchanged(self.location, self.manifests):
            return False
        try:
            if self.at.tag is not None:
                tag = self.dataset.tags.list()[self.at.tag]
                return (tag["branch"], tag["version"]) == (self.branch, self.version)
            if self.at.version is not None:
                return True
            # Lance lists every version to answer, which is too costly for each request while commits keep coming.
            return (
                self.dataset.latest_version == self.version if is_final else not freshness.has_successor(self.manifests)
            )
        except (OSError, ValueError, KeyError):
            return False


def once_per_snapshot(work: Callable[[Opened], Result]) -> Callable[[Opened], Result]:
    """Keeps each result for as long as its snapshot, or that snapshot's MemWAL, lives."""
    return cached(WeakKeyDictionary(), key=lambda snapshot: snapshot, lock=threading.Lock())(work)


class Snapshots:
    """The tables that this process has open."""

    def __init__(self, index_cache_bytes: int, metadata_cache_bytes: int) -> None:
        self._cache_sizes = index_cache_bytes, metadata_cache_bytes
        self._session = lance.Session(*self._cache_sizes)
        self._open: LRUCache[tuple[Location, At], Snapshot] = LRUCache(OPEN_SNAPSHOTS)
        self._last_seen: dict[str, dict[str, freshness.Marks]] = {}  # newest manifest, by table and then by branch
        self._lock = threading.Lock()

    def get(self, location: Location, at: At) -> Snapshot:
        with self._lock:
            known = self._open.get((location, at))
        snapshot = (known and known.renewed()) or self._load(location, at)
        if snapshot is not known:
            with self._lock:
                self._open[location, at] = snapshot
                seen = self._last_seen.setdefault(location.uri, {})
                if not at.is_pinned or snapshot.root not in seen:
                    seen[snapshot.root] = snapshot.manifests
        return snapshot

    def _session_for(self, location: Location) -> lance.Session:
        """The shared session. Lance caches by path and version, so a recreated table or branch forces a new one."""
        with self._lock:
            seen = list(self._last_seen.get(location.uri, {}).values())
        if not all(freshness.are_unchanged(location, marks) for marks in seen):
            with self._lock:
                self._session = lance.Session(*self._cache_sizes)
                self._last_seen.clear()
        return self._session

    def _load(self, location: Location, at: At) -> Snapshot:
        try:
            return Snapshot(location, at, self._session_for(location))
        except BaseException as error:
            raise_unless_table_fault(error)
            if not has_versions(location):
                raise TableNotFound("The table's files are no longer there.") from error
            logger.warning("Cannot open %s: %s", location.uri, error)
            raise TableUnreadable("The table's files cannot be read. The server's log has the details.") from error


def has_versions(location: Location) -> bool:
    """Whether something was committed here. A table that is still being written for the first time has not."""
    try:
        return location.files.holds(paths.VERSIONS, paths.MANIFEST_SUFFIX)
    except OSError as error:  # what cannot be read counts as a table: it is shown as such, and nothing is deleted
        return error.errno not in (errno.ENAMETOOLONG, errno.ELOOP)
