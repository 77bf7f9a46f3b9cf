"""Has Lance evaluate SQL on rows that are in no table, so that it means there exactly what it means in one."""

import uuid
from collections.abc import Mapping

import lance
import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.columns import contains_blob
from lancegate.engine.failures import EvaluationFailed, translated

_NUMBER = "lancegate row number"


def _in_memory(rows: pa.Table) -> lance.LanceDataset:
    """The rows, numbered. Of a blob, all that is kept is whether it is null."""
    columns, fields = [pa.arange(0, len(rows))], [pa.field(_NUMBER, pa.int64())]
    for field, values in zip(rows.schema, rows.columns, strict=True):
        if contains_blob(field):
            values = pc.if_else(values.is_valid(), pa.scalar({"size": 0}), None)
        columns.append(values)
        fields.append(pa.field(field.name, values.type, metadata=_extension_of(field)))
    return lance.write_dataset(pa.table(columns, schema=pa.schema(fields)), f"memory://{uuid.uuid4().hex}")


def _extension_of(field: pa.Field) -> dict[bytes, bytes]:
    metadata = {} if contains_blob(field) else field.metadata or {}
    return {key: value for key, value in metadata.items() if key.startswith(b"ARROW:")}


def passing(rows: pa.Table, filter: str) -> pa.Array:
    """For each row, whether it passes."""
    with translated(EvaluationFailed):
        numbers = _in_memory(rows).to_table(columns=[_NUMBER], filter=filter)[_NUMBER]
    return pc.is_in(pa.arange(0, len(rows)), numbers.combine_chunks())


def assigned(rows: pa.Table, assignments: Mapping[str, str]) -> pa.Table:
    """The assigned columns after an update of these rows, with Lance's own casts."""
    with translated(EvaluationFailed):
        dataset = _in_memory(rows)
        dataset.update(dict(assignments))
        updated = dataset.to_table(columns=[_NUMBER, *assignments])
    return updated.take(pc.sort_indices(updated[_NUMBER])).drop_columns(_NUMBER)
