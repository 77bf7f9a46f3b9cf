"""Reads the history of main or a branch, and restores a version."""

import logging
from collections.abc import Collection, Mapping
from datetime import UTC
from typing import Any

import lance
from lance import LanceOperation

from lancegate.core.diffs import IndexShape
from lancegate.core.errors import ConcurrentModification
from lancegate.core.versions import ERASURE, Point, Version
from lancegate.engine.failures import check_store, raise_unless_table_fault, translated
from lancegate.engine.format import internals
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes import transactions
from lancegate.engine.writes.transactions import AUTHOR

logger = logging.getLogger(__name__)

# Properties of the commit that publishes a branch.
PUBLISHED_BRANCH = "lancegate.published.branch"
PUBLISHED_VERSION = "lancegate.published.version"
PUBLICATION = "lancegate.published.id"

COMMITTED_OFFSETS = "lancegate.bookmark"  # a property of a sink's commit, which appends with an Update

_OPERATIONS = {
    "Append": "append",
    "Delete": "delete",
    "Update": "update",
    "DataReplacement": "update",
    "DataOverlay": "update",
    "Overwrite": "overwrite",
    "Restore": "restore",
    "Merge": "schema",
    "Project": "schema",
    "UpdateConfig": "metadata",
    "CreateIndex": "index",
    "Rewrite": "compact",
    "Clone": "fork",
}
# pylance reports operations that it has no class for, such as a compaction's fragment reservation, as BaseOperation.
_ADD_NO_KEYS = ("Delete", "Rewrite", "CreateIndex", "UpdateConfig", "BaseOperation")


def describe(snapshot: Snapshot, versions: list[int]) -> list[Version]:
    """Describes these versions, reading only them and the one before each. One vacuumed meanwhile is left out."""
    manifests = {number: _manifest(snapshot, number) for number in {*versions, *(each - 1 for each in versions)}}
    described = []
    for number in versions:
        if (manifest := manifests[number]) is None:
            continue
        rows, before = _rows(manifest), 0 if number == 1 and not snapshot.branch else _rows(manifests[number - 1])
        commit = transaction(snapshot, number)
        operation, source = _operation(commit, Point(snapshot.branch, number))
        described.append(
            Version(
                version=number,
                branch=snapshot.branch,
                written_at=manifest["timestamp"].astimezone(UTC),  # Lance gives naive local time
                operation=operation,
                author=properties(commit).get(AUTHOR),
                transaction_id=commit.uuid if commit else None,
                source=source,
                rows=rows,
                row_change=None if rows is None or before is None else rows - before,
            )
        )
    return described


def _manifest(snapshot: Snapshot, number: int) -> Any:
    try:
        return snapshot.checkout(number).get_version() if number > 0 else None
    except (OSError, ValueError) as error:
        check_store(error)
        return None


def _rows(manifest: Any) -> int | None:
    total = manifest and manifest["metadata"].get("total_rows")
    return int(total) if total else None


def transaction(snapshot: Snapshot, number: int) -> lance.Transaction | None:
    """None for a version that is gone, or was written by a release that kept no record or one that we cannot read."""
    try:
        return snapshot.dataset.read_transaction(number)
    except BaseException as error:
        raise_unless_table_fault(error)
        logger.debug("No transaction for version %s of %s: %s", number, snapshot.root, error)
        return None


def properties(commit: lance.Transaction | None) -> Mapping[str, str]:
    return (commit and commit.transaction_properties) or {}


def _operation(commit: lance.Transaction | None, point: Point) -> tuple[str, Point | None]:
    if commit is None:
        return "unknown", None
    noted = properties(commit)
    if COMMITTED_OFFSETS in noted and isinstance(update := commit.operation, LanceOperation.Update):
        return "update" if update.updated_fragments or len(update.removed_fragment_ids) > 1 else "append", None
    if ERASURE in noted:
        return "erase", None
    if PUBLISHED_BRANCH in noted and noted.get(PUBLISHED_VERSION, "").isdecimal():
        return "publish", Point(noted[PUBLISHED_BRANCH], int(noted[PUBLISHED_VERSION]))
    if isinstance(commit.operation, LanceOperation.Restore):
        return "restore", Point(point.branch, commit.operation.version)
    if isinstance(commit.operation, LanceOperation.Overwrite) and point.version == 1:
        return "create", None
    return _OPERATIONS.get(type(commit.operation).__name__, "housekeeping"), None


def keeps_keys_unique(snapshot: Snapshot, after: int) -> bool:
    """Whether each commit since that version either passed our check of keys, or can have added no key."""
    for number in range(snapshot.version, after, -1):
        commit = transaction(snapshot, number)
        kind = commit and type(commit.operation).__name__
        if kind == "Restore" or not (kind in _ADD_NO_KEYS or AUTHOR in properties(commit)):
            return False
    return snapshot.version >= after


def latest_in_force(main: Snapshot, versions: Collection[int]) -> int | None:
    """The newest of these versions of main that no restore has undone."""
    reach = main.version
    for number in sorted({*main.versions(), *versions}, reverse=True):
        if number > reach:
            continue
        if number in versions:
            return number
        if number < min(versions):
            break
        if (commit := transaction(main, number)) and isinstance(commit.operation, LanceOperation.Restore):
            reach = commit.operation.version
    return None


def indexes(snapshot: Snapshot) -> list[IndexShape]:
    with translated():
        found = internals.own_indexes(snapshot.dataset)
    return [IndexShape(index.name, index.index_type, tuple(index.field_names)) for index in found]


def restore(snapshot: Snapshot, version: int, *, author: str) -> int:
    """Commit an earlier version of the snapshot's branch as its newest."""
    commit = lance.Transaction(snapshot.version, LanceOperation.Restore(version))
    return transactions.commit(snapshot.own_dataset(), commit, author, {}, fault=ConcurrentModification)
