"""Dictionary-encoded values. Lance gives a few rows the dictionary of all the rows that were stored with them."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import changed_inside, child_fields, is_text, plain_type

_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def has_dictionaries(fields: Iterable[pa.Field]) -> bool:
    return any(has_dictionary(field.type) for field in fields)


def has_dictionary(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return has_dictionary(plain_type(kind))
    return bool(pa.types.is_dictionary(kind)) or has_dictionaries(child_fields(kind))


def dictionaries_in(values: pa.Array) -> Iterator[pa.Array]:
    """The values that each dictionary lists, however deep it lies, and whether or not a row uses them."""
    if isinstance(values, pa.DictionaryArray):
        yield values.dictionary
    elif isinstance(values, pa.ExtensionArray):
        yield from dictionaries_in(values.storage)
    elif has_dictionary(values.type):
        for inner in values.flatten() if pa.types.is_struct(values.type) else [values.values]:
            yield from dictionaries_in(inner)


def trimmed(batch: pa.RecordBatch, source: Iterable[pa.Field]) -> pa.RecordBatch:
    """The same rows, with nothing else left of the dictionaries of the ``source`` that they were read from."""
    if not has_dictionaries(source):
        return batch
    for number, field in enumerate(batch.schema):
        batch = batch.set_column(number, field, trimmed_values(batch[number]))
    return batch


def trimmed_values(values: pa.Array) -> pa.Array:
    """Decoding a dictionary of numbers puts its first value under each null, where taking leaves a zero."""
    if (kind := _without_views(pa.field("", values.type)).type) != values.type:  # Arrow cannot take from views
        return trimmed_values(values.cast(kind)).cast(values.type)
    may_hide = (values.null_count or pa.types.is_nested(values.type)) and _has_fixed_width(values.type)
    return _trimmed(values.take(pa.arange(0, len(values))) if may_hide else values)


def _without_views(field: pa.Field) -> pa.Field:
    if pa.types.is_dictionary(kind := field.type) and kind.value_type in _WITHOUT_VIEWS:
        return field.with_type(pa.dictionary(kind.index_type, _WITHOUT_VIEWS[kind.value_type], kind.ordered))
    if pa.types.is_map(kind):
        return field.with_type(
            pa.map_(_without_views(kind.key_field), _without_views(kind.item_field), kind.keys_sorted)
        )
    if pa.types.is_fixed_size_list(kind):
        return field.with_type(pa.list_(_without_views(kind.value_field), kind.list_size))
    return changed_inside(field.with_type(_WITHOUT_VIEWS.get(kind, kind)), _without_views)


def _has_fixed_width(kind: pa.DataType) -> bool:
    if pa.types.is_nested(kind):
        return any(_has_fixed_width(field.type) for field in child_fields(kind))
    return not (is_text(kind) or pa.types.is_binary_view(kind))


def _trimmed(values: pa.Array) -> pa.Array:
    kind = values.type
    if not has_dictionary(kind):
        return values
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _trimmed(values.storage))
    if pa.types.is_dictionary(kind):
        used = values.indices.drop_null().unique().sort()
        keys = pc.index_in(values.indices, used).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(keys, _trimmed(values.dictionary.take(used)), ordered=kind.ordered)
    # A null struct or list, and a slice of lists, may hold values that are no row's. Flattening and taking drop those.
    if pa.types.is_struct(kind):
        children = list(map(_trimmed, values.flatten()))
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=values.is_null())
    own = values.take(pa.arange(0, len(values)))
    return pa.Array.from_buffers(kind, len(own), own.buffers()[: kind.num_buffers], children=[_trimmed(own.values)])
