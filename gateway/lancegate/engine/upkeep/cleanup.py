"""Removes old versions and the files that only they refer to."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from lancegate.engine.failures import translated
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.versions import references
from lancegate.engine.versions.timeline import Timeline

# Lance needs at least one version to remove, and only then also removes the week-old files of failed writes.
_NO_VERSION = [2**63 - 1]


@dataclass(frozen=True)
class Retention:
    """A version is removed only if all of these settings allow it."""

    older_than_days: float
    retain_last: int = 1
    grace_minutes: float = 0  # since it stopped being the latest


@dataclass(frozen=True)
class Choice:
    """The versions to remove. ``kept`` lists, by reason, those that are past retention but still needed."""

    versions: list[int]
    kept: dict[str, list[int]]
    total: int
    changes_at: datetime | None  # when one more version will be past retention


@dataclass(frozen=True)
class Removed:
    versions: int
    bytes: int
    data_files: int
    index_files: int
    failed_deletes: int


def choose(snapshot: Snapshot, retention: Retention, cloned: Collection[int], leased: Collection[int] = ()) -> Choice:
    timeline, now = Timeline(snapshot), datetime.now(UTC)
    count = len(timeline.versions) - retention.retain_last
    if count > 0 and retention.older_than_days:
        count = min(count, timeline.count_until(now - timedelta(days=retention.older_than_days)))
    if count > 0 and retention.grace_minutes:
        count = min(count, timeline.count_until(now - timedelta(minutes=retention.grace_minutes)) - 1)
    count = max(count, 0)
    expired, changes_at = set(timeline.versions[:count]), None
    if count < len(timeline.versions) - retention.retain_last:
        made, replaced = map(timeline.time_of, timeline.versions[count : count + 2])
        changes_at = max(
            made + timedelta(days=retention.older_than_days), replaced + timedelta(minutes=retention.grace_minutes)
        )
    if not expired:
        return Choice([], {}, len(timeline.versions), changes_at)
    tags, branches = references.tags(snapshot).values(), references.branches(snapshot).values()
    needed = {
        "tags": {tag.version for tag in tags if tag.branch == snapshot.branch},
        # Lance lets a fork point go once the branch shares no file with it, but comparing and publishing read it.
        "branches": {each.parent_version for each in branches if each.parent_branch == snapshot.branch},
        "clones": set(cloned),
        "loaders": set(leased),
    }
    kept = {reason: sorted(expired & versions) for reason, versions in needed.items() if expired & versions}
    return Choice(sorted(expired.difference(*needed.values())), kept, len(timeline.versions), changes_at)


def explain(snapshot: Snapshot, versions: list[int]) -> Removed:
    with translated():
        explanation = snapshot.dataset.explain_cleanup_old_versions(
            versions=versions or _NO_VERSION, error_if_tagged_old_versions=False
        )
    return _removed(explanation.stats)


def remove(snapshot: Snapshot, versions: list[int]) -> Removed:
    with translated():
        dataset = snapshot.own_dataset()
        stats = dataset.cleanup_old_versions(versions=versions or _NO_VERSION, error_if_tagged_old_versions=False)
    return _removed(stats)


def _removed(stats: Any) -> Removed:
    return Removed(
        stats.old_versions,
        stats.bytes_removed,
        stats.data_files_removed,
        stats.index_files_removed,
        stats.failed_deletes,
    )
