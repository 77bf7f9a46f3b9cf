"""Reads, sets and removes a table's write spec. Lance itself checks too little before it sets one."""

from dataclasses import replace
from typing import Any

import lance
import pyarrow as pa

from lancegate.core.arrow.columns import child_fields, contains_blob, primary_key, type_name
from lancegate.core.errors import InvalidInput
from lancegate.core.write_specs import Sharding, WriteSpec
from lancegate.engine.failures import translated
from lancegate.engine.format import file_versions
from lancegate.engine.format.internals import MEM_WAL_INDEX
from lancegate.engine.format.memwal import TOMBSTONE, MemWal
from lancegate.engine.snapshots import once_per_snapshot
from lancegate.engine.writes.primary_keys import Key
from lancegate.engine.writes.transactions import writing

NO_SPEC = "The table has no write spec."
_KEY_TYPES = (
    pa.types.is_integer,
    pa.types.is_boolean,
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_binary,
    pa.types.is_large_binary,
)
_MAINTAINABLE = ("BTree", "Inverted", "IVF")


@once_per_snapshot
def read(memwal: MemWal) -> WriteSpec | None:
    """The write spec. None if another program set the MemWAL up for manual sharding, or in a way unknown to us."""
    details = memwal.details
    fields = [field for spec in details["sharding_specs"] for field in spec["fields"]]
    if len(fields) != 1 or fields[0]["transform"] not in list(Sharding):
        return None
    names = {field.id(): field.name() for field in memwal.dataset.lance_schema.fields()}
    sources, buckets = fields[0]["source_ids"], fields[0]["parameters"].get("num_buckets")
    return WriteSpec(
        mode=Sharding(fields[0]["transform"]),
        column=names.get(sources[0]) if sources else None,
        num_buckets=buckets and int(buckets),
        maintained_indexes=None if details["maintain_all_indexes"] else tuple(details["maintained_indexes"]),
        writer_config_defaults=details["writer_config_defaults"],
    )


def maintained_indexes(memwal: MemWal) -> list[str]:
    """The indexes that fresh rows carry now."""
    present, named = maintainable_indexes(memwal.dataset), memwal.details["maintained_indexes"]
    return present if memwal.details["maintain_all_indexes"] else [name for name in named if name in present]


def maintainable_indexes(dataset: lance.LanceDataset) -> list[str]:
    with translated():
        return sorted(index.name for index in dataset.describe_indices() if index.index_type.startswith(_MAINTAINABLE))


def obstacle(schema: pa.Schema, spec: WriteSpec | None = None) -> str | None:
    """Why rows of this schema cannot safely go through a MemWAL, or through one with this spec."""
    key = primary_key(schema)
    if not key:
        return "The table has no primary key, by which fresh rows would replace older ones. Set one first."
    for field in schema:
        if field.name in key and not any(check(field.type) for check in _KEY_TYPES):
            return f"The key column {field.name!r} holds {type_name(field)}. Use integers, text, bytes or booleans."
        if field.name in key and field.nullable:
            return f"The key column {field.name!r} allows nulls."
        if contains_blob(field):
            return f"The column {field.name!r} holds blobs, which cannot be written through a MemWAL."
        if _holds_json(field.type):
            return f"The column {field.name!r} holds JSON, which Lance's MemWAL does not take."
        if field.name == TOMBSTONE:
            return f"The column name {TOMBSTONE!r} is one that the MemWAL needs for itself."
    if spec is not None and spec.mode is not Sharding.UNSHARDED and spec.column not in key:
        return (
            f"The shard column {spec.column!r} is not part of the primary key ({', '.join(key)}), "
            "so one key could land in several buckets."
        )
    return None


@once_per_snapshot
def present_obstacle(memwal: MemWal) -> str | None:
    """The ``obstacle`` for an existing MemWAL: another program may have set a bad spec, or changed the columns."""
    spec = read(memwal)
    return NO_SPEC if spec is None else obstacle(memwal.schema, spec)


def _holds_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType) or any(_holds_json(each.type) for each in child_fields(kind))


def enable(dataset: lance.LanceDataset, spec: WriteSpec) -> None:
    """Commit the spec through a dataset that nobody else holds."""
    spec.check()
    if reason := obstacle(dataset.schema, spec):
        raise InvalidInput(reason)
    sharding: dict[Sharding, dict[str, Any]] = {
        Sharding.BUCKET: {"bucket_column": spec.column, "num_buckets": spec.num_buckets},
        Sharding.IDENTITY: {"identity_column": spec.column},
        Sharding.UNSHARDED: {"unsharded": True},
    }
    indexes = None if spec.maintained_indexes is None else list(dict.fromkeys(spec.maintained_indexes))
    if unfit := [name for name in indexes or () if name not in maintainable_indexes(dataset)]:
        message = f"There is no B-tree, text or vector index {unfit[0]!r}, and only those can be maintained."
        raise InvalidInput(message, field="maintained_indexes")
    if file_versions.is_legacy(dataset):
        raise InvalidInput("The table is in Lance's legacy storage format. Copy it to a new table first.")
    if Key(dataset.schema).count_repeats(dataset):
        raise InvalidInput("The table has duplicate primary keys. Leave one row for each key first.")
    with writing():
        options: dict[str, Any] = {**sharding[spec.mode], **spec.writer_numbers()}
        dataset.initialize_mem_wal(maintained_indexes=indexes, **options)


def carry_over(old: MemWal, dataset: lance.LanceDataset) -> None:
    """Set the old MemWAL's spec on the dataset that replaced its table, without the indexes that are gone."""
    if (spec := read(old)) is None:
        return
    indexes = spec.maintained_indexes
    if indexes is not None:
        indexes = tuple(name for name in indexes if name in maintainable_indexes(dataset))
    settings = {name: str(number) for name, number in spec.writer_numbers().items()}
    enable(dataset, replace(spec, maintained_indexes=indexes, writer_config_defaults=settings))


def disable(memwal: MemWal, dataset: lance.LanceDataset) -> None:
    """Lance drops fresh rows with the index, so the table must be drained and its writers held off."""
    with writing():
        dataset.drop_index(MEM_WAL_INDEX)
        memwal.files.delete_folder(memwal.root)
