"""Lists a table's files so that a copy of them is a complete table, and puts such a copy back.

Lance writes a file before anything refers to it. So the referring files are listed first, and their targets after.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from lancegate.engine.format import manifests, memwal, paths
from lancegate.engine.storage.files import FileFacts, Files

_PIECE = 8 * 2**20


class TableFile(NamedTuple):
    path: str
    facts: FileFacts
    content: bytes | None = None  # read at once for a file that may be rewritten in place, such as a tag


class Vanished(Exception):
    """A file was deleted after it was listed."""


def heads(files: Files) -> list[TableFile]:
    """Tags, branches, main's manifests and the MemWAL. List them under the table's write lock."""
    found = [_with_content(files, each) for each in under(files, paths.REFS)]
    found += (each for each in under(files, paths.VERSIONS) if paths.is_manifest(each.path))
    for root in filter(memwal.ROOT_FOLDER.fullmatch, files.folders()):
        for shard in files.folders(root):
            found += _shard(files, f"{root}/{shard}")
    return found


def rest(files: Files) -> list[TableFile]:
    """All other files. List them after ``heads``, and before any vacuum can start."""
    found = [each for each in under(files, paths.TREE) if paths.is_manifest(each.path)]
    for path, facts in files.walk():
        top = path.partition("/")[0]
        if top != paths.REFS and paths.VERSIONS not in path.split("/")[:-1] and not memwal.ROOT_FOLDER.fullmatch(top):
            found.append(TableFile(path, facts))
    return found


def _shard(files: Files, folder: str) -> list[TableFile]:
    """Lists a shard's files. Upserts take no lock, so one listing may have gaps near its end, which a second fills."""
    hints = [_with_content(files, each) for each in under(files, f"{folder}/manifest") if each.path.endswith(".json")]
    ends = {
        part: max((memwal.number_in_name(name) or 0 for name in files.names(f"{folder}/{part}")), default=0)
        for part in ("manifest", "wal")
    }
    found = []
    for each in under(files, folder):
        part, _, name = each.path.removeprefix(f"{folder}/").partition("/")
        if part not in ends or ((position := memwal.number_in_name(name)) is not None and position <= ends[part]):
            found.append(each)
    return hints + found


def under(files: Files, folder: str) -> Iterator[TableFile]:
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


def restoring_order(path: str) -> tuple[bool, int]:
    """A sort key that restores manifests last, newest first, so the table appears whole and at its latest version."""
    return bool(paths.version_of(path)), -paths.version_of(path)


def rebased(path: str, content: Iterable[bytes], old: str, new: str) -> Iterable[bytes]:
    """Branches and shallow clones name other files by their full path. Make those under ``old`` lie under ``new``."""
    if old == new or not paths.is_manifest(path):
        return content

    def moved(place: str) -> str:
        for before, after in ((old, new), (f"file://{quote(old)}", f"file://{quote(new)}")):
            if place == before or place.startswith(f"{before}/"):
                return after + place.removeprefix(before)
        return place

    file = b"".join(content)
    try:
        return [manifests.with_base_paths(file, moved)]
    except ValueError:  # another program left it torn, and it is restored as it was
        return [file]
