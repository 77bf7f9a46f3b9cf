"""Joins incoming rows to a table's by key, or leaves the whole merge to Lance."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from lancegate.core.arrow.columns import plain_type
from lancegate.core.arrow.spools import Spool
from lancegate.core.expressions.quoting import all_of
from lancegate.core.processes.deadlines import check_deadline
from lancegate.engine.reads import keys, scans
from lancegate.engine.reads.scans import ADDRESS, ROW_ID, Rows
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes import datasets, transactions
from lancegate.engine.writes.edits import PLACE
from lancegate.engine.writes.primary_keys import can_be_looked_up, gathered
from lancegate.engine.writes.unique_keys import NewKeys, RepeatedKey

SOURCE_ROW = "source row"
_LOOKUP_LIMIT = 10_000  # up to this many keys are asked for by name, which an index answers without a scan
_JOINED_AT_ONCE = 2**20


@dataclass(frozen=True)
class Merge:
    """What to do with incoming rows (the source) and the table's (the target), matched on the columns ``on``."""

    on: Sequence[str]
    update: bool = False
    update_where: str | None = None  # over ``source.column`` and ``target.column``
    insert: bool = False
    delete_matched: bool = False
    delete_unmatched: bool = False  # the table's rows that no incoming row matches
    delete_where: str | None = None  # over the table's columns
    use_index: bool = True
    use_lsm: bool | None = None
    deadline: float | None = None  # past it, nothing is committed


def could_repeat_keys(snapshot: Snapshot, source: Spool, plan: Merge, spool_folder: Path) -> bool:
    """Whether Lance's merge could duplicate a primary key. It cannot if it is on that key and no source key repeats."""
    with NewKeys(snapshot.schema, spool_folder) as new:
        if not new.key or not (plan.insert or plan.update):
            return False
        if not set(new.key.columns) & set(source.schema.names):
            return False
        is_exact = all(len(path) == 1 and can_be_looked_up(field) for path, field in new.key.parts.items())
        if set(plan.on) != set(new.key.columns) or not is_exact:
            return True
        deque(new.passing(source), maxlen=0)
        try:
            new.check()
        except RepeatedKey:
            return True
    return False


def merge_in_lance(snapshot: Snapshot, source: Spool, plan: Merge, author: str) -> transactions.Written:
    """Runs a merge with no condition in Lance."""
    dataset = snapshot.own_dataset()
    with datasets.feeding(source.schema, source) as rows:
        builder = dataset.merge_insert(list(plan.on)).use_index(plan.use_index)
        if plan.update:
            builder.when_matched_update_all()
        if plan.delete_matched:
            builder.when_matched_delete()
        if plan.insert:
            builder.when_not_matched_insert_all()
        if plan.delete_unmatched:
            builder.when_not_matched_by_source_delete()
        transaction, counts = builder.execute_uncommitted(rows)
    check_deadline(plan.deadline)
    rows_by_kind = {kind: counts[f"num_{kind}_rows"] for kind in ("inserted", "updated", "deleted")}
    return transactions.Written(transactions.commit(dataset, transaction, author, rows_by_kind), **rows_by_kind)


def matches(snapshot: Snapshot, source_keys: pa.Table, row_filter: str | None = None) -> pa.Table:
    """``SOURCE_ROW`` and ``PLACE`` for each pair of rows with the same key, in the source's order."""
    on = source_keys.column_names
    source = _joinable(source_keys, on).append_column(SOURCE_ROW, pa.arange(0, len(source_keys)))
    pairs = [PLACE.append(pa.field(SOURCE_ROW, pa.int64())).empty_table()]
    for target in _candidates(snapshot, source_keys, row_filter):
        keyed = _joinable(target, on).append_column(ROW_ID, target[ROW_ID]).append_column(ADDRESS, target[ADDRESS])
        joined = keyed.join(source, source.column_names[:-1], join_type="inner", use_threads=False)
        pairs.append(joined.select(pairs[0].column_names).cast(pairs[0].schema))
    return pa.concat_tables(pairs).sort_by(SOURCE_ROW).combine_chunks()


def _joinable(rows: pa.Table, on: Sequence[str]) -> pa.Table:
    return pa.table({f"key {number}": rows[name].cast(plain_type(rows[name].type)) for number, name in enumerate(on)})


def _candidates(snapshot: Snapshot, source_keys: pa.Table, row_filter: str | None) -> Iterator[pa.Table]:
    field, by_key = source_keys.schema.field(0), None
    if len(source_keys) <= _LOOKUP_LIMIT and keys.can_be_key(field) and not pa.types.is_floating(field.type):
        if not (values := set(keys.key_values(source_keys[0].drop_null()))):
            return
        by_key = keys.key_filter(field, values)
    rows = Rows(all_of(row_filter, by_key))
    batches = scans.read(snapshot, rows, source_keys.column_names, with_row_id=True, with_row_address=True)
    yield from gathered(batches, _JOINED_AT_ONCE)
