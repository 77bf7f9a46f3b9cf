"""Every version of some tables that share files, read straight from their manifests.

It also reaches what Lance would not open: a table in the trash, and the deleted rows of a fragment.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import lance
import numpy as np
import pyarrow as pa

from lancegate.core.errors import TableUnreadable
from lancegate.core.protobuf import parse
from lancegate.core.versions import Point
from lancegate.engine import fragments
from lancegate.engine.failures import translated
from lancegate.engine.format import paths, stored_manifests
from lancegate.engine.format.stored_manifests import NO_PARENT, Manifest
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.storage.locations import FileFacts, Location, from_lance, real

_READS_AT_ONCE = 4


@dataclass(eq=False)
class Member:
    """One table of a family: a table and its shallow clones."""

    id: str
    location: Location
    is_live: bool = True  # False if it is in the trash
    moved: Mapping[str, str] = field(default_factory=dict)  # old path to new, for moved folders that manifests name
    sources: Sequence[tuple[str, Point]] = ()  # the members that it was cloned from
    needed: Collection[Point] = ()  # versions to keep, besides those of tags, branches and clones
    check_bases: Callable[[list[str | None]], None] = lambda places: None


@dataclass(eq=False)
class Line:
    """Main or a branch."""

    member: Member
    branch: str | None
    root: Location
    fork: Point | None
    versions: list["Version"] = field(default_factory=list)  # oldest first


@dataclass(eq=False)
class Version:
    line: Line
    path: str
    manifest: Manifest
    bases: dict[int, str | None]  # the folder of each other table or branch whose files it uses
    header: Any  # the manifest's header, with the paths of moved folders updated
    fragments: list["Fragment"] = field(default_factory=list)
    parent: "Version | None" = None  # the nearest ancestor that still exists
    tags: list[str] = field(default_factory=list)
    is_needed: bool = False  # by a tag, a branch, a clone or a reader

    @property
    def number(self) -> int:
        return int(self.header.version)

    @property
    def is_head(self) -> bool:
        return self is self.line.versions[-1]

    @property
    def must_stay(self) -> bool:
        return self.is_needed or self.is_head

    @property
    def follows_parent(self) -> bool:
        """Whether no version between it and its parent is gone. A branch or a clone starts at its source's number."""
        return self.parent is not None and self.number - self.parent.number == (self.parent.line is self.line)

    @cached_property
    def columns(self) -> list[Any]:
        return [each for each in self.header.fields if each.parent_id == NO_PARENT]

    @cached_property
    def field_ids(self) -> frozenset[int]:
        return frozenset(each.id for each in self.header.fields)

    @cached_property
    def schema_key(self) -> bytes:
        return hashlib.sha256(b"".join(each.SerializeToString() for each in self.header.fields)).digest()

    @property
    def transaction_path(self) -> str | None:
        name = self.header.transaction_file
        return f"{paths.TRANSACTIONS}/{name}" if name and "/" not in name else None

    @cached_property
    def transaction(self) -> bytes:
        path = self.transaction_path
        return self.manifest.transaction or (path and self.line.root.files.read(path)) or b""

    def home_of(self, file: Any) -> str | None:
        """The table or branch in whose folder a data file or an index lies. None for a folder of loose files."""
        return self.bases.get(file.base_id) if file.HasField("base_id") else self.line.root.uri

    def uri_of(self, file: Any) -> str:
        if (home := self.home_of(file)) is not None:
            return f"{home}/{paths.data_file(file.path)}"
        return f"{next(from_lance(base.path) for base in self.header.bases if base.id == file.base_id)}/{file.path}"

    def open(self, fragments: Sequence[bytes]) -> lance.LanceDataset:
        return stored_manifests.opened(self.line.root, self.header, fragments)


@dataclass(eq=False)
class Piece:
    """The stored rows of a fragment under one schema, deleted or not. Many versions share it."""

    key: str
    version: Version  # any version that has this piece
    message: Any

    @property
    def names(self) -> list[str]:
        return [file.path for file in self.message.files]

    def open(self) -> lance.LanceDataset:
        message = stored_manifests.copy_of(self.message)
        message.ClearField("deletion_file")
        return self.version.open([message.SerializeToString()])

    def scan(self, columns: Sequence[str], *, with_row_id: bool = False) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yields the offset of each batch's first row, and the batch."""
        start = 0
        with translated(TableUnreadable):
            for batch in self.open().to_batches(list(columns), with_row_id=with_row_id, batch_size=2**16):
                yield start, batch
                start += len(batch)


@dataclass(eq=False)
class Fragment:
    piece: Piece
    version: Version  # any version that has this fragment
    stored: bytes
    message: Any

    @cached_property
    def dead(self) -> fragments.Numbers:
        """The offsets of its deleted rows, in order."""
        if not self.message.HasField("deletion_file"):
            return fragments.NO_ROWS
        with translated(TableUnreadable):
            live = self.version.open([self.stored]).to_table([], with_row_address=True, batch_size=2**18)[ADDRESS]
        return fragments.without(np.arange(self.message.rows, dtype=np.uint64), fragments.offsets_of(live))

    def live(self, offsets: Collection[int]) -> set[int]:
        asked = np.fromiter(offsets, np.uint64)
        return set(asked[~fragments.is_among(asked, self.dead)].tolist()) if offsets else set()


