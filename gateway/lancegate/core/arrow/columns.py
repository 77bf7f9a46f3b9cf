"""What kind of values a column holds."""

from collections.abc import Callable, Sequence

import pyarrow as pa

BLOB_EXTENSION = "lance.blob.v2"
PRIMARY_KEY = b"lance-schema:unenforced-primary-key"


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values themselves, without dictionary encoding or an extension's wrapper."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def child_fields(kind: pa.DataType) -> list[pa.Field]:
    return [kind.field(number) for number in range(kind.num_fields)]


def changed_inside(field: pa.Field, change: Callable[[pa.Field], pa.Field]) -> pa.Field:
    """The field, with ``change`` applied to its direct children if it is a struct or a list."""
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(change, kind)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return field.with_type((pa.list_ if pa.types.is_list(kind) else pa.large_list)(change(kind.value_field)))
    return field


def with_wide_keys(field: pa.Field) -> pa.Field:
    """Widen dictionary keys to 32 bits. pandas sizes them for one frame's categories, and several frames need more."""
    kind = field.type
    if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:
        return field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
    return changed_inside(field, with_wide_keys)


def widened(schema: pa.Schema) -> pa.Schema:
    """The schema with wide dictionary keys, which is how new tables are stored and how all tables are read."""
    return pa.schema(map(with_wide_keys, schema), schema.metadata)


def with_optional_fields(field: pa.Field) -> pa.Field:
    """Make struct fields nullable. Under a null struct Lance returns null for required fields, which Arrow refuses."""
    is_struct = pa.types.is_struct(field.type)
    return changed_inside(field, lambda inner: with_optional_fields(inner.with_nullable(True) if is_struct else inner))


def extension_name(field: pa.Field) -> str:
    """The field's extension name, from its type or, if Arrow does not know the extension, its metadata. Else empty."""
    stored = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return str(getattr(field.type, "extension_name", stored))


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_binary(kind: pa.DataType) -> bool:
    checks = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_binary_view)
    return any(check(kind) for check in checks)


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def is_any_list(kind: pa.DataType) -> bool:
    return bool(is_list(kind) or pa.types.is_fixed_size_list(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_vector(kind: pa.DataType) -> bool:
    if not pa.types.is_fixed_size_list(kind):
        return False
    return bool(pa.types.is_floating(kind.value_type) or pa.types.is_uint8(kind.value_type))


def is_blob(field: pa.Field) -> bool:
    """Whether a scan gives descriptors for this column instead of bytes: Blob V2, or a legacy blob column."""
    return extension_name(field) == BLOB_EXTENSION or (field.metadata or {}).get(b"lance-encoding:blob") == b"true"


def blob_column(name: str, values: Sequence[bytes | None]) -> tuple[pa.Field, pa.Array]:
    """A Blob V2 column that holds these bytes."""
    kind = pa.struct([("data", pa.large_binary()), ("uri", pa.string())])
    cells = pa.array([None if value is None else {"data": value} for value in values], kind)
    return pa.field(name, kind, metadata={"ARROW:extension:name": BLOB_EXTENSION}), cells


def contains_blob(field: pa.Field) -> bool:
    return is_blob(field) or any(map(contains_blob, child_fields(field.type)))


def holds_bytes(field: pa.Field) -> bool:
    """Whether the blob gateway can serve this column."""
    return is_blob(field) or is_binary(field.type)


def primary_key(schema: pa.Schema) -> list[str]:
    """The columns of the table's primary key, in order. Lance marks them with a flag, a position or both."""
    positions = {}
    for field in schema:
        metadata = field.metadata or {}
        position = metadata.get(PRIMARY_KEY + b":position", b"")
        if position.isdigit() or metadata.get(PRIMARY_KEY, b"").lower() in (b"true", b"1", b"yes"):
            positions[field.name] = int(position) if position.isdigit() else 2**32
    return sorted(positions, key=positions.__getitem__)


def type_name(field: pa.Field) -> str:
    """A short name for people to read."""
    kind = field.type
    if is_blob(field):
        return "blob"
    if is_vector(kind):
        return f"vector<{type_name(kind.value_field)}, {kind.list_size}>"
    if pa.types.is_struct(kind):
        return "struct"
    if is_list(kind):
        return f"list<{type_name(kind.value_field)}>"
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    return str(getattr(kind, "extension_name", kind)).removeprefix("arrow.")


def blank_value(kind: pa.DataType) -> object:
    """Some value of this type that is not null."""
    if (plain := plain_type(kind)) is not kind:
        return blank_value(plain)
    if pa.types.is_struct(kind):
        return {child.name: blank_value(child.type) for child in kind}
    if pa.types.is_nested(kind):
        return [blank_value(kind.value_type)] * kind.list_size if pa.types.is_fixed_size_list(kind) else []
    if pa.types.is_boolean(kind):
        return False
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return 0
    return bytes(kind.byte_width) if pa.types.is_fixed_size_binary(kind) else ""
