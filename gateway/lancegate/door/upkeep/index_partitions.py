"""Builds a large table's index as one segment for each partition, and puts the segments together."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import is_vector, plain_type
from lancegate.core.errors import InvalidInput, on_failure
from lancegate.core.index_types import TYPES
from lancegate.door.access import metadata, whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation.work import Output, Plan, Work, as_of, by_fragments, is_large, not_split
from lancegate.door.upkeep import index_specs
from lancegate.door.upkeep.index_specs import IndexSpec
from lancegate.engine.upkeep import index_segments, indexes

# Merging graphs or text indexes would take much of what splitting saves, so these stay apart. A search visits each.
MOST_SEGMENTS = 8
MAX_MODEL_VALUES = 2**24  # the model passes through the database

_UNSPLIT = {
    **dict.fromkeys(("ivf_sq", "ivf_hnsw_sq"), "Lance cannot give its segments one quantizer, or ever merge them."),
    **dict.fromkeys(("fm", "minhash_lsh"), "merging its segments takes Lance about as long as building them."),
}

# The span of the progress bar for each of Lance's stages. Any other stage writes out what was built.
_SPANS = {
    "load_data": (0.02, 0.1),
    "train_ivf": (0.02, 0.25),
    "train_quantizer": (0.25, 0.55),
    "shuffle": (0.55, 0.8),
    "index_rows": (0.02, 0.8),
    **dict.fromkeys(("sort_values", "tokenize_docs", "train_zones", "compute_signatures"), (0.1, 0.8)),
    "build_fmindex_partitions": (0.1, 0.95),
}
_WRITING = (0.8, 0.95)


def fraction_of(stage: str, done: float) -> float:
    start, end = _SPANS.get(stage, _WRITING)
    return start + (end - start) * done


def build(table: OpenTable, spec: IndexSpec, parameters: Mapping[str, Any], work: Work) -> indexes.Build | None:
    """None if the index must be built in one piece. For a large table, the log then says why."""
    if not is_large(metadata.rows_for_planning(table)):
        return None
    try:
        plan = work.partitions.resume() or _split(table, spec, parameters, work)
        return _gathered(table, spec, plan, work) if plan else None
    except InvalidInput as error:  # a build in one piece may succeed, and if not, its error is the one to give
        not_split(work, "Lance could not build it in partitions." + ("" if table.is_filtered else f" {error.message}"))
        return None


def _split(table: OpenTable, spec: IndexSpec, parameters: Mapping[str, Any], work: Work) -> Plan | None:
    pieces = by_fragments(table, MOST_SEGMENTS if _stays_apart(spec) else None)
    reason = (
        "the table's fragments make up only one partition." if len(pieces) < 2 else _obstacle(table, spec, parameters)
    )
    if reason:
        not_split(work, reason)
        return None
    if TYPES[spec.type].is_vector:
        work.progress("training", 0.02)
        dimension = _column_type(table, spec).list_size
        parameters = index_segments.train(whole_table.for_upkeep(table), spec.column, dimension, spec.type, parameters)
    plan = {"version": table.version, "parameters": dict(parameters)}
    work.partitions.split(plan, pieces, table, is_filtered=table.is_filtered)
    return plan


def _stays_apart(spec: IndexSpec) -> bool:
    return "hnsw" in spec.type or spec.type == "inverted"


def _column_type(table: OpenTable, spec: IndexSpec) -> pa.DataType:
    return plain_type(index_specs.column_of(table, spec).type)


def _obstacle(table: OpenTable, spec: IndexSpec, parameters: Mapping[str, Any]) -> str | None:
    if spec.type in _UNSPLIT:
        return f"the type is {spec.type}, and {_UNSPLIT[spec.type]}"
    if not TYPES[spec.type].is_vector:
        return None
    vector = _column_type(table, spec)
    if not (is_vector(vector) and pa.types.is_float32(vector.value_type)):
        return "a model is only shared for a column with one float32 vector in each row."
    partitions = index_segments.partitions(spec.type, parameters, metadata.rows_for_planning(table))
    return (
        "its model is too large to pass between workers." if partitions * vector.list_size > MAX_MODEL_VALUES else None
    )


def _gathered(table: OpenTable, spec: IndexSpec, plan: Plan, work: Work) -> indexes.Build:
    outputs = work.partitions.gather("building segments", 0.25 if TYPES[spec.type].is_vector else 0.02, 0.85)
    segments = [index_segments.from_json(output["value"]) for output in outputs]
    built = indexes.Build(as_of(table, plan["version"]), spec.name, spec.column, segments)
    if not _stays_apart(spec):
        with on_failure(built.discard):
            work.progress("merging segments", 0.85)
            built.merge()
    return built


def build_partition(
    table: OpenTable, spec: IndexSpec, plan: Plan, fragment_ids: list[int], on_progress: Callable[[float], None]
) -> Output:
    table.expect(Action.MAINTAIN)
    index_specs.check(table, spec)  # the column may have been masked meanwhile
    segment = indexes.build_segment(
        whole_table.for_upkeep(table),
        spec.name,
        spec.column,
        spec.type,
        index_segments.for_lance(plan["parameters"]),
        lambda stage, done: on_progress(fraction_of(stage, done)),
        fragment_ids,
    )
    return Output(value=index_segments.to_json(segment), data_files=[], indexes=[segment.uuid])
