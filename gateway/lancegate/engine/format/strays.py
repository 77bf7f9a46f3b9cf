"""Sorts the files in a table's folder into those that its versions name, and the rest."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from lancegate.engine.format import memwal, paths, stored_manifests
from lancegate.engine.format.histories import History, Member, Version

_IN_BRANCH = re.compile(rf"({paths.TREE}/.+/)({paths.DATA}|{paths.INDICES})/")


class Kind(Enum):
    DATA = auto()  # a data file with the blobs beside it, or either alone
    INDEX = auto()
    OTHER = auto()
    METADATA = auto()  # tags, branches and the MemWAL, which no version names and which must stay


class Unit(NamedTuple):
    """Files that a version refers to as one, and that are deleted together."""

    member: Member
    kind: Kind
    uri: str
    paths: list[str]  # from the table's folder


def data_unit(uri: str) -> str:
    return paths.blob_folder(uri)


def index_unit(version: Version, index: object) -> str:
    return f"{version.home_of(index)}/{paths.index_folder(stored_manifests.index_id(index))}"


def named_by(versions: Iterable[Version]) -> set[str]:
    found, seen = set(), set()
    for version in versions:
        root = version.line.root.uri
        found |= {f"{root}/{version.path}", f"{root}/{version.transaction_path}"}
        found |= {index_unit(version, index) for index in version.manifest.indexes}
        for fragment in (each for each in version.fragments if each not in seen):
            seen.add(fragment)
            found |= {data_unit(version.uri_of(file)) for file in fragment.message.files}
    return found


def units(history: History) -> Iterator[Unit]:
    """Groups each member's files, even those of a deleted branch that a crash left behind. Deletion files are left out,
    as they hold no values."""
    for member, listed in history.files.items():
        roots = [
            f"{paths.branch_folder(line.branch)}/" for line in history.lines if line.member is member and line.branch
        ]
        found = defaultdict(list)
        for path in listed:
            root = max((each for each in roots if path.startswith(each)), key=len, default="")
            if left := _IN_BRANCH.match(path):
                root = max(root, left[1], key=len)
            top, *inside = path.removeprefix(root).split("/")
            if top in (paths.DATA, paths.INDICES) and inside:
                kind = Kind.DATA if top == paths.DATA else Kind.INDEX
                found[kind, data_unit(f"{root}{top}/{inside[0]}")].append(path)
            elif top == paths.REFS or memwal.ROOT_FOLDER.fullmatch(top):
                found[Kind.METADATA, path].append(path)
            elif top != paths.DELETIONS and not path.endswith(paths.VERSION_HINT):
                found[Kind.OTHER, path].append(path)
        yield from (Unit(member, kind, f"{member.location.uri}/{name}", own) for (kind, name), own in found.items())
