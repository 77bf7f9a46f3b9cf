"""Casts incoming rows to a table's column types. Nothing is rounded, dropped or read as another kind of value."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import (
    BLOB_EXTENSION,
    changed_inside,
    child_fields,
    contains_blob,
    is_any_list,
    is_binary,
    is_blob,
    is_list,
    is_number,
    is_text,
    plain_type,
    type_name,
    with_optional_fields,
)
from lancegate.core.errors import InvalidInput, SchemaMismatch

BLOB_CELL = pa.struct(
    [("data", pa.large_binary()), ("uri", pa.string()), ("position", pa.uint64()), ("size", pa.uint64())]
)
_EXTENSION_NAME = b"ARROW:extension:name"
# The types that Lance cannot store, each with the nearest that it can.
_UNSTORABLE = {
    pa.types.is_decimal32: "decimal128",
    pa.types.is_decimal64: "decimal128",
    pa.types.is_interval: "a duration",
    pa.types.is_list_view: "a list",
    pa.types.is_large_list_view: "a list",
    pa.types.is_run_end_encoded: "the type of its values",
    pa.types.is_union: "a struct",
}

# Given a blob's URI, position and size, returns those to store, or refuses.
Reference = tuple[str, int | None, int | None]
VetReference = Callable[[str, int | None, int | None], Reference]


def check_new_columns(schema: pa.Schema) -> None:
    if not schema.names:
        raise InvalidInput("Give at least one column.")
    check_distinct(schema)
    for field in schema:
        check_new_column_name(field.name)
        _check_storable(field.type, field.name)


def _check_storable(kind: pa.DataType, column: str) -> None:
    kind = plain_type(kind)
    if nearest := next((name for is_such, name in _UNSTORABLE.items() if is_such(kind)), None):
        raise InvalidInput(f"The column {column!r} has {str(kind)[:200]}, which Lance cannot store. Use {nearest}.")
    for child in child_fields(kind):
        _check_storable(child.type, column)


def check_new_column_name(name: str) -> None:
    if not name or any(sign in name for sign in ".`\0"):
        raise InvalidInput(f"{name!r} cannot name a column: it must not be empty, or hold a dot, a backtick or a NUL.")


def check_distinct(schema: pa.Schema) -> None:
    for name in schema.names:
        if len(schema.get_all_field_indices(name)) > 1:
            raise SchemaMismatch(f"The column {name!r} is given twice.")


def check_complete(given: pa.Schema, table: pa.Schema) -> None:
    names = set(given.names)
    for field in table:
        if not field.nullable and field.name not in names:
            raise SchemaMismatch(f"The column {field.name!r} cannot be null, so new rows must have it.")


def target_schema(given: pa.Schema, table: pa.Schema) -> pa.Schema:
    """The given columns as the table has them, in its order."""
    check_distinct(given)
    given_names, table_names = set(given.names), set(table.names)  # Arrow rebuilds ``names`` on each access
    if not given_names:
        raise SchemaMismatch("The rows have no columns.")
    for field in given:
        if field.name not in table_names:
            raise SchemaMismatch(f"The table has no column {field.name!r}.")
        _check_castable(field, table.field(field.name), field.name)
    return pa.schema([writable_field(field) for field in table if field.name in given_names], table.metadata)


def writable_field(field: pa.Field) -> pa.Field:
    """The field with each Blob V2 in it as ``BLOB_CELL``: the one shape that can only mean bytes or a URI."""
    kind = field.type
    if not _bears_blob_mark(field):
        return field
    if not contains_blob(field):
        raise InvalidInput(f"The column {field.name!r} marks blobs in a way, or inside a type, that is not supported.")
    if is_blob(field) and is_binary(kind):
        return field
    if is_blob(field):
        metadata = {**(field.metadata or {}), _EXTENSION_NAME: BLOB_EXTENSION.encode()}
        return pa.field(field.name, BLOB_CELL, field.nullable, metadata)
    if pa.types.is_struct(kind) or is_list(kind):
        return changed_inside(field, writable_field)
    raise InvalidInput(f"The column {field.name!r} holds blobs inside a type other than a struct or a list.")


def _bears_blob_mark(field: pa.Field) -> bool:
    """Whether the field is or contains anything marked as a blob.

    Lance also finds blobs inside extensions and dictionaries, where their URIs would go unchecked.
    """
    kind = field.type
    while (inner := plain_type(kind)) is not kind:
        if is_blob(pa.field("", kind)):
            return True
        kind = inner
    children = child_fields(kind)
    is_marked = is_blob(field) or (field.metadata or {}).get(b"lance-encoding:blob", b"false") != b"false"
    return is_marked or any(map(_bears_blob_mark, children))


_FAMILIES = (is_number, is_text, is_binary, pa.types.is_temporal, pa.types.is_map)


def _check_castable(given: pa.Field, wanted: pa.Field, path: str) -> None:
    have, want = plain_type(given.type), plain_type(wanted.type)
    if pa.types.is_null(have):
        return
    if is_blob(wanted):
        if not (is_binary(have) or (pa.types.is_struct(have) and set(have.names) <= set(BLOB_CELL.names))):
            raise SchemaMismatch(f"The blob column {path!r} takes bytes, or a struct of {', '.join(BLOB_CELL.names)}.")
    elif pa.types.is_struct(have) and pa.types.is_struct(want):
        for child in have:
            if child.name not in want.names:
                raise SchemaMismatch(f"The table has no field {f'{path}.{child.name}'!r}.")
            _check_castable(child, want.field(child.name), f"{path}.{child.name}")
    elif is_any_list(have) and is_any_list(want):
        _check_castable(have.value_field, want.value_field, path)
    elif have != want and not any(family(have) and family(want) for family in _FAMILIES):
        raise SchemaMismatch(f"The column {path!r} holds {type_name(wanted)}, not {type_name(given)}.")


def conformed(batch: pa.RecordBatch, schema: pa.Schema, vet: VetReference) -> pa.RecordBatch:
    """Cast the batch to ``schema``, which must come from ``target_schema``."""
    columns = []
    for field in schema:
        try:
            given = batch[field.name]
            given.validate(full=True)  # Lance trusts offsets, and would read past a buffer
            values = _values(given, field, vet)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, pa.ArrowIndexError) as error:
            raise SchemaMismatch(f"The values of {field.name!r} do not fit {type_name(field)}: {error}") from error
        if values.null_count and not field.nullable:
            raise SchemaMismatch(f"The column {field.name!r} cannot be null.")
        columns.append(values)
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _values(values: pa.Array, field: pa.Field, vet: VetReference) -> pa.Array:
    kind = field.type
    if values.type == kind and not contains_blob(field):
        return values
    if pa.types.is_null(values.type):
        return pa.nulls(len(values), kind)
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    if is_blob(field):
        return _blobs(values, field, vet)
    # Arrow's cast refuses a required field that is null only because its struct is.
    if not contains_blob(field) and with_optional_fields(field).type == kind:
        return values.cast(kind)
    if pa.types.is_struct(kind):
        given = dict(zip(values.type.names, values.flatten(), strict=True))
        children = [_values(given.get(child.name, pa.nulls(len(values))), child, vet) for child in kind]
        for child, own in zip(kind, children, strict=True):
            if not child.nullable and own.null_count > values.null_count:
                raise SchemaMismatch(f"The field {child.name!r} of {field.name!r} cannot be null.")
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=values.is_null())
    lengths = pc.list_value_length(values).fill_null(0).cast(pa.int64())
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), pc.cumulative_sum(lengths)])
    items = _values(values.flatten(), kind.value_field, vet)
    lists = pa.ListArray if pa.types.is_list(kind) else pa.LargeListArray
    return lists.from_arrays(offsets, items, type=kind, mask=values.is_null())


def _blobs(values: pa.Array, field: pa.Field, vet: VetReference) -> pa.Array:
    """Rebuild blob cells from bytes and vetted URIs only, as Lance would follow any other descriptor to any file."""
    is_struct = pa.types.is_struct(values.type)
    given = dict(zip(values.type.names, values.flatten(), strict=True)) if is_struct else {"data": values}
    data, uris, positions, sizes = (given.get(part.name, pa.nulls(len(values))).cast(part.type) for part in BLOB_CELL)
    if pc.any(pc.and_(data.is_valid(), uris.is_valid())).as_py():
        raise InvalidInput(f"A blob in {field.name!r} has both data and a uri. Give one.")
    if pc.any(pc.and_(uris.is_null(), pc.or_(positions.is_valid(), sizes.is_valid()))).as_py():
        raise InvalidInput(f"A blob in {field.name!r} has a position or a size, but no uri.")
    if uris.null_count < len(uris):
        if is_binary(field.type):
            raise InvalidInput(f"The legacy blob column {field.name!r} takes bytes, not a uri.")
        cells = zip(uris.to_pylist(), positions.to_pylist(), sizes.to_pylist(), strict=True)
        vetted = [(None, None, None) if cell[0] is None else vet(*cell) for cell in cells]
        uris, positions, sizes = map(pa.array, zip(*vetted, strict=True), (pa.string(), pa.uint64(), pa.uint64()))
    if is_binary(field.type):
        return data.cast(field.type)
    nulls = pc.and_(data.is_null(), uris.is_null())
    return pa.StructArray.from_arrays([data, uris, positions, sizes], fields=list(BLOB_CELL), mask=nulls)
