"""JSON values as Arrow: the inverse of ``cells``. What does not fit exactly is refused."""

import base64
import itertools
import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from lancegate.core.arrow.columns import is_binary, is_blob, is_text, plain_type, type_name
from lancegate.core.arrow.conforming import writable_field
from lancegate.core.errors import InvalidInput, SchemaMismatch
from lancegate.core.wording import reworded


def rows_from_json(rows: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.Table:
    """A table of the columns that any row gives. A blob is base64, or an object of uri, position and size."""
    given = dict.fromkeys(name for row in rows for name in row)
    if unknown := [name for name in given if name not in schema.names]:
        raise SchemaMismatch(f"The table has no column {unknown[0]!r}.")
    fields = [writable_field(field).with_nullable(True) for field in schema if field.name in given or not given]
    columns = []
    for field in fields:
        try:
            columns.append(_array([row.get(field.name) for row in rows], field))
        except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
            message = f"A value of {field.name!r} is not a valid {type_name(field)}: {reworded(str(error))[:200]}"
            raise InvalidInput(message, field=field.name) from error
    return pa.table(columns, schema=pa.schema(fields))


def _array(values: list[Any], field: pa.Field) -> pa.Array:
    kind = field.type
    if is_blob(field) and pa.types.is_struct(kind):
        values = [{"data": value} if isinstance(value, str) else value for value in values]
    if isinstance(kind, pa.UuidType):
        return pa.array([value if value is None else uuid.UUID(_expect(value, str)).bytes for value in values], kind)
    if isinstance(kind, pa.JsonType):
        values = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    if plain_type(kind) != kind:
        return _array(values, pa.field(field.name, plain_type(kind))).cast(kind)
    if pa.types.is_nested(kind):
        return _nested(values, kind)
    if is_text(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return pa.array(values, kind)
    if is_binary(kind):
        return pa.array([v if v is None else base64.b64decode(_expect(v, str), validate=True) for v in values], kind)
    # Through text, so that long integers, decimals and NaN may be given as numbers or as strings.
    texts = [None if value is None else str(_expect(value, str | int | float)) for value in values]
    if pa.types.is_duration(kind):
        counts = [text and text.removesuffix(f" {kind.unit}") for text in texts]
        return pa.array(counts, pa.string()).cast(pa.int64()).cast(kind)
    if pa.types.is_time(kind):
        moments = pa.array([text and f"1970-01-01T{text}" for text in texts], pa.string())
        return moments.cast(pa.timestamp(kind.unit)).cast(kind)
    return pa.array(texts, pa.string()).cast(kind)


def _nested(values: list[Any], kind: pa.DataType) -> pa.Array:
    nulls = pa.array([value is None for value in values], pa.bool_())
    if pa.types.is_struct(kind):
        objects: list[dict[str, Any]] = [{} if value is None else _expect(value, dict) for value in values]
        if unknown := {name for each in objects for name in each} - set(kind.names):
            raise ValueError(f"there is no field {min(unknown)!r}")
        children = [_array([each.get(child.name) for each in objects], child) for child in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=nulls)
    size = kind.list_size if pa.types.is_fixed_size_list(kind) else 0
    lists = [[None] * size if value is None else _expect(value, list) for value in values]
    items = _array([item for each in lists for item in each], kind.field(0))
    if size:
        if any(len(each) != size for each in lists):
            raise ValueError(f"it must have {size} items")
        return pa.FixedSizeListArray.from_arrays(items, type=kind, mask=nulls)
    offsets = pa.array(itertools.accumulate(map(len, lists), initial=0), pa.int32())
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, *items.flatten(), type=kind, mask=nulls)
    return pa.ListArray.from_arrays(offsets, items, type=pa.list_(kind.field(0)), mask=nulls).cast(kind)


def _expect(value: Any, kinds: Any) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"{json.dumps(value)[:50]} is the wrong kind of JSON value")
    return value
