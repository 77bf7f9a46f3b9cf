"""Arrow values as JSON that loses nothing."""

import base64
import math
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_NOT_FINITE = {math.inf: "Infinity", -math.inf: "-Infinity"}


def json_rows(table: pa.Table) -> list[dict[str, Any]]:
    columns = [json_values(column) for column in table.columns]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def json_values(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Integers keep every digit. Decimals, times, NaN and the infinities become text, and bytes become base64."""
    if isinstance(values, pa.ChunkedArray):
        return [value for chunk in values.chunks for value in json_values(chunk)]
    kind = values.type
    if isinstance(kind, pa.UuidType):
        return [value and str(value) for value in values.to_pylist()]
    if isinstance(kind, pa.BaseExtensionType):
        return json_values(values.storage)
    if pa.types.is_dictionary(kind):
        return json_values(values.dictionary_decode())
    if pa.types.is_nested(kind):
        return _nested(values)
    if pa.types.is_floating(kind):
        # Through text, so that the float32 nearest to 0.1 reads 0.1 and not 0.10000000149011612.
        numbers = (
            values.cast(pa.string()).cast(pa.float64()) if pa.types.is_float32(kind) else values.cast(pa.float64())
        )
        return [n if n is None or math.isfinite(n) else _NOT_FINITE.get(n, "NaN") for n in numbers.to_pylist()]
    if pa.types.is_duration(kind):
        return [None if n is None else f"{n} {kind.unit}" for n in values.cast(pa.int64()).to_pylist()]
    if pa.types.is_timestamp(kind):
        return list(pc.strftime(values, "%Y-%m-%dT%H:%M:%S" + ("%Ez" if kind.tz else "")).to_pylist())
    if pa.types.is_decimal(kind):
        return [None if number is None else f"{number:f}" for number in values.to_pylist()]
    if pa.types.is_interval(kind):
        return [None if span is None else list(span) for span in values.to_pylist()]
    if pa.types.is_temporal(kind):
        return list(values.cast(pa.string()).to_pylist())
    return [base64.b64encode(v).decode() if isinstance(v, bytes) else v for v in values.to_pylist()]


def _nested(values: pa.Array) -> list[Any]:
    if pa.types.is_struct(values.type):
        children = {field.name: json_values(values.field(number)) for number, field in enumerate(values.type)}
        return [
            {name: child[row] for name, child in children.items()} if is_valid else None
            for row, is_valid in enumerate(values.is_valid().to_pylist())
        ]
    return [json_values(cell.values) if cell.is_valid else None for cell in values]
