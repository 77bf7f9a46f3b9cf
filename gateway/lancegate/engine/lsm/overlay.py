"""Runs one query on the base, less its replaced rows, and on the fresh rows, and merges the two answers."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import lance
import pyarrow as pa
import pyarrow.compute as pc
from lance.dataset import ColumnOrdering

from lancegate.core.errors import Unavailable
from lancegate.core.searches import DISTANCE, QUERY_INDEX
from lancegate.engine.lsm.fresh import Layer
from lancegate.engine.reads import sorting

Options = dict[str, Any]  # of Lance's scanner

_ROW_ID = "_rowid"
_DEFAULT_NEIGHBOURS = 10
_FEW = 2000  # rows
_PLACE_IN_BASE = re.compile(r"_rowoffset|_row_created_at_version|_row_last_updated_at_version", re.IGNORECASE)
# Text scores depend on every row that is searched, and fragments and index segments are the base's own.
_NEED_ONE_DATASET = ("full_text_query", "fragments", "index_segments", "include_deleted_rows")


def names_place_in_base(texts: Iterable[str | None]) -> bool:
    """Whether a filter or a column asks for an offset or a version, which fresh rows do not have yet."""
    return any(text and _PLACE_IN_BASE.search(text) for text in texts)


def count(base: lance.LanceDataset, layer: Layer, filter: str | None) -> int:
    if filter is None:
        return int(base.count_rows() - len(layer.replaced) + layer.live.num_rows)
    _check({"filter": filter, "columns": []})
    return _count(base, {"filter": filter, "row_addr_blocklist": layer.blocklist}) + layer.dataset.count_rows(filter)


def read(base: lance.LanceDataset, layer: Layer, options: Options) -> pa.RecordBatchReader:
    """Unless they are sorted, fresh rows follow the base's, as they will after a checkpoint."""
    _check(options)
    options = dict(options)
    offset, limit = options.pop("offset", None) or 0, options.pop("limit", None)
    base_options: dict[str, Any] = options | {"row_addr_blocklist": layer.blocklist}
    most = None if limit is None else offset + limit
    schema = base.scanner(**options, limit=most).projected_schema
    if options.get("nearest") is not None:
        batches = _window(_nearest(base, layer, base_options, options, most), offset, limit)
    elif options.get("order_by"):
        batches = _window(_sorted(base, layer, base_options, options, most), offset, limit)
    elif most and most <= _FEW:
        batches = _window(_first(base, layer, base_options, options, most), offset, limit)
    else:
        batches = _base_then_fresh(base, layer, base_options, options, offset, limit)
    return pa.RecordBatchReader.from_batches(schema, (_conformed(batch, schema) for batch in batches))


def _check(options: Options) -> None:
    columns = options["columns"]
    texts = [options.get("filter"), *(columns.values() if isinstance(columns, dict) else columns)]
    if any(options.get(name) for name in _NEED_ONE_DATASET) or names_place_in_base(texts):
        raise Unavailable("This query cannot be answered while the table has fresh rows. Run a checkpoint first.")


def _count(dataset: lance.LanceDataset, options: Options) -> int:
    choosing = {name: options.get(name) for name in ("filter", "row_addr_allowlist", "row_addr_blocklist")}
    return int(dataset.scanner(columns=[], with_row_id=True, **choosing).count_rows())


def _conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    batch = batch.select(schema.names)
    return batch if batch.schema.equals(schema) else batch.cast(schema)


def _window(batches: Iterable[pa.RecordBatch], offset: int, limit: int | None) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if limit == 0:
            return
        kept = batch.slice(min(offset, batch.num_rows), limit)
        offset = max(offset - batch.num_rows, 0)
        if kept.num_rows:
            limit = None if limit is None else limit - kept.num_rows
            yield kept


def _first(
    base: lance.LanceDataset, layer: Layer, base_options: Options, options: Options, most: int
) -> Iterator[pa.RecordBatch]:
    """Reads the first ``most`` rows. With a blocklist Lance reads far past a limit, so this first tries a scan of twice
    the limit with no blocklist."""
    wider: Options = options | {"with_row_id": True, "limit": 2 * most + 16}
    given = 0
    # An expression may fail on a replaced row. Any other failure happens again in the fallback below.
    with suppress(OSError, ValueError, pa.ArrowException):
        for batch in base.scanner(**wider).to_batches():
            kept = batch.filter(pa.array([each not in layer.replaced for each in batch[_ROW_ID].to_pylist()], "bool"))
            yield kept
            if (given := given + kept.num_rows) >= most:
                return
    yield from _base_then_fresh(base, layer, base_options, options, given, most - given)


