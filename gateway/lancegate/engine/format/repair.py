"""Finds what a writer left torn when its machine lost power, and sets that aside. Nothing is deleted."""

import json
import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import unquote

import lance

from lancegate.core.errors import TableUnreadable
from lancegate.core.protobuf import Message
from lancegate.engine.failures import translated
from lancegate.engine.format.freshness import version_in_name
from lancegate.engine.snapshots import branch_root
from lancegate.engine.storage.locations import FileFacts, Files, Location

ASIDE = "_torn"
# No page cache keeps writes this long, so damage that is older was not caused by a power cut.
LONGEST_UNSYNCED = timedelta(minutes=10)
_FOOTER = struct.Struct("<qHH4s")  # where the manifest's message starts, the format's version, and the magic
_MAGIC = b"LANC"
_HINT = "_versions/latest_version_hint.json"


@dataclass
class Damage:
    """``left_out`` has the branch, number and fault of each version that is set aside."""

    version: int = 0  # main's last whole one
    rows: int = 0
    left_out: list[dict[str, Any]] = field(default_factory=list)
    references: list[str] = field(default_factory=list)  # the files of tags and branches
    paths: list[str] = field(default_factory=list)


def examine(location: Location) -> Damage:
    """Raises if the table cannot be mended by leaving out its last commits."""
    damage, files = Damage(), location.files

    def open_main(version: int) -> lance.LanceDataset:
        return lance.dataset(location.lance_uri, version=version, storage_options=location.storage_options)

    with translated(TableUnreadable):
        main = _last_whole(location, None, open_main, damage)
        if main is None:
            raise TableUnreadable("No version of the table is whole. Restore it from a backup.")
        damage.version, damage.rows = main.version, main.count_rows()
        for branch, path, reference in _references(files, "branches"):
            fork = reference and (reference.get("parentBranch"), reference.get("parentVersion"))
            is_rootless = not fork or _is_left_out(damage, *fork)
            if is_rootless or _last_whole(location, branch, partial(_open_branch, main, branch), damage) is None:
                damage.references.append(path)
        for _, path, reference in _references(files, "tags"):
            if reference is None or _is_left_out(damage, reference.get("branch"), reference.get("version")):
                damage.references.append(path)
    damage.paths += damage.references
    return damage


def set_aside(location: Location, damage: Damage) -> str:
    """Gives the folder in the table that now holds the files. After a crash, examine the table again."""
    folder, files = f"{ASIDE}/{datetime.now(UTC):%Y%m%dT%H%M%S%f}", location.files
    with translated(TableUnreadable):
        for path in damage.paths:
            files.copy(files.uri(path), f"{folder}/{path}")
        files.delete(*reversed(damage.paths))  # the newest manifest goes last, so the damage shows until the end
    return folder


def _last_whole(
    location: Location, branch: str | None, open_at: Callable[[int], lance.LanceDataset], damage: Damage
) -> lance.LanceDataset | None:
    files = location.at(branch_root(location.uri, branch)).files
    sizes = {path: facts.size for top in ("data", "_deletions", "_indices") for path, facts in _under(files, top)}
    manifests = [(version_in_name(os.path.basename(path)), path, facts) for path, facts in _under(files, "_versions")]
    whole, newest, torn = None, None, []
    for version, path, facts in sorted((each for each in manifests if each[0]), reverse=True):
        newest, fault = newest or facts.written_at, None
        is_cut_short = files.read_range(path, max(facts.size - len(_MAGIC), 0), len(_MAGIC)) != _MAGIC
        if is_cut_short or (whole is None and not _parses(files.read(path) or b"")):
            fault = "its manifest is torn"
        elif whole is None and (name := _damaged_file(dataset := open_at(version), sizes)):
            fault = f"{name} is missing or cut short"
            if newest - facts.written_at > LONGEST_UNSYNCED.total_seconds():
                raise TableUnreadable(
                    f"The damage goes back further than the last commits: in version {version}, {fault}. "
                    "Put that file back from a backup. Nothing was changed."
                )
        elif whole is None:
            whole = dataset
        if fault:
            damage.left_out.append({"branch": branch, "version": version, "fault": fault})
            torn.append(path)
    if (hint := files.read(_HINT)) is not None and (torn or _json(hint) is None):
        torn.append(_HINT)
    damage.paths += [f"tree/{branch}/{path}" if branch else path for path in torn]
    return whole


def _open_branch(main: lance.LanceDataset, branch: str, version: int) -> lance.LanceDataset:
    return main.checkout_version((branch, version))


def _under(files: Files, folder: str) -> list[tuple[str, FileFacts]]:
    return [(f"{folder}/{path}", facts) for path, facts in files.walk(folder)]


def _parses(manifest: bytes) -> bool:
    try:
        start = _FOOTER.unpack(manifest[-_FOOTER.size :])[0]
        (length,) = struct.unpack_from("<I", manifest, start)
        return bool(Message(manifest[start + 4 : start + 4 + length]).integer(3))  # its version
    except (struct.error, ValueError, IndexError):
        return False


def _damaged_file(dataset: lance.LanceDataset, sizes: dict[str, int]) -> str | None:
    """Files that it borrows from another table or branch are not its own commit's."""
    empty = {os.path.dirname(path): path for path, size in sizes.items() if not size}
    for fragment in (each.metadata for each in dataset.get_fragments()):
        for file in fragment.files:
            if file.base_id is None and sizes.get(path := f"data/{file.path}", 0) < (file.file_size_bytes or 1):
                return path
            if (blobs := f"data/{file.path.removesuffix('.lance')}") in empty:
                return empty[blobs]
        deletions = fragment.deletion_file
        if deletions and deletions.base_id is None and not sizes.get(path := str(deletions.path(fragment.id))):
            return path
    if any(folder.startswith("_indices/") for folder in empty):
        segments = (f"_indices/{segment.uuid}" for index in dataset.describe_indices() for segment in index.segments)
        return next((empty[each] for each in segments if each in empty), None)
    return None


def _references(files: Files, kind: str) -> Iterator[tuple[str, str, dict[str, Any] | None]]:
    """Each one's name, file and content."""
    for name in sorted(files.names(f"_refs/{kind}")):
        if name.endswith(".json"):
            path = f"_refs/{kind}/{name}"
            yield unquote(name.removesuffix(".json")), path, _json(files.read(path) or b"")


def _json(content: bytes) -> dict[str, Any] | None:
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError):
        return None


def _is_left_out(damage: Damage, branch: str | None, version: int | None) -> bool:
    return any((each["branch"], each["version"]) == (branch, version) for each in damage.left_out)
