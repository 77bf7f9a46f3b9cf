"""Describes, builds, refreshes and drops indexes. Only the commit needs the write lock, not the build."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from lance import Index as Segment
from lance.query import DocumentGranularity

from lancegate.core.arrow.column_paths import with_list_items, without_list_items
from lancegate.core.errors import ConcurrentModification
from lancegate.core.index_types import type_named
from lancegate.engine.failures import noting, translated
from lancegate.engine.format import freshness, leftovers
from lancegate.engine.format.internals import OptimizeIndices, own_indexes
from lancegate.engine.lsm import specs
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes.transactions import commit_by, writing

# A progress callback, given the stage and the fraction of it that is done.
OnStage = Callable[[str, float], None]

_HANGUL = re.compile("[\uac00-\ud7a3]")
_HAN_OR_KANA = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Index:
    """``rows_indexed`` and the counts that follow are None for a caller who may not know them."""

    name: str
    type: str  # as the job option spells it
    columns: tuple[str, ...]
    uuid: str
    created_at: datetime | None
    metric: str | None
    details: dict[str, Any]
    rows_indexed: int | None
    rows_unindexed: int | None
    segments: int | None
    size: int | None

    @property
    def can_be_extended(self) -> bool:
        """Under the dot metric, Lance 15 gives the rows that it adds to a PQ index wrong codes, which outrank all."""
        return not (self.metric == "dot" and self.type.endswith("_pq"))


def describe(snapshot: Snapshot) -> list[Index]:
    """The table's indexes, read from the manifest, without Lance's own bookkeeping entries."""
    rows = indexable_rows(snapshot)
    with translated():
        found = own_indexes(snapshot.dataset)
    return [_index(each, rows, snapshot.schema) for each in sorted(found, key=lambda each: each.name)]


def _index(found: Any, rows: int, schema: pa.Schema) -> Index:
    details = {name: value for name, value in (found.details or {}).items() if name != "runtime_hints"}
    times = [segment.created_at.astimezone(UTC) for segment in found.segments if segment.created_at]
    return Index(
        name=found.name,
        type=type_named(found.index_type) or found.index_type.lower(),
        columns=tuple(without_list_items(schema, name) for name in found.field_names),
        uuid=str(found.segments[0].uuid),
        created_at=min(times, default=None),
        metric=details.get("metric_type", "").lower() or None,
        details=details,
        rows_indexed=found.num_rows_indexed,
        rows_unindexed=max(rows - found.num_rows_indexed, 0),
        segments=len(found.segments),
        size=found.total_size_bytes,
    )


def indexable_rows(snapshot: Snapshot) -> int:
    with translated():
        return snapshot.dataset.count_rows()


def named_by_write_spec(snapshot: Snapshot) -> tuple[str, ...]:
    """The indexes that the write spec names. A MemWAL's writer cannot start without them."""
    spec = snapshot.memwal and specs.read(snapshot.memwal)
    return (spec.maintained_indexes or ()) if spec else ()


def segment_ids(snapshot: Snapshot) -> set[str]:
    with translated():
        return {str(segment.uuid) for index in own_indexes(snapshot.dataset) for segment in index.segments}