def _base_then_fresh(
    base: lance.LanceDataset, layer: Layer, base_options: Options, options: Options, offset: int, limit: int | None
) -> Iterator[pa.RecordBatch]:
    given = 0
    for batch in base.scanner(**base_options, offset=offset or None, limit=limit).to_batches():
        given += batch.num_rows
        yield batch
    if limit is None or given < limit:
        skipped = max(offset - _count(base, base_options), 0) if offset and not given else 0
        yield from _window(layer.dataset.scanner(**options).to_batches(), skipped, limit and limit - given)


def _with_columns(options: Options, paths: Sequence[str]) -> tuple[Options, list[str]]:
    """The same query giving these columns too, and the names under which it gives them."""
    columns = options["columns"]
    if isinstance(columns, dict):
        added = {f"_lancegate_sort_{number}": sorting.expression(path) for number, path in enumerate(paths)}
        return options | {"columns": columns | added}, list(added)
    return options | {"columns": list(dict.fromkeys([*columns, *paths]))}, list(paths)


def _sort_positions(rows: pa.Table, names: Sequence[str], order: Sequence[ColumnOrdering]) -> pa.Array:
    keys = (
        sorting.sort_keys(rows[name], ascending=each.ascending, nulls_first=each.nulls_first)
        for name, each in zip(names, order, strict=True)
    )
    return sorting.positions(list(chain.from_iterable(keys)))


def _sorted(
    base: lance.LanceDataset, layer: Layer, base_options: Options, options: Options, most: int | None
) -> Iterator[pa.RecordBatch]:
    """Merges two sorted streams: each batch of the base is yielded with the fresh rows that sort before its end."""
    order = options["order_by"]
    paths = [each.column_name for each in order]
    (base_options, names), (options, _) = _with_columns(base_options, paths), _with_columns(options, paths)
    waiting = layer.dataset.scanner(**options, limit=most).to_table()
    for batch in base.scanner(**base_options, limit=most).to_batches():
        if not (waiting.num_rows and batch.num_rows):
            yield batch
            continue
        both = pa.Table.from_batches(chain([_conformed(batch, waiting.schema)], waiting.to_batches()), waiting.schema)
        positions = _sort_positions(both, names, order)
        end = pc.indices_nonzero(pc.less(positions, batch.num_rows))[-1].as_py() + 1
        yield from both.take(positions[:end]).to_batches()
        waiting = both.take(positions[end:])
    yield from waiting.to_batches()


def _nearest(
    base: lance.LanceDataset, layer: Layer, base_options: Options, options: Options, most: int | None
) -> Iterator[pa.RecordBatch]:
    nearest = dict(options["nearest"])
    nearest["k"] = nearest.get("k") or most or _DEFAULT_NEIGHBOURS
    index_metric = _index_metric(base, nearest["column"]) if nearest.get("use_index", True) else None
    if index_metric is not None:
        # Fresh rows are searched exactly, so the index's candidates need true distances, in the same metric.
        nearest["refine_factor"] = nearest.get("refine_factor") or 1
        nearest["metric"] = nearest.get("metric") or index_metric
    order = options.get("order_by") or []
    paths = [DISTANCE, *(each.column_name for each in order)]
    changes = {"nearest": nearest, "order_by": None}
    base_options, (distance, *sort_names) = _with_columns(base_options | changes, paths)
    found = base.scanner(**base_options).to_table()
    if not options.get("fast_search"):  # fast_search asks for indexed rows only
        fresh = layer.dataset.scanner(**_with_columns(options | changes, paths)[0]).to_table()
        found = pa.concat_tables([found, fresh.select(found.column_names).cast(found.schema)])
    found = found.sort_by(distance)
    if QUERY_INDEX in found.column_names and QUERY_INDEX not in base.schema.names:
        queries = found[QUERY_INDEX].unique().sort()
        each = [found.filter(pc.equal(found[QUERY_INDEX], query))[: nearest["k"]] for query in queries]
        found = pa.concat_tables(each or [found])
    else:
        found = found[: nearest["k"]]
    yield from (found.take(_sort_positions(found, sort_names, order)) if order else found).to_batches()


def _index_metric(base: lance.LanceDataset, column: str) -> str | None:
    for index in base.describe_indices():
        if index.field_names == [column] and (metric := index.details.get("metric_type")):
            return str(metric).lower()
    return None
