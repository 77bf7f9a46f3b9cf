"""Finds the tables under a catalog's root. It only ever reads, and follows no symbolic link."""

import itertools
import logging
import os
from collections.abc import Iterator

import lance

from lancegate.core.names import DEFAULT_NAMESPACE, is_usable_part
from lancegate.engine.failures import is_lance_failure
from lancegate.engine.snapshots import has_versions

logger = logging.getLogger(__name__)

SUFFIX = ".lance"
MANIFEST = "__manifest"
ELSEWHERE = "__tables"  # holds new tables whose namespace cannot be a folder
MAX_DEPTH = 16

Name = tuple[str, ...]  # the namespace path, then the table


def find_tables(root: str) -> Iterator[tuple[Name, str]]:
    """Each table's name and its path from the root. Where two claim one name, the first holds it."""
    for name, path in _walk(root, ()):
        yield (name if len(name) > 1 else (DEFAULT_NAMESPACE, *name)), path
    for name, listed_path in _read_manifest(root):
        if listed_path is not None and _is_table(root, listed_path):
            yield (name if len(name) > 1 else (DEFAULT_NAMESPACE, *name)), listed_path


def find_namespaces(root: str) -> list[Name]:
    """The namespaces that LanceDB has recorded, which may hold no table."""
    return [name for name, path in _read_manifest(root) if path is None]


def find_table(root: str, name: Name) -> Iterator[str]:
    """The paths at which a table of this name lies, in the order of ``find_tables``, without walking the root."""
    names = [name[1:], name] if name[:-1] == (DEFAULT_NAMESPACE,) else [name]
    paths = ["/".join(parts) + SUFFIX for parts in names if _is_walked(parts)]
    yield from (path for path in paths if _is_table(root, path))
    for listed, listed_path in _read_manifest(root):
        if listed in names and listed_path is not None and _is_table(root, listed_path):
            yield listed_path


def keeps_tables_at_top(root: str) -> bool:
    """Whether this is laid out as LanceDB does it, with ``public`` tables directly in the root."""
    return any(folder.endswith(SUFFIX) or folder == MANIFEST for folder in _folders(root))


def unused_paths(root: str, name: Name) -> Iterator[str]:
    """Where a new table could go, best first. None of them exists, or leads through a link or into a table."""
    namespace = name[:-1]
    folders = [os.path.join(root, *namespace[: depth + 1]) for depth in range(len(namespace))]
    is_safe = all(map(_is_namespace_folder, namespace)) and not any(
        os.path.islink(folder) or os.path.isfile(folder) or has_versions(folder) for folder in folders
    )
    if not is_safe:
        stem = f"{ELSEWHERE}/{name[-1]}"
    elif namespace == (DEFAULT_NAMESPACE,) and keeps_tables_at_top(root):
        stem = name[-1]
    else:
        stem = "/".join(name)
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return (each + SUFFIX for each in stems if not os.path.lexists(f"{root}/{each}{SUFFIX}"))


def _folders(path: str) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    except OSError:
        return []


def _is_namespace_folder(name: str) -> bool:
    return is_usable_part(name) and not name.startswith((".", "__")) and not name.endswith(SUFFIX)


def _is_walked(name: Name) -> bool:
    return len(name) <= MAX_DEPTH + 1 and not name[-1].startswith(".") and all(map(_is_namespace_folder, name[:-1]))


def _walk(root: str, namespace: Name) -> Iterator[tuple[Name, str]]:
    folders = _folders(os.path.join(root, *namespace))
    if "_versions" in folders and namespace:
        return
    for folder in folders:
        name, path = folder.removesuffix(SUFFIX), "/".join((*namespace, folder))
        if name != folder and is_usable_part(name) and not name.startswith(".") and has_versions(f"{root}/{path}"):
            yield (*namespace, name), path
    if len(namespace) < MAX_DEPTH:
        for folder in filter(_is_namespace_folder, folders):
            yield from _walk(root, (*namespace, folder))


def _is_table(root: str, path: str) -> bool:
    """Each step must be listed under exactly this spelling, or a disk that ignores case would give one table many
    names, and a deny would cover only one of them."""
    if not has_versions(f"{root}/{path}"):
        return False
    steps = path.split("/")
    return all(step in _folders(os.path.join(root, *steps[:depth])) for depth, step in enumerate(steps))


def _read_manifest(root: str) -> list[tuple[Name, str | None]]:
    """What LanceDB's ``__manifest`` lists: tables with their paths, and namespaces with None."""
    if not has_versions(f"{root}/{MANIFEST}"):
        return []
    try:
        rows = lance.dataset(f"{root}/{MANIFEST}").to_table(columns=["object_id", "object_type", "location"])
    except BaseException as error:
        if not is_lance_failure(error):
            raise
        logger.warning("Cannot read %s/%s: %s", root, MANIFEST, error)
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