class History:
    """A family's versions. ``load`` reuses piece and fragment objects, so results cached for them stay valid."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.roots: dict[str, Location] = {}  # of the lines, by URI
        self.versions: list[Version] = []  # each after its parent
        self.pieces: dict[Piece, list[Fragment]] = {}
        self.files: dict[Member, dict[str, FileFacts]] = {}
        self._pieces: dict[str, Piece] = {}
        self._fragments: dict[object, dict[bytes, Fragment]] = defaultdict(dict)

    def load(self, members: Sequence[Member], on_progress: Callable[[], None]) -> None:
        self.lines, self.pieces, self.files = [], {}, {}
        self._seen: set[Fragment] = set()
        for member in members:
            self._load_member(member, on_progress)
        self.roots = {line.root.uri: line.root for line in self.lines}
        lines = {(line.member.id, line.branch): line for line in self.lines}
        order: TopologicalSorter[Line] = TopologicalSorter(dict.fromkeys(self.lines, ()))
        for line in self.lines:
            for source, point in [(line.member.id, line.fork)] if line.fork else line.member.sources:
                earlier = lines[source, point.branch].versions if (source, point.branch) in lines else []
                if fork := next((each for each in reversed(earlier) if each.number <= point.version), None):
                    fork.is_needed |= fork.number == point.version
                    line.versions[0].parent = line.versions[0].parent or fork
                    order.add(line, fork.line)
        self.versions = [version for line in order.static_order() for version in line.versions]

    def never_live(self, piece: Piece, offsets: set[int]) -> set[int]:
        """Those of the piece's rows that no version has as live."""
        return offsets.difference(*(fragment.live(offsets) for fragment in self.pieces[piece]))

    def _load_member(self, member: Member, on_progress: Callable[[], None]) -> None:
        table = member.location
        listed = self.files[member] = dict(table.files.walk())
        forks: dict[str | None, Point | None] = {None: None}
        for name, branch in _references(table, listed, paths.BRANCHES):
            forks[name] = Point(branch.get("parentBranch"), branch["parentVersion"])
        tags = defaultdict(list)
        for name, tag in _references(table, listed, paths.TAGS):
            tags[Point(tag.get("branch"), tag["version"])].append(name)
        for branch_name, fork in forks.items():
            line = Line(member, branch_name, table.at(paths.branch_root(table.uri, branch_name)), fork)
            prefix = f"{paths.branch_folder(branch_name)}/" if branch_name else ""
            inside = (path.removeprefix(prefix) for path in listed if path.startswith(prefix))
            found = sorted(filter(paths.version_of, inside), key=paths.version_of)
            for path, file in _read_all(line.root, found):
                on_progress()
                version = self._version(line, path, file)
                version.tags = tags[point := Point(branch_name, version.number)]
                version.is_needed = bool(version.tags) or point in member.needed
                version.parent = line.versions[-1] if line.versions else None
                line.versions.append(version)
            self.lines += [line] * bool(line.versions)

    def _version(self, line: Line, path: str, file: bytes) -> Version:
        try:
            manifest, stored = Manifest.read(file)
        except ValueError:
            raise TableUnreadable(f"Version {paths.version_of(path)} is torn. Repair the table first.") from None
        header, bases = stored_manifests.copy_of(manifest.header), {}
        places = [from_lance(base.path) for base in header.bases]
        line.member.check_bases(places)
        for base, place in zip(header.bases, places, strict=True):
            bases[base.id] = place = real(place) if place and base.is_table else None
            for old, new in line.member.moved.items():
                if place and f"{place}/".startswith(f"{old}/"):
                    bases[base.id] = now = new + place.removeprefix(old)
                    base.path = line.root.at(now).lance_uri
        version = Version(line, path, manifest, bases, header)
        known = self._fragments[line.root.uri, version.schema_key, tuple(bases.items())]
        for each in stored:
            fragment = known.get(each) or known.setdefault(each, self._fragment(version, each))
            version.fragments.append(fragment)
            if fragment not in self._seen:
                self._seen.add(fragment)
                if fragment.piece not in self.pieces:
                    fragment.piece.version, fragment.piece.message = version, fragment.message
                self.pieces.setdefault(fragment.piece, []).append(fragment)
        return version

    def _fragment(self, version: Version, stored: bytes) -> Fragment:
        message = parse(stored_manifests.Fragment, stored)
        parts = version.schema_key, message.row_ids, [(file.path, list(file.fields)) for file in message.files]
        key = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
        return Fragment(self._pieces.setdefault(key, Piece(key, version, message)), version, stored, message)


def _read_all(root: Location, found: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Yields each file's path and content, skipping any that a vacuum has deleted meanwhile."""
    with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
        for start in range(0, len(found), 64):
            some = found[start : start + 64]
            yield from (
                (path, file)
                for path, file in zip(some, threads.map(root.files.read, some), strict=True)
                if file is not None
            )


def _references(table: Location, listed: Collection[str], folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for path, file in _read_all(table, [path for path in listed if path.startswith(f"{folder}/")]):
        if (name := paths.reference_name(path.removeprefix(f"{folder}/"))) is not None:
            try:
                yield name, json.loads(file)
            except ValueError:
                raise TableUnreadable(f"The tag or branch {name!r} is torn. Repair the table first.") from None
