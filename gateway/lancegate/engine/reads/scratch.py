"""Has Lance evaluate SQL on rows that are in no table, so that it means exactly what it would in a table."""

import uuid
from collections.abc import Mapping

import lance
import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import contains_blob, is_blob
from lancegate.core.arrow.dictionaries import has_dictionary, trimmed_values
from lancegate.core.arrow.storing import can_lose, ready_to_store
from lancegate.engine.failures import EvaluationFailed, translated

_NUMBER = "lancegate row number"


def _in_memory(rows: pa.Table) -> lance.LanceDataset:
    """The rows as an in-memory dataset, with a column of row numbers."""
    columns, fields = [pa.arange(0, len(rows))], [pa.field(_NUMBER, pa.int64())]
    for field, values in zip(rows.schema, rows.columns, strict=True):
        if contains_blob(field) or has_dictionary(field.type):
            # An expression would run on all of a dictionary's values, and might quote that of a hidden row.
            values = trimmed_values(without_bytes(values.combine_chunks(), field))
        columns.append(values)
        fields.append(pa.field(field.name, values.type, metadata=_extension_of(field)))
    return lance.write_dataset(pa.table(columns, schema=pa.schema(fields)), f"memory://{uuid.uuid4().hex}")


def without_bytes(values: pa.Array, field: pa.Field) -> pa.Array:
    """Replaces each blob, or list of blobs, with a struct of its size alone. Nulls stay null."""
    if not contains_blob(field):
        return values
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    if not pa.types.is_struct(values.type):
        lengths = pc.binary_length(values) if is_blob(field) else pc.list_value_length(values)
        parts = {"size": lengths.cast(pa.uint64())}
    elif not is_blob(field):
        parts = {child.name: without_bytes(values.field(child.name), child) for child in values.type}
    else:
        given = dict(zip(values.type.names, values.flatten(), strict=True))
        sizes = [pc.binary_length(given["data"])] if "data" in given else []
        sizes += [given["size"]] if "size" in given else []
        parts = {"size": pc.coalesce(*(each.cast(pa.uint64()) for each in sizes))}
    return pa.StructArray.from_arrays(list(parts.values()), list(parts), mask=values.is_null())


def _extension_of(field: pa.Field) -> dict[bytes, bytes]:
    metadata = {} if contains_blob(field) else field.metadata or {}
    return {key: value for key, value in metadata.items() if key.startswith(b"ARROW:")}


def passing(rows: pa.Table, filter: str) -> pa.Array:
    """For each row, whether it passes."""
    with translated(EvaluationFailed):
        numbers = _in_memory(rows).to_table(columns=[_NUMBER], filter=filter)[_NUMBER]
    return pc.is_in(pa.arange(0, len(rows)), numbers.combine_chunks())


def assigned(rows: pa.Table, assignments: Mapping[str, str]) -> pa.Table:
    """The assigned columns after an update of these rows, with Lance's own casts where those lose nothing."""
    watched = {name: text for name, text in assignments.items() if can_lose(rows.schema.field(name).type)}
    with translated(EvaluationFailed):
        dataset = _in_memory(rows)
        computed = dataset.to_table(columns=watched, with_row_id=True) if watched else pa.table({})
    done = {name: ready_to_store(computed[name].combine_chunks(), rows.schema.field(name)) for name in watched}
    done = {name: values for name, values in done.items() if values.type == rows.schema.field(name).type}
    if rest := {name: text for name, text in assignments.items() if name not in done}:
        with translated(EvaluationFailed):
            dataset.update(rest)
            updated = dataset.to_table(columns=[_NUMBER, *rest])
        updated = updated.take(pc.sort_indices(updated[_NUMBER]))
        done |= {name: updated[name] for name in rest}
    return pa.table(done)
