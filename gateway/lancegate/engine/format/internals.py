"""All that we use of pylance beyond its public API."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import lance
import pyarrow as pa
from lance._dataset import scanner
from lance._dataset.scanner import serialize_row_addrs
from lance.lance import OptimizeIndices
from lance.lance import indices as training
from lance.schema import LanceSchema

from lancegate.core import protobuf
from lancegate.core.arrow.columns import PRIMARY_KEY

__all__ = ["OptimizeIndices", "serialize_row_addrs", "training"]

# Lance lists its own bookkeeping among a table's indexes.
INTERNAL_PREFIX = "__lance_"
MEM_WAL_INDEX, PENDING_REMAPS_INDEX = "__lance_mem_wal", "__lance_frag_reuse"


def own_indexes(dataset: lance.LanceDataset) -> list[Any]:
    return [each for each in dataset.describe_indices() if not each.name.startswith(INTERNAL_PREFIX)]


def _shallow_options(builder: object) -> dict[str, Any]:
    return {name: value for name, value in vars(builder).items() if name != "ds"}


# pylance keeps a deep copy of each scanner's options, in case ``to_pandas`` must scan again. A shallow one is quicker.
scanner._snapshot_scanner_builder = _shallow_options  # noqa: SLF001


def native(dataset: lance.LanceDataset) -> Any:
    """The Rust object, which the functions of ``training`` take."""
    return dataset._ds  # noqa: SLF001


def build_json_index(dataset: lance.LanceDataset, column: str, name: str, path: str, inner_type: str) -> lance.Index:
    """Builds a JSON index without committing it, by naming its fragments. The public call always commits."""
    module: Any = training  # its stubs leave this constructor out
    config = module.IndexConfig("json", json.dumps({"path": path, "target_index_type": inner_type}))
    options = {"fragment_ids": [each.fragment_id for each in dataset.get_fragments()], "config": config}
    segment: lance.Index = native(dataset).create_index([column], "scalar", name, False, True, None, options)
    return segment


def serialized_manifest(dataset: lance.LanceDataset) -> bytes:
    return bytes(native(dataset).serialized_manifest())


def take_rows(dataset: lance.LanceDataset, row_ids: list[int], columns: Sequence[str]) -> pa.Table:
    """Takes rows by row id, whereas the public ``take`` goes by offset."""
    return dataset._take_rows(row_ids, columns=list(columns))  # noqa: SLF001


_Entry = protobuf.message_type("FieldMetadata", key=(1, bytes), value=(2, bytes))
_Field = protobuf.message_type(
    "SchemaField", name=(2, str), parent_id=(4, int), metadata=(10, [_Entry]), is_key=(12, bool), key_position=(13, int)
)


def _taken_apart(dataset: lance.LanceDataset) -> tuple[list[Any], Callable[[Iterable[Any]], LanceSchema]]:
    """The field messages in the pickle of Lance's schema, parents first, and the way to make a schema of such."""
    pickled: Any = dataset.lance_schema.__reduce__()
    rebuild, (metadata, *stored) = pickled
    fields = [protobuf.parse(_Field, each) for each in stored]
    return fields, lambda edited: rebuild(metadata, *(each.SerializeToString() for each in edited))


def without_primary_key(dataset: lance.LanceDataset) -> LanceSchema:
    """The schema with the same fields and ids, and no primary key."""
    fields, rebuild = _taken_apart(dataset)
    for field in fields:
        for entry in [each for each in field.metadata if each.key.startswith(PRIMARY_KEY)]:
            field.metadata.remove(entry)
        field.is_key, field.key_position = False, 0
    return rebuild(fields)


def with_column_in_place(
    dataset: lance.LanceDataset, new: str, old: str, metadata: Mapping[bytes, bytes]
) -> LanceSchema:
    """The schema without the column ``old``, whose name and place ``new`` takes. Every field keeps its id."""
    fields, rebuild = _taken_apart(dataset)
    columns: dict[str, list[Any]] = {}
    for field in fields:
        if field.parent_id >= 2**31:  # -1
            column = columns[field.name] = []
        column.append(field)
    columns[old] = columns.pop(new)
    moved = columns[old][0]
    moved.name = old
    del moved.metadata[:]
    moved.metadata.extend(_Entry(key=key, value=value) for key, value in metadata.items())
    return rebuild(field for each in columns.values() for field in each)
