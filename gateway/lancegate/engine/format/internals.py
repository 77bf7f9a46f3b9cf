"""All that we use of pylance beyond its public API."""

from collections.abc import Sequence
from typing import Any

import lance
import pyarrow as pa
from lance._dataset.scanner import serialize_row_addrs
from lance.lance import OptimizeIndices
from lance.lance import indices as training

__all__ = ["OptimizeIndices", "serialize_row_addrs", "training"]

# Lance lists its own bookkeeping among a table's indexes.
INTERNAL_PREFIX = "__lance_"
MEM_WAL_INDEX, PENDING_REMAPS_INDEX = "__lance_mem_wal", "__lance_frag_reuse"


def native(dataset: lance.LanceDataset) -> Any:
    """The Rust object, which the functions of ``training`` take."""
    return dataset._ds  # noqa: SLF001


def serialized_manifest(dataset: lance.LanceDataset) -> bytes:
    return bytes(native(dataset).serialized_manifest())


def take_rows(dataset: lance.LanceDataset, row_ids: list[int], columns: Sequence[str]) -> pa.Table:
    """By row id, where the public ``take`` goes by offset."""
    return dataset._take_rows(row_ids, columns=list(columns))  # noqa: SLF001
