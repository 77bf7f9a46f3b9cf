"""A table's versions, and the tags and branches that name them."""

import re
from dataclasses import dataclass
from datetime import datetime

from lancegate.core.errors import InvalidInput
from lancegate.core.names import At

MAIN = "main"
MAX_REFERENCE_LENGTH = 100
ERASURE = "lancegate.erasure"  # the key that marks an erasure's commits, and the metadata of the tags that it changed

_SEGMENT = re.compile(r"[A-Za-z0-9_-]+(?:\.[A-Za-z0-9_-]+)*")


@dataclass(frozen=True, slots=True)
class Point:
    """One version of one branch. Both sides of a fork go on numbering from it, so a number alone is ambiguous."""

    branch: str | None
    version: int

    @property
    def at(self) -> At:
        return At(self.version, branch=self.branch)

    def __str__(self) -> str:
        return f"version {self.version} of {self.branch or MAIN}"


@dataclass(frozen=True)
class Version:
    version: int
    branch: str | None
    written_at: datetime
    operation: str
    author: str | None
    transaction_id: str | None
    source: Point | None  # what was restored or published
    rows: int | None
    row_change: int | None
    tags: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()  # the branches that start at this version


@dataclass(frozen=True)
class Tag:
    name: str
    branch: str | None
    version: int
    updated_at: datetime | None
    manifest_size: int
    erasure: str | None = None  # the id of the latest erasure that removed rows from the tagged version

    @property
    def point(self) -> Point:
        return Point(self.branch, self.version)


@dataclass(frozen=True)
class Branch:
    name: str
    id: str  # a branch that is recreated under the same name gets a new id
    parent_branch: str | None
    parent_version: int
    created_at: datetime
    manifest_size: int

    @property
    def fork(self) -> Point:
        return Point(self.parent_branch, self.parent_version)


def check_tag_name(name: str) -> None:
    _check_name(name, [name], "tag", "letters, digits, _, - and .")


def check_branch_name(name: str) -> None:
    _check_name(name, name.split("/"), "branch", "letters, digits, _, -, . and /")
    if name.endswith("/publish"):
        raise InvalidInput("A branch's name cannot end with /publish, as its URL does.", field="name")


def _check_name(name: str, segments: list[str], kind: str, alphabet: str) -> None:
    """Stricter than Lance, which takes a name that is not ASCII and can then no longer list the table's tags."""
    if name == MAIN:
        raise InvalidInput(f"{MAIN!r} is the table's own line of versions, and cannot name a {kind}.", field="name")
    if len(name) > MAX_REFERENCE_LENGTH or not all(map(_SEGMENT.fullmatch, segments)) or name.endswith(".lock"):
        raise InvalidInput(
            f"{name[:200]!r} cannot name a {kind}. Use up to {MAX_REFERENCE_LENGTH} ASCII {alphabet}, "
            "with no dot at either end or beside another, and do not end with .lock.",
            field="name",
        )


@dataclass(frozen=True)
class Summary:
    """What the manifest tells, without reading a data file. A filtered caller gets no totals."""

    version: int
    written_at: datetime
    rows: int | None
    size: int | None
