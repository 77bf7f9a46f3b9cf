"""Finds the tables under a catalog's root. It only ever reads, and follows no symbolic link."""

import itertools
import logging
import os
from collections.abc import Container, Iterator

from lancegate.core.names import DEFAULT_NAMESPACE, is_usable_part
from lancegate.engine.failures import raise_unless_table_fault
from lancegate.engine.format import paths
from lancegate.engine.snapshots import has_versions
from lancegate.engine.storage.locations import Location

logger = logging.getLogger(__name__)

SUFFIX = ".lance"
MANIFEST = "__manifest"
ELSEWHERE = "__tables"  # holds new tables whose namespace cannot be a folder
MAX_DEPTH = 16

Name = tuple[str, ...]  # the namespace path, then the table


def find_tables(
    root: Location, top: str = DEFAULT_NAMESPACE, besides: Container[str] = ()
) -> Iterator[tuple[Name, str]]:
    """Each table's name and its path from the root. Where two claim one name, the first holds it.

    ``top`` is the namespace of the tables that lie directly in the root. The paths in ``besides`` are skipped.
    """
    for name, path in _walk(root, (), besides):
        yield (name if len(name) > 1 else (top, *name)), path
    for name, listed_path in _read_manifest(root):
        if listed_path is not None and listed_path not in besides and _is_table(root, listed_path):
            yield (name if len(name) > 1 else (top, *name)), listed_path


def find_namespaces(root: Location) -> list[Name]:
    """The namespaces that LanceDB has recorded, which may hold no table."""
    return [name for name, path in _read_manifest(root) if path is None]


def find_table(root: Location, name: Name, top: str) -> Iterator[str]:
    """The paths at which a table of this name lies, in the order of ``find_tables``, without walking the root."""
    names = [name[1:], name] if name[:-1] == (top,) else [name]
    walked = ["/".join(parts) + SUFFIX for parts in names if _is_walked(parts)]
    yield from (path for path in walked if _is_table(root, path))
    for listed, listed_path in _read_manifest(root):
        if listed in names and listed_path is not None and _is_table(root, listed_path):
            yield listed_path


def keeps_tables_at_top(root: Location) -> bool:
    """Whether this is laid out as LanceDB does it, with the default namespace's tables directly in the root."""
    return any(folder.endswith(SUFFIX) or folder == MANIFEST for folder in root.files.folders())


def unused_paths(root: Location, name: Name, top: str, *, elsewhere: bool = False) -> Iterator[str]:
    """Where a new table could go, best first. None of them exists, or leads through a link or into a table."""
    namespace = name[:-1]
    folders = (root / "/".join(namespace[: depth + 1]) for depth in range(len(namespace)))
    if elsewhere or not all(map(_is_namespace_folder, namespace)) or any(map(_is_in_the_way, folders)):
        stem = f"{ELSEWHERE}/{name[-1]}"
    elif namespace == (top,) and keeps_tables_at_top(root):
        stem = name[-1]
    else:
        stem = "/".join(name)
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return (each + SUFFIX for each in stems if not root.files.exists(each + SUFFIX))


def _is_in_the_way(folder: Location) -> bool:
    return (folder.s3 is None and (os.path.islink(folder.uri) or os.path.isfile(folder.uri))) or has_versions(folder)


def _is_namespace_folder(name: str) -> bool:
    return is_usable_part(name) and not name.startswith((".", "__")) and not name.endswith(SUFFIX)


def _is_walked(name: Name) -> bool:
    return len(name) <= MAX_DEPTH + 1 and not name[-1].startswith(".") and all(map(_is_namespace_folder, name[:-1]))


def _walk(root: Location, namespace: Name, besides: Container[str]) -> Iterator[tuple[Name, str]]:
    folders = root.files.folders("/".join(namespace))
    if paths.VERSIONS in folders and namespace:
        return
    for folder in folders:
        name, path = folder.removesuffix(SUFFIX), "/".join((*namespace, folder))
        is_named = name != folder and is_usable_part(name) and not name.startswith(".")
        if is_named and path not in besides and has_versions(root / path):
            yield (*namespace, name), path
    if len(namespace) < MAX_DEPTH:
        for folder in filter(_is_namespace_folder, folders):
            yield from _walk(root, (*namespace, folder), besides)


def _is_table(root: Location, path: str) -> bool:
    """Whether a table is at this path, spelled exactly as on disk. Otherwise a disk that ignores case would give one
    table many names, and a deny rule would cover only one of them."""
    steps = path.split("/")
    if {"", ".", ".."} & set(steps) or not has_versions(root / path):
        return False
    return root.s3 is not None or all(
        step in root.files.folders("/".join(steps[:depth])) for depth, step in enumerate(steps)
    )


def _read_manifest(root: Location) -> list[tuple[Name, str | None]]:
    """What LanceDB's ``__manifest`` lists: tables with their paths, and namespaces with None."""
    if not has_versions(root / MANIFEST):
        return []
    try:
        rows = (root / MANIFEST).dataset().to_table(columns=["object_id", "object_type", "location"])
    except BaseException as error:
        raise_unless_table_fault(error)
        logger.warning("Cannot read %s/%s: %s", root.uri, MANIFEST, error)
        return []
    entries: list[tuple[Name, str | None]] = []
    for row in rows.to_pylist():
        name = tuple((row["object_id"] or "").split("$"))
        if not all(map(is_usable_part, name)):
            continue
        if row["object_type"] == "namespace":
            entries.append((name, None))
        elif row["object_type"] == "table" and row["location"]:
            entries.append((name, row["location"].rstrip("/")))
    return entries
