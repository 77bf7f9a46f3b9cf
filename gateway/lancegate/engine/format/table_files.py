"""Lists a table's files so that a copy of them is a whole table, and puts such a copy back.

Lance writes a file before whatever refers to it. So what refers is listed first, and what it refers to afterwards.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from lancegate.core.protobuf import Message
from lancegate.engine.format.freshness import version_in_name
from lancegate.engine.storage.files import FileFacts, Files

_PIECE = 8 * 2**20
_MEMWAL = re.compile(r"(_[\w-]+)?_mem_wal")
_MANIFEST = re.compile(r"(tree/.+/)?_versions/[^/]+\.manifest")
_FOOTER = struct.Struct("<Q8s")  # where the manifest's message starts; then the format's version and the magic
_BASE_PATHS, _PATH = 18, 4  # fields of Manifest and of BasePath


class TableFile(NamedTuple):
    path: str
    facts: FileFacts
    content: bytes | None = None  # of one that may be rewritten in place, such as a tag


class Vanished(Exception):
    """A file was deleted after it was listed."""


def heads(files: Files) -> list[TableFile]:
    """Tags, branches, main's manifests and the MemWAL. List them under the table's write lock."""
    found = [_with_content(files, each) for each in _under(files, "_refs")]
    found += (each for each in _under(files, "_versions") if _MANIFEST.fullmatch(each.path))
    for root in filter(_MEMWAL.fullmatch, files.folders()):
        for shard in files.folders(root):
            found += _shard(files, f"{root}/{shard}")
    return found


def rest(files: Files) -> list[TableFile]:
    """All other files. List them after ``heads``, and before any vacuum can start."""
    found = [each for each in _under(files, "tree") if _MANIFEST.fullmatch(each.path)]
    for path, facts in files.walk():
        top = path.partition("/")[0]
        if top != "_refs" and "_versions" not in path.split("/")[:-1] and not _MEMWAL.fullmatch(top):
            found.append(TableFile(path, facts))
    return found


def _shard(files: Files, folder: str) -> list[TableFile]:
    """Upserts take no lock. A listing that runs beside them may have gaps near its end, which a second one fills."""
    hints = [_with_content(files, each) for each in _under(files, f"{folder}/manifest") if each.path.endswith(".json")]
    ends = {
        part: max((_position(name) or 0 for name in files.names(f"{folder}/{part}")), default=0)
        for part in ("manifest", "wal")
    }
    found = []
    for each in _under(files, folder):
        part, _, name = each.path.removeprefix(f"{folder}/").partition("/")
        if part not in ends or ((position := _position(name)) is not None and position <= ends[part]):
            found.append(each)
    return hints + found


def _position(name: str) -> int | None:
    """A log entry or a shard's manifest is named by its number's bits, reversed."""
    match = re.fullmatch(r"([01]{64})\.(arrow|binpb)", name)
    return int(match[1][::-1], 2) if match else None


def _under(files: Files, folder: str) -> Iterator[TableFile]:
    return (TableFile(f"{folder}/{path}", facts) for path, facts in files.walk(folder))


def _with_content(files: Files, file: TableFile) -> TableFile:
    if (content := files.read(file.path)) is None:
        raise Vanished(file.path)
    return TableFile(file.path, file.facts._replace(size=len(content), mark=content.hex()), content)


def pieces(files: Files, file: TableFile) -> Iterator[bytes]:
    if file.content is not None:
        yield file.content
        return
    for start in range(0, file.facts.size, _PIECE):
        length = min(_PIECE, file.facts.size - start)
        try:
            piece = files.read_range(file.path, start, length)
        except FileNotFoundError:
            raise Vanished(file.path) from None
        if len(piece) < length:
            raise Vanished(file.path)
        yield piece


def version_of(path: str) -> int:
    """The version of main whose manifest this is, or 0."""
    return (path.startswith("_versions/") and version_in_name(path.removeprefix("_versions/"))) or 0


def restoring_order(path: str) -> tuple[bool, int]:
    """The table appears last, and at its latest version."""
    return bool(version_of(path)), -version_of(path)


def rebased(path: str, content: Iterable[bytes], old: str, new: str) -> Iterable[bytes]:
    """Branches and shallow clones name other files by their full path. Make those under ``old`` lie under ``new``."""
    if old == new or not _MANIFEST.fullmatch(path):
        return content
    data = b"".join(content)
    try:
        start, ending = _FOOTER.unpack(data[-_FOOTER.size :])
        manifest = Message(data[start + 4 : -_FOOTER.size])
    except (ValueError, struct.error):  # another program left it torn, and it is restored as it was
        return [data]
    if not (bases := manifest.messages(_BASE_PATHS)):
        return [data]
    for base in bases:
        for before, after in ((old, new), (f"file://{quote(old)}", f"file://{quote(new)}")):
            if (place := base.raw(_PATH).decode()) == before or place.startswith(f"{before}/"):
                base.set_raw(_PATH, (after + place.removeprefix(before)).encode())
    manifest.set_messages(_BASE_PATHS, bases)
    message = bytes(manifest)
    return [data[:start], struct.pack("<I", len(message)), message, _FOOTER.pack(start, ending)]
