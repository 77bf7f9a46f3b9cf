"""Rewrites small fragments into large ones: plan, rewrite and commit are separate steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from lance.optimize import Compaction, CompactionTask, RewriteResult

from lancegate.engine.failures import translated
from lancegate.engine.format import internals, leftovers, sizes
from lancegate.engine.fragments import size
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.upkeep import indexes, tiers
from lancegate.engine.versions.timeline import Timeline
from lancegate.engine.writes.transactions import writing


@dataclass(frozen=True)
class Options:
    target_rows_per_fragment: int | None = None
    materialize_deletions_threshold: float | None = None
    defer_index_remap: bool = False
    window_hours: float | None = None
    window_cooldown_minutes: float = 0
    min_input_files: int = 1
    incremental: bool = False  # see ``tiers``


@dataclass(frozen=True)
class Group:
    """Fragments that are rewritten together."""

    fragments: int
    rows: int
    deleted_rows: int
    bytes: int


@dataclass
class Outcome:
    """What a compaction has done so far, over all of its plans."""

    fragments_removed: int = 0
    fragments_added: int = 0
    rows_rewritten: int = 0
    discarded_bytes: int = 0  # written for plans that hit a conflict, and then deleted
    plans: int = 0


def fragment_rows(snapshot: Snapshot) -> list[tuple[int, int]]:
    """The stored and the deleted rows of each fragment."""
    with translated():
        return [(each.physical_rows, each.num_deletions) for each in snapshot.dataset.get_fragments()]


class Plan:
    def __init__(self, snapshot: Snapshot, options: Options) -> None:
        self._snapshot = snapshot
        self._rewrites: list[Any] = []
        self.discarded_bytes = 0
        given = {
            "scope": "rewrite_fragments",
            "target_rows_per_fragment": options.target_rows_per_fragment,
            "materialize_deletions_threshold": options.materialize_deletions_threshold,
            "defer_index_remap": _defers_remap(snapshot, options),
            "excluded_fragment_ids": _outside_window(snapshot, options) or None,
        }
        self._options = cast(Any, {name: value for name, value in given.items() if value is not None})
        with translated():
            tasks = Compaction.plan(snapshot.dataset, self._options).tasks
            if options.incremental:
                blobs = sizes.blobs_by_fragment(snapshot)
                if kept := [number for task in tasks for number in tiers.left_alone(task.fragments, blobs)]:
                    self._options["excluded_fragment_ids"] = [*self._options.get("excluded_fragment_ids", ()), *kept]
                    tasks = Compaction.plan(snapshot.dataset, self._options).tasks
        self._tasks = [task for task in tasks if len(task.fragments) >= options.min_input_files]
        self.groups = [_group(task.fragments) for task in self._tasks]

    def rewrite(self, on_progress: Callable[[float], None]) -> None:
        dataset, done = self._snapshot.own_dataset(), 0
        total = sum(group.rows for group in self.groups) or 1
        for task, group in zip(self._tasks, self.groups, strict=True):
            with translated():
                self._rewrites.append(task.execute(dataset))
            done += group.rows
            on_progress(done / total)

    def tasks(self) -> list[str]:
        """One JSON task for each group, which ``rewrite_task`` can run in any process."""
        return [task.json() for task in self._tasks]

    def adopt(self, rewrites: Iterable[str]) -> None:
        """Instead of ``rewrite``, take the results of ``rewrite_task`` for tasks that were planned on this version."""
        self._rewrites = [RewriteResult.from_json(text) for text in rewrites]

    @property
    def has_rewrites(self) -> bool:
        return bool(self._rewrites)

    def drop_outdated(self, latest: Snapshot) -> int:
        """Discard and count the rewrites whose source has changed. One of them would make Lance refuse them all."""
        if latest.version == self._snapshot.version:
            return 0
        then, now = _fragment_states(self._snapshot), _fragment_states(latest)
        same_indexes = indexes.segment_ids(latest) == indexes.segment_ids(self._snapshot)
        outdated = [
            rewrite
            for rewrite in self._rewrites
            if not same_indexes or any(then[each.id] != now.get(each.id) for each in rewrite.original_fragments)
        ]
        self._discard(outdated)
        return len(outdated)

    def commit(self, latest: Snapshot, outcome: Outcome) -> list[int]:
        """Returns the new versions. Lance checks the rewrites against later commits, even those that ``latest`` has."""
        if not self._rewrites:
            return []
        dataset = latest.own_dataset()
        with writing():
            metrics = Compaction.commit(dataset, self._rewrites, self._options)
        outcome.fragments_removed += metrics.fragments_removed
        outcome.fragments_added += metrics.fragments_added
        outcome.rows_rewritten += sum(new.physical_rows for each in self._rewrites for new in each.new_fragments)
        self._rewrites = []
        # One version reserves ids for the new fragments, and the next puts them in place.
        return [each for each in (dataset.version - 1, dataset.version) if each > latest.version]

    def discard(self) -> None:
        """Deletes the rewrites' new files. Call it only when it is certain that no commit refers to them."""
        self._discard(list(self._rewrites))

    def _discard(self, rewrites: list[Any]) -> None:
        for rewrite in rewrites:
            self._rewrites.remove(rewrite)
            files = [file for fragment in rewrite.new_fragments for file in fragment.files]
            leftovers.remove_data_files(self._snapshot, [file.path for file in files])
            self.discarded_bytes += sum(file.file_size_bytes or 0 for file in files)


