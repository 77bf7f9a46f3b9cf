"""What the workers of a split index build pass to each other, as JSON: their common model, and their segments."""

import dataclasses
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from lance import Index as Segment
from lance import IndexFile

from lancegate.core.arrow.packing import pack, unpack
from lancegate.engine.failures import translated
from lancegate.engine.format.internals import native, training
from lancegate.engine.snapshots import Snapshot

# Lance's own defaults, which it does not apply when a model is trained apart from a build.
_PARTITION_ROWS = {"ivf_flat": 4096, "ivf_rq": 4096, "ivf_pq": 8192}
_GRAPH_PARTITION_ROWS = 2**20
_MOST_PARTITIONS = 4096
_SAMPLE_RATE, _MAX_ITERATIONS, _PQ_BITS = 256, 50, 8

_ARRAYS = ("ivf_centroids", "pq_codebook")


def partitions(kind: str, parameters: Mapping[str, Any], rows: int) -> int:
    size = parameters.get("target_partition_size") or _PARTITION_ROWS.get(kind, _GRAPH_PARTITION_ROWS)
    count: int = parameters.get("num_partitions") or min(rows // size, _MOST_PARTITIONS)
    if kind.endswith("_pq"):  # each partition must have enough rows for a codebook
        count = min(count, rows >> parameters.get("num_bits", _PQ_BITS))
    return max(count, 1)


def train(snapshot: Snapshot, column: str, dimension: int, kind: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters of a vector index, with one model for all its segments, from a sample of the whole table."""
    dataset, trained = snapshot.own_dataset(), dict(parameters)
    rows = dataset.count_rows()
    count = trained["num_partitions"] = partitions(kind, parameters, rows)
    if "num_partitions" in parameters:  # an unsplit build records this too, and refreshes follow it
        trained.setdefault("target_partition_size", math.ceil(rows / count))
    source = native(dataset), column, dimension
    effort = trained["metric"], trained.get("sample_rate", _SAMPLE_RATE), trained.get("max_iters", _MAX_ITERATIONS)
    with translated():
        centroids = training.train_ivf_model(*source, count, *effort)
        trained["ivf_centroids"] = pack(centroids)
        if kind.endswith("_pq"):
            bits = trained.get("num_bits", _PQ_BITS)
            codebook = training.train_pq_model(*source, trained["num_sub_vectors"], *effort, centroids, None, bits)
            trained["pq_codebook"] = pack(codebook)
        elif kind.endswith("_rq"):
            bits_given = {"num_bits": trained["num_bits"]} if "num_bits" in trained else {}
            trained["rabitq_model"] = training.build_rq_model(dimension, **bits_given)
    return trained


def for_lance(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: unpack(value) if name in _ARRAYS else value for name, value in parameters.items()}


def to_json(segment: Segment) -> dict[str, Any]:
    details = segment.index_details
    plain: dict[str, Any] = {
        "fragment_ids": sorted(segment.fragment_ids),
        "created_at": segment.created_at and segment.created_at.isoformat(),
        "files": segment.files and [dataclasses.asdict(file) for file in segment.files],
        "index_details": details and [details[0], details[1].hex()],
    }
    return vars(segment) | plain


def from_json(value: dict[str, Any]) -> Segment:
    details = value["index_details"]
    restored: dict[str, Any] = {
        "fragment_ids": set(value["fragment_ids"]),
        "created_at": value["created_at"] and datetime.fromisoformat(value["created_at"]),
        "files": value["files"] and [IndexFile(**file) for file in value["files"]],
        "index_details": details and (details[0], bytes.fromhex(details[1])),
    }
    return Segment(**value | restored)
