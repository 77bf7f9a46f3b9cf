"""Builds and refreshes indexes. Writers go on meanwhile: only the commit takes the table's write lock."""

import functools
from collections.abc import Callable
from typing import Any

from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.errors import ConcurrentModification, InvalidInput
from lancegate.door.access import commits, metadata, whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation.work import Work, gave_up, is_large, not_split
from lancegate.door.reads import scanning
from lancegate.door.upkeep import index_partitions, index_specs, key_upkeep
from lancegate.door.upkeep.index_specs import IndexSpec
from lancegate.door.upkeep.indexes import get_index, list_indexes
from lancegate.door.versions import authors
from lancegate.engine.upkeep import indexes

_SMALL_INDEX_BYTES = 16 * 2**20


def _report(work: Work, stage: str, done: float) -> None:
    work.progress(stage.replace("_", " "), index_partitions.fraction_of(stage, done))


def build(table: OpenTable, spec: IndexSpec, work: Work, *, may_split: bool = True) -> dict[str, Any]:
    table.expect(Action.MAINTAIN)
    if work.notes.get("segment") in indexes.segment_ids(whole_table.for_upkeep(table)):
        work.log("The last attempt had already committed the index.")
        return _built(table, spec.name, changed=True)
    for _ in range(settings.UPKEEP_PLANS):
        table = scanning.drained(table)  # a MemWAL may hold all the rows that there are to train on
        index_specs.check(table, spec)
        if index_specs.is_needless(table, spec):
            return _built(table, spec.name, changed=False)
        try:
            _commit(table, spec, _train(table, spec, work, may_split), work)
        except ConcurrentModification:
            work.log("Another writer rewrote the rows that were read. Building again.")
            table = table.latest()
        else:
            return _built(table.latest(), spec.name, changed=True)
    raise gave_up("build")


def _train(table: OpenTable, spec: IndexSpec, work: Work, may_split: bool) -> indexes.Build:
    work.progress("preparing", 0.01)
    fewest = index_specs.fewest_rows(spec)
    too_few = InvalidInput(
        f"{spec.type} needs at least {fewest} rows with a vector to train on. Use ivf_flat, or search with no index."
        if fewest > 1
        else f"There is nothing to index: {spec.column!r} holds no usable value. Add rows first."
    )
    if metadata.rows_for_planning(table) < fewest:
        raise too_few
    parameters = index_specs.lance_parameters(table, spec)
    shown = ", ".join(f"{name} {value}" for name, value in parameters.items())
    work.log(f"Building {spec.type} on {spec.column} from version {table.version}{f', with {shown}' if shown else ''}.")
    report = functools.partial(_report, work)
    try:
        if not may_split or (built := index_partitions.build(table, spec, parameters, work)) is None:
            snapshot = whole_table.for_upkeep(table)
            segment = indexes.build_segment(snapshot, spec.name, spec.column, spec.type, parameters, report)
            built = indexes.Build(snapshot, spec.name, spec.column, [segment])
    except InvalidInput as error:
        if "cannot train" in error.message or "Not enough rows" in error.message:  # the vectors are null or NaN
            raise too_few from error
        if table.is_filtered:  # Lance's words may count or quote hidden rows
            raise InvalidInput(f"Lance could not build {spec.type} on {spec.column!r} with these options.") from error
        raise
    if fewest and built.is_empty:
        built.discard()
        raise too_few
    return built


def _commit(table: OpenTable, spec: IndexSpec, built: indexes.Build, work: Work) -> None:
    may_be_committed = False
    try:
        work.progress("committing", 0.97)
        work.remember(segment=built.id)
        with commits.write_lock(table, commits.Change.UPKEEP) as latest:
            if index_specs.is_needless(latest, spec):  # this raises if an index that must stay has taken the name
                raise ConcurrentModification("Another writer has built the index.")
            may_be_committed = True
            authors.record(table, built.commit())
    except BaseException as error:
        if not may_be_committed or isinstance(error, ConcurrentModification):
            built.discard()
        raise


def _built(table: OpenTable, name: str, *, changed: bool) -> dict[str, Any]:
    index = get_index(table, name)
    return {
        "name": index.name,
        "type": index.type,
        "columns": index.columns,
        "built": changed,
        "rows_indexed": index.rows_indexed,
        "rows_unindexed": index.rows_unindexed,
        "size": index.size,
        "version": table.version,
    }


def refresh(
    table: OpenTable, name: str | None, work: Work, *, retrain: bool = False, incremental: bool = False
) -> dict[str, Any]:
    """Add the rows that one index, or each that the caller can see, does not cover.

    Without a name, it also builds the index that a large table's primary key lacks.
    ``incremental`` passes over an index that would be written anew for the sake of a few rows.
    """

    def is_due(index: indexes.Index) -> bool:
        return not incremental or _is_worth_refreshing(index)

    table.expect(Action.MAINTAIN)
    if is_large(metadata.rows_for_planning(table)):
        not_split(work, "it is a refresh. Build the index again to spread the work.")
    if name is None and (missing := key_upkeep.missing_index(table)):
        key_built = build(table, missing, work, may_split=False)["version"]
        table = table.latest()
    else:
        key_built = None
    if retrain and not work.notes.get("retrained"):
        done = [_refresh(table, name, work, lambda index: True, retrain=True)]
    else:
        done = [_refresh(table, name, work, lambda index: index.can_be_extended and is_due(index), retrain=False)]
        latest = table.latest()
        done.append(_refresh(latest, name, work, lambda each: _needs_retraining(each) and is_due(each), retrain=True))
    version = max(filter(None, [key_built, *done]), default=None)
    return {"indexes": _names(table, name), "refreshed": version is not None, "version": version or table.version}


def _is_worth_refreshing(index: indexes.Index) -> bool:
    """Whether a refresh is worth its cost. Lance adds a segment to a vector index, but rewrites any other in full."""
    is_cheap = (index.metric is not None and index.can_be_extended) or (index.size or 0) <= _SMALL_INDEX_BYTES
    return is_cheap or (index.rows_unindexed or 0) * 10 >= (index.rows_indexed or 0)


def _needs_retraining(index: indexes.Index) -> bool:
    return not index.can_be_extended and bool(index.rows_unindexed)


def _names(table: OpenTable, name: str | None) -> list[str]:
    return [get_index(table, name).name] if name else [index.name for index in list_indexes(table)]


def _refresh(
    table: OpenTable, name: str | None, work: Work, is_wanted: Callable[[indexes.Index], bool], *, retrain: bool
) -> int | None:
    """The new version, if there was anything to do."""
    for _ in range(settings.UPKEEP_PLANS):
        asked, snapshot = _names(table, name), whole_table.for_upkeep(table)
        names = [index.name for index in indexes.describe(snapshot) if index.name in asked and is_wanted(index)]
        if not names or (built := indexes.Refresh(snapshot, names, retrain, functools.partial(_report, work))).is_empty:
            return None
        work.progress("committing", 0.97)
        try:
            with commits.write_lock(table, commits.Change.UPKEEP):
                version = built.commit()
                work.remember(retrained=retrain)
                authors.record(table, version)
                return version
        except ConcurrentModification:
            work.log("Another writer rewrote the rows that were read. Starting again.")
            table = table.latest()
    raise gave_up("refresh")