def scripts_in(snapshot: Snapshot, column: str) -> tuple[float, bool]:
    """Samples a column that has text at any depth. Returns the fraction in Korean, and whether any has Han or kana."""
    with translated():
        rows = snapshot.dataset.count_rows()
        offsets = list(range(0, rows, max(rows // _SAMPLE_ROWS, 1)))
        values = snapshot.dataset.take(offsets, [column])[column] if offsets else pa.array([])
    sample = [str(value) for value in values.to_pylist() if value]
    korean = sum(1 for text in sample if _HANGUL.search(text))
    return korean / max(len(sample), 1), any(map(_HAN_OR_KANA.search, sample))


def build_segment(
    snapshot: Snapshot,
    name: str,
    column: str,
    kind: str,
    parameters: Mapping[str, Any],
    on_stage: OnStage,
    fragment_ids: Sequence[int] | None = None,
) -> Segment:
    """Write the files of an index over these fragments, or over all."""
    dataset = snapshot.own_dataset()
    fragments = dataset.get_fragments()
    if fragment_ids is not None:
        wanted = set(fragment_ids)
        fragments = [fragment for fragment in fragments if fragment.fragment_id in wanted]
    if "document_granularity" in parameters:
        parameters = {**parameters, "document_granularity": DocumentGranularity(parameters["document_granularity"])}
    interruptions: list[BaseException] = []

    def report(rows: int, event: Any) -> None:
        total = event.total or (rows if event.unit == "rows" else 0)
        with noting(interruptions):
            on_stage(event.stage, min((event.completed or 0) / total, 1) if total else 0)

    try:
        with translated():
            segment = dataset.create_index_uncommitted(
                column,
                kind.replace("minhash_lsh", "minhashlsh").upper(),
                name=name,
                replace=True,
                fragment_ids=[fragment.fragment_id for fragment in fragments],
                progress_callback=functools.partial(report, sum(fragment.count_rows() for fragment in fragments)),
                storage_options=snapshot.location.storage_options,
                **parameters,
            )
    except Exception:
        if interruptions:  # Lance wraps what a callback raises
            raise interruptions[0] from None
        raise
    if interruptions:  # Lance drops a callback's exception if the build ends at about the same time
        leftovers.remove_index(snapshot, segment.uuid)
        raise interruptions[0]
    return segment


def _expect_unchanged(snapshot: Snapshot) -> None:
    """An index must not bring back what an erasure has taken from the version that it was built on."""
    if not freshness.are_unchanged(snapshot.location, snapshot.manifests):
        raise ConcurrentModification("The version that the index was built on has been changed or removed.")


class Build:
    """An index whose files are written, and that no version refers to until ``commit``."""

    def __init__(self, snapshot: Snapshot, name: str, column: str, segments: Sequence[Segment]) -> None:
        self._snapshot, self._name, self._column, self._segments = snapshot, name, column, list(segments)

    @property
    def id(self) -> str:
        return self._segments[0].uuid

    @property
    def is_empty(self) -> bool:
        return not any(segment.fragment_ids for segment in self._segments)

    def merge(self) -> None:
        """Make one segment of them all."""
        with translated():
            merged = self._snapshot.own_dataset().merge_existing_index_segments(self._segments)
        self._segments = [segment for segment in self._segments if segment.uuid != merged.uuid]
        self.discard()
        self._segments = [merged]

    def commit(self) -> int:
        """Commits from the version that was read, so Lance checks the commits since then. Returns the new version."""
        _expect_unchanged(self._snapshot)
        dataset = self._snapshot.own_dataset()
        column = with_list_items(dataset.schema, self._column)
        with writing():
            return dataset.commit_existing_index_segments(self._name, column, [*self._segments]).version

    def discard(self) -> None:
        for segment in self._segments:
            leftovers.remove_index(self._snapshot, segment.uuid)


class Refresh:
    """Updates that bring some indexes up to date, built but not yet committed."""

    def __init__(self, snapshot: Snapshot, names: Sequence[str], retrain: bool, on_stage: OnStage) -> None:
        self._snapshot, self._dataset = snapshot, snapshot.own_dataset()
        self._options = {"index_names": list(names), "retrain": retrain}
        with translated():
            plan = OptimizeIndices.plan(self._dataset, self._options)
        tasks, merges, built = plan.tasks, plan.merges, []
        for number, task in enumerate(tasks):
            on_stage("index_rows", number / len(tasks))
            with translated():
                built.append(task.execute(self._dataset))
        on_stage("merge_segments", 0)
        with translated():
            self._results = [merge.execute(self._dataset, built) for merge in merges]

    @property
    def is_empty(self) -> bool:
        return all(result is None for result in self._results)

    def commit(self) -> int:
        _expect_unchanged(self._snapshot)
        with writing():
            OptimizeIndices.commit(self._dataset, self._results, self._options)
        return self._dataset.version


def drop(snapshot: Snapshot, name: str) -> int:
    return commit_by(snapshot, lambda dataset: dataset.drop_index(name))


def prewarm(snapshot: Snapshot, name: str) -> None:
    with translated():
        snapshot.dataset.prewarm_index(name)
