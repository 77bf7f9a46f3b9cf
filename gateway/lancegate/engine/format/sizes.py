"""The storage that a version's files take, from its manifest and from listings. No data file is opened.

A manifest has the size of each data file, but not of the large blobs that Lance keeps in a folder beside it.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable

import lance
from cachetools import LRUCache
from lance.fragment import DataFile

from lancegate.core.arrow.columns import contains_blob
from lancegate.engine.failures import translated
from lancegate.engine.format import paths
from lancegate.engine.snapshots import Snapshot, once_per_snapshot
from lancegate.engine.storage.locations import Location, from_lance

_LISTED_ONE_BY_ONE = 8  # for more files than this, one listing of the whole folder is cheaper

# Caches the size of each data file's blobs, by its URI. Its name is random, and neither it nor its blobs change.
_blob_bytes: LRUCache[str, int] = LRUCache(2**16)
_lock = threading.Lock()


@once_per_snapshot
def total(snapshot: Snapshot) -> int | None:
    """The bytes in the data files and their blobs. None if written by an early release, which recorded no sizes."""
    with translated():
        size = int(snapshot.dataset.get_version()["metadata"].get("total_files_size", 0))
    return size + sum(blobs_by_fragment(snapshot).values()) if size else None


def blobs_by_fragment(snapshot: Snapshot) -> Counter[int]:
    found: Counter[int] = Counter()
    if not any(map(contains_blob, snapshot.schema)):
        return found
    with translated():
        for folder, files in _by_folder(snapshot.dataset, snapshot.location.at(snapshot.root)).items():
            sizes = _blobs_in(folder, {file.path for _, file in files})
            for fragment_id, file in files:
                found[fragment_id] += sizes[file.path]
    return found


def _by_folder(dataset: lance.LanceDataset, root: Location) -> dict[Location, list[tuple[int, DataFile]]]:
    """Each data file with its fragment's id. A branch or a shallow clone has some in other tables' folders."""
    folders: dict[int | None, Location] = {None: root / paths.DATA}
    for number, base in dataset.base_paths().items():
        if (uri := from_lance(base.path)) and (root.s3 is not None) == uri.startswith("s3://"):
            folders[number] = root.at(f"{uri}/{paths.DATA}" if base.is_dataset_root else uri)
    found = defaultdict(list)
    for fragment in dataset.get_fragments():
        for file in fragment.data_files():
            if file.base_id in folders:
                found[folders[file.base_id]].append((fragment.fragment_id, file))
    return found


def _blobs_in(folder: Location, names: Iterable[str]) -> dict[str, int]:
    with _lock:
        known = {name: _blob_bytes.get(f"{folder.uri}/{name}") for name in names}
    new = {name: 0 for name, size in known.items() if size is None}
    if len(new) > _LISTED_ONE_BY_ONE:
        owners = {paths.blob_folder(name): name for name in new}
        for path, facts in folder.files.walk():
            if name := owners.get(path.rpartition("/")[0]):
                new[name] += facts.size
    else:
        new = {name: sum(facts.size for _, facts in folder.files.walk(paths.blob_folder(name))) for name in new}
    with _lock:
        _blob_bytes.update({f"{folder.uri}/{name}": size for name, size in new.items()})
    return {name: size or 0 for name, size in (known | new).items()}


def count_damaged(snapshot: Snapshot) -> int:
    """The data files that are absent, or shorter than the manifest says."""
    count = 0
    with translated():
        for folder, files in _by_folder(snapshot.dataset, snapshot.location.at(snapshot.root)).items():
            sizes = {path: facts.size for path, facts in folder.files.walk()}
            count += sum(sizes.get(file.path, 0) < (file.file_size_bytes or 1) for _, file in files)
    return count