def rewrite_task(snapshot: Snapshot, task: str) -> tuple[str, list[str]]:
    """The result, and the data files that it has written."""
    with translated():
        rewrite = CompactionTask.from_json(task).execute(snapshot.own_dataset())
    return rewrite.json(), [file.path for fragment in rewrite.new_fragments for file in fragment.files]


def _defers_remap(snapshot: Snapshot, options: Options) -> bool:
    """Whether to defer the index remap. Lance forbids that with stable row ids, which need no remap, and requires it
    once a remap is pending."""
    if snapshot.dataset.has_stable_row_ids:
        return False
    with translated():
        names = [index.name for index in snapshot.dataset.describe_indices()]
    return options.defer_index_remap or internals.PENDING_REMAPS_INDEX in names


def _group(fragments: list[Any]) -> Group:
    deleted = sum(fragment.num_deletions or 0 for fragment in fragments)
    return Group(
        len(fragments), sum(each.physical_rows or 0 for each in fragments) - deleted, deleted, sum(map(size, fragments))
    )


def _fragment_states(snapshot: Snapshot) -> dict[int, object]:
    with translated():
        return {each.fragment_id: each.metadata.to_json() for each in snapshot.dataset.get_fragments()}


def _outside_window(snapshot: Snapshot, options: Options) -> list[int]:
    """The ids of the fragments that are too old or too new, or whose age is unknown as its versions were vacuumed."""
    if options.window_hours is None and not options.window_cooldown_minutes:
        return []
    timeline, now = Timeline(snapshot), datetime.now(UTC)
    versions = timeline.versions

    def fragments_of_first(count: int) -> set[tuple[int, str]]:
        """The fragments of the ``count``-th version as (id, first file), as some writers reuse ids in an overwrite."""
        fragments = timeline.checked_out(versions[count - 1]).get_fragments() if count else []
        return {(each.fragment_id, each.metadata.files[0].path) for each in fragments}

    inside = everything = fragments_of_first(len(versions))
    if options.window_cooldown_minutes:
        cooled = timeline.count_until(now - timedelta(minutes=options.window_cooldown_minutes))
        inside = inside & fragments_of_first(cooled)
    if options.window_hours is not None:
        old = timeline.count_until(now - timedelta(hours=options.window_hours))
        if old < len(versions):
            follows_gap = versions[old] != (versions[old - 1] if old else 0) + 1
            old += follows_gap or (old == 0 and snapshot.branch is not None)
        inside = inside - fragments_of_first(old)
    return sorted(number for number, _ in everything - inside)
