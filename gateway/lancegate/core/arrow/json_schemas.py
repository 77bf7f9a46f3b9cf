"""Writes Arrow schemas in the JSON form that the stock clients read."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

Json = dict[str, Any]

_UNITS = ("s", "ms", "us", "ns")
PLAIN = {
    **{
        str(kind): kind
        for kind in map(pa.type_for_alias, ("null", "bool", "halffloat", "float", "double", "string", "binary"))
    },
    **{f"{sign}int{bits}": pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "large_string": pa.large_string(),
    "large_binary": pa.large_binary(),
    "date32:day": pa.date32(),
    "date64:ms": pa.date64(),
    **{f"time32:{unit}": pa.time32(unit) for unit in _UNITS[:2]},
    **{f"time64:{unit}": pa.time64(unit) for unit in _UNITS[2:]},
    **{f"duration:{unit}": pa.duration(unit) for unit in _UNITS},
}
# The JSON form has no view types, so each is described as the plain type that holds the same values.
_NAMES = {kind: name for name, kind in PLAIN.items()} | {pa.string_view(): "string", pa.binary_view(): "binary"}
# Where the spec's clients expect another name than LanceDB's.
SPEC_NAMES = {
    "string": "utf8",
    "large_string": "large_utf8",
    "halffloat": "float16",
    "float": "float32",
    "double": "float64",
    "date32:day": "date32",
    "date64:ms": "date64",
}


def schema_to_json(schema: pa.Schema, *, for_lancedb: bool = True) -> Json:
    names = {} if for_lancedb else SPEC_NAMES
    return {"fields": [_field_to_json(field, names) for field in schema], **_metadata(schema.metadata)}


def _metadata(metadata: Mapping[bytes, bytes] | None) -> Json:
    texts = {key.decode(errors="replace"): value.decode(errors="replace") for key, value in (metadata or {}).items()}
    return {"metadata": texts} if texts else {}


def _field_to_json(field: pa.Field, names: Mapping[str, str]) -> Json:
    kind, metadata = field.type, dict(field.metadata or {})
    if isinstance(kind, pa.BaseExtensionType):
        own = kind.__arrow_ext_serialize__() if isinstance(kind, pa.ExtensionType) else _built_in_parameters(field)
        metadata |= {b"ARROW:extension:name": kind.extension_name.encode(), b"ARROW:extension:metadata": own}
        kind = kind.storage_type
    return {"name": field.name, "nullable": field.nullable, "type": _type_to_json(kind, names), **_metadata(metadata)}


def _built_in_parameters(field: pa.Field) -> bytes:
    """Of Arrow's own extension types, only the tensor has parameters, and pyarrow does not give their JSON."""
    kind = field.type
    if not isinstance(kind, pa.FixedShapeTensorType):
        return b""
    parameters = {"shape": kind.shape, "permutation": kind.permutation, "dim_names": kind.dim_names}
    return json.dumps({name: value for name, value in parameters.items() if value}, separators=(",", ":")).encode()


def _type_to_json(kind: pa.DataType, names: Mapping[str, str]) -> Json:
    fields = [_field_to_json(kind.field(number), names) for number in range(kind.num_fields)]
    if pa.types.is_struct(kind):
        return {"type": "struct", "fields": fields}
    if pa.types.is_fixed_size_list(kind):
        return {"type": "fixed_size_list", "fields": fields, "length": kind.list_size}
    if fields:  # the JSON form has no map type, so a map is described as a list of entries
        is_large = pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind)
        return {"type": "large_list" if is_large else "list", "fields": fields}
    if pa.types.is_fixed_size_binary(kind) and not pa.types.is_decimal(kind):
        return {"type": "fixed_size_binary", "length": kind.byte_width}
    name = _type_name(kind)
    return {"type": names.get(name, name)}


def _type_name(kind: pa.DataType) -> str:
    if pa.types.is_timestamp(kind):
        return f"timestamp:{kind.unit}:{kind.tz or '-'}"
    if pa.types.is_decimal(kind):
        return f"decimal:{max(kind.bit_width, 128)}:{kind.precision}:{kind.scale}"
    if pa.types.is_dictionary(kind):
        return f"dict:{_type_name(kind.value_type)}:{_type_name(kind.index_type)}:{str(kind.ordered).lower()}"
    return _NAMES.get(kind, str(kind))
