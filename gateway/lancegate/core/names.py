"""Names of tables and namespaces, the patterns that policies match them with, and points in a table's history."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from lancegate.core.errors import InvalidInput

DEFAULT_CATALOG = "lance"
DEFAULT_NAMESPACE = "public"
MAX_NAME_LENGTH = 1000
MAX_PART_LENGTH = 200

_BARE = re.compile(r"[\w-]+")
_PART = re.compile(r'"((?:[^"]|"")+)"|([\w-]+)')
_NEW_PART = re.compile(r"[A-Za-z0-9_.-]+")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


def split_name(text: str) -> tuple[str, ...]:
    """The parts of a dotted name, in which any part may be in SQL double quotes."""
    if len(text) > MAX_NAME_LENGTH:
        raise InvalidInput(f"A name may be at most {MAX_NAME_LENGTH} characters long.")
    parts, position = [], 0
    while match := _PART.match(text, position):
        parts.append(match[2] or match[1].replace('""', '"'))
        if match.end() == len(text):
            return tuple(parts)
        if text[match.end()] != ".":
            break
        position = match.end() + 1
    raise InvalidInput(
        f"{text!r} is not a valid name. Join its parts with dots, and put a part "
        "that holds anything but letters, digits, _ and - in double quotes."
    )


def join_name(parts: Iterable[str]) -> str:
    """The one canonical spelling of a name."""
    return ".".join(part if _BARE.fullmatch(part) else '"' + part.replace('"', '""') + '"' for part in parts)


def is_usable_part(part: str) -> bool:
    """Whether this can name a folder under a root, and so can never lead out of it."""
    return part not in ("", ".", "..") and "/" not in part and "\\" not in part and not _UNPRINTABLE.search(part)


def is_portable_part(part: str) -> bool:
    """Whether every stock client accepts this as the name of a table or namespace."""
    return bool(_NEW_PART.fullmatch(part))


def check_new_part(part: str, kind: str) -> None:
    """Refuse a new name that would not work everywhere. The names of adopted tables are not checked."""
    if not is_portable_part(part) or part.startswith((".", "__")) or len(part) > MAX_PART_LENGTH:
        raise InvalidInput(
            f"{part!r} cannot name a new {kind}. Use up to {MAX_PART_LENGTH} ASCII letters, digits, _, - and ., "
            "and do not start with a dot or two underscores.",
            field="name",
        )


def _check_parts(parts: tuple[str, ...]) -> None:
    if sum(len(part) + 1 for part in parts) > MAX_NAME_LENGTH:
        raise InvalidInput(f"A name may be at most {MAX_NAME_LENGTH} characters long.")
    for part in parts:
        if not is_usable_part(part):
            raise InvalidInput(f"{part!r} cannot be part of a name.")


@dataclass(frozen=True, slots=True)
class NamespaceRef:
    """A namespace, or with an empty path the catalog itself."""

    catalog: str
    path: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_parts(self.parts)

    @classmethod
    def parse(cls, text: str) -> Self:
        catalog, *path = split_name(text)
        return cls(catalog, tuple(path))

    def renamed(self, text: str) -> "NamespaceRef":
        """The target of a rename. ``text`` is a full name, or a bare name that keeps this namespace's parent."""
        parts = split_name(text)
        return NamespaceRef(self.catalog, (*self.path[:-1], *parts)) if len(parts) == 1 else self.parse(text)

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.catalog, *self.path)

    @property
    def parent(self) -> "NamespaceRef":
        return NamespaceRef(self.catalog, self.path[:-1])

    @property
    def levels(self) -> list["NamespaceRef"]:
        """The namespaces from the outermost down to this one, without the catalog."""
        return [NamespaceRef(self.catalog, self.path[: depth + 1]) for depth in range(len(self.path))]

    def __str__(self) -> str:
        return join_name(self.parts)


@dataclass(frozen=True, slots=True)
class TableRef:
    """A table's canonical name: a table with no namespace is in ``public``."""

    catalog: str
    path: tuple[str, ...]
    name: str

    def __post_init__(self) -> None:
        if not self.path:
            object.__setattr__(self, "path", (DEFAULT_NAMESPACE,))
        _check_parts(self.parts)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``catalog.namespace.table``, or ``namespace.table`` or ``table`` in the default catalog."""
        *outer, name = split_name(text)
        if len(outer) < 2:
            return cls(DEFAULT_CATALOG, tuple(outer), name)
        return cls(outer[0], tuple(outer[1:]), name)

    def renamed(self, text: str) -> "TableRef":
        """As ``parse``, but the catalog and the namespace that the text leaves out are this table's."""
        *outer, name = split_name(text)
        return TableRef(self.catalog, tuple(outer) or self.path, name) if len(outer) < 2 else self.parse(text)

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.catalog, *self.path, self.name)

    @property
    def namespace(self) -> NamespaceRef:
        return NamespaceRef(self.catalog, self.path)

    def __str__(self) -> str:
        return join_name(self.parts)


@dataclass(frozen=True, slots=True)
class NamePattern:
    """A policy's resource: a whole name, or the start of one followed by ``*``.

    Matching goes by parts, so that how a name is quoted can never decide whether a deny applies.
    """

    parts: tuple[str, ...]
    is_prefix: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        if text == "*":
            return cls(("",), True)
        if text.endswith(".*"):
            return cls((*split_name(text[:-2]), ""), True)
        return cls(split_name(text.removesuffix("*")), text.endswith("*"))

    def __str__(self) -> str:
        if self.parts[-1] == "":
            return ".".join([*filter(None, [join_name(self.parts[:-1])]), "*"])
        return join_name(self.parts) + "*" * self.is_prefix

    @property
    def matches_everything(self) -> bool:
        return self.parts == ("",)

    def matches(self, name: tuple[str, ...]) -> bool:
        if not self.is_prefix:
            return name == self.parts
        last = len(self.parts) - 1
        return len(name) > last and name[:last] == self.parts[:last] and name[last].startswith(self.parts[last])

    def spellings(self) -> set[str]:
        """For a prefix pattern, the strings that the canonical spelling of a matching name can start with."""
        *outer, start = self.parts
        head = join_name(outer) + "." if outer else ""
        return {head + start, head + '"' + start.replace('"', '""')}

    def reaches_below(self, namespace: tuple[str, ...]) -> bool:
        """Whether some name inside this namespace could match."""
        leads_through = len(self.parts) > len(namespace) and self.parts[: len(namespace)] == namespace
        return leads_through or (self.is_prefix and self.matches(namespace))


@dataclass(frozen=True, slots=True)
class At:
    """A point in a table's history. The default is the latest version of main."""

    version: int | None = None
    tag: str | None = None
    branch: str | None = None

    def __post_init__(self) -> None:
        if self.branch == "main":
            object.__setattr__(self, "branch", None)
        if self.tag is not None and (self.version is not None or self.branch is not None):
            raise InvalidInput("A tag already names a version and a branch, so give it alone.", field="tag")
        if self.version is not None and not 0 <= self.version < 2**63:
            raise InvalidInput(f"{self.version} is not a version number.", field="version")

    @property
    def is_pinned(self) -> bool:
        return self.version is not None or self.tag is not None


LATEST = At()
