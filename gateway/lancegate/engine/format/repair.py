"""Finds what a writer left torn when its machine lost power, and sets that aside. Nothing is deleted."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import lance

from lancegate.core.errors import TableUnreadable
from lancegate.engine.failures import translated
from lancegate.engine.format import manifests, paths
from lancegate.engine.format.table_files import under
from lancegate.engine.storage.locations import Files, Location

ASIDE = "_torn"
# No page cache keeps writes this long, so damage that is older was not caused by a power cut.
LONGEST_UNSYNCED = timedelta(minutes=10)


@dataclass
class Damage:
    """``left_out`` has the branch, number and fault of each version that is set aside."""

    version: int = 0  # main's last intact version
    rows: int = 0
    left_out: list[dict[str, Any]] = field(default_factory=list)
    references: list[str] = field(default_factory=list)  # the files of tags and branches
    paths: list[str] = field(default_factory=list)


def examine(location: Location) -> Damage:
    """Raises if the table cannot be mended by leaving out its last commits."""
    damage, files = Damage(), location.files

    with translated(TableUnreadable):
        main = _last_intact(location, None, None, damage)
        if main is None:
            raise TableUnreadable("No version of the table is whole. Restore it from a backup.")
        damage.version, damage.rows = main.version, main.count_rows()
        for branch, path, reference in _references(files, paths.BRANCHES):
            fork = reference and (reference.get("parentBranch"), reference.get("parentVersion"))
            is_rootless = not fork or _is_left_out(damage, *fork)
            if is_rootless or _last_intact(location, branch, main, damage) is None:
                damage.references.append(path)
        for _, path, reference in _references(files, paths.TAGS):
            if reference is None or _is_left_out(damage, reference.get("branch"), reference.get("version")):
                damage.references.append(path)
    damage.paths += damage.references
    return damage


def set_aside(location: Location, damage: Damage) -> str:
    """Moves the damaged files to a folder in the table, and returns it. After a crash, examine the table again."""
    folder, files = f"{ASIDE}/{datetime.now(UTC):%Y%m%dT%H%M%S%f}", location.files
    with translated(TableUnreadable):
        for path in damage.paths:
            files.copy(files.uri(path), f"{folder}/{path}")
        files.delete(*reversed(damage.paths))  # the newest manifest goes last, so the damage shows until the end
    return folder


def _last_intact(
    location: Location, branch: str | None, main: lance.LanceDataset | None, damage: Damage
) -> lance.LanceDataset | None:
    files = location.at(paths.branch_root(location.uri, branch)).files
    folders = paths.DATA, paths.DELETIONS, paths.INDICES
    sizes = {path: facts.size for folder in folders for path, facts, _ in under(files, folder)}
    versions = [(paths.version_of(path), path, facts) for path, facts, _ in under(files, paths.VERSIONS)]
    intact, newest, torn, magic = None, None, [], manifests.MAGIC
    for version, path, facts in sorted((each for each in versions if each[0]), reverse=True):
        newest, fault = newest or facts.written_at, None
        is_cut_short = files.read_range(path, max(facts.size - len(magic), 0), len(magic)) != magic
        if is_cut_short or (intact is None and not manifests.is_intact(files.read(path) or b"")):
            fault = "its manifest is torn"
        elif intact is None:
            dataset = location.dataset(version) if main is None else main.checkout_version((branch, version))
            if not (name := _damaged_file(dataset, sizes)):
                intact = dataset
                continue
            fault = f"{name} is missing or cut short"
            if newest - facts.written_at > LONGEST_UNSYNCED.total_seconds():
                raise TableUnreadable(
                    f"The damage goes back further than the last commits: in version {version}, {fault}. "
                    "Put that file back from a backup. Nothing was changed."
                )
        if fault:
            damage.left_out.append({"branch": branch, "version": version, "fault": fault})
            torn.append(path)
    if (hint := files.read(paths.VERSION_HINT)) is not None and (torn or _json(hint) is None):
        torn.append(paths.VERSION_HINT)
    damage.paths += [f"{paths.branch_folder(branch)}/{path}" if branch else path for path in torn]
    return intact


def _damaged_file(dataset: lance.LanceDataset, sizes: dict[str, int]) -> str | None:
    """The path of a missing or truncated file of this version, if any. Files borrowed from another table or branch are
    not checked, as its own commit did not write them."""
    empty = {os.path.dirname(path): path for path, size in sizes.items() if not size}
    for fragment in (each.metadata for each in dataset.get_fragments()):
        for file in fragment.files:
            path = paths.data_file(file.path)
            if file.base_id is None and sizes.get(path, 0) < (file.file_size_bytes or 1):
                return path
            if (blobs := paths.blob_folder(path)) in empty:
                return empty[blobs]
        deletions = fragment.deletion_file
        if deletions and deletions.base_id is None and not sizes.get(path := str(deletions.path(fragment.id))):
            return path
    if any(folder.startswith(f"{paths.INDICES}/") for folder in empty):
        segments = (paths.index_folder(each.uuid) for index in dataset.describe_indices() for each in index.segments)
        return next((empty[each] for each in segments if each in empty), None)
    return None


def _references(files: Files, folder: str) -> Iterator[tuple[str, str, dict[str, Any] | None]]:
    """The name, path and content of each tag or branch in the folder. The content is None if it is torn."""
    for file in sorted(files.names(folder)):
        if (name := paths.reference_name(file)) is not None:
            yield name, f"{folder}/{file}", _json(files.read(f"{folder}/{file}") or b"")


def _json(content: bytes) -> dict[str, Any] | None:
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError):
        return None


def _is_left_out(damage: Damage, branch: str | None, version: int | None) -> bool:
    return any((each["branch"], each["version"]) == (branch, version) for each in damage.left_out)
