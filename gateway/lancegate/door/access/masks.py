"""Works out which columns a policy's masks cover, and hides their values."""

import hashlib
import hmac
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc
from django.conf import settings

from lancegate.core import computed
from lancegate.core.actions import Mask
from lancegate.core.arrow.columns import child_fields, is_blob, is_text
from lancegate.engine.format import descriptors

REDACTED = "***"
# ``last4`` shows nothing of a value unless it hides at least as much as it shows.
LAST4_MIN_LENGTH = 8

Path = tuple[str, ...]  # a column, then fields inside it


def bind(masks: Mapping[str, Mask], schema: pa.Schema) -> dict[Path, Mask]:
    """The columns and nested fields of this schema that are masked, given masks by case-folded name.

    A mask covers all that is computed from its column, even once that column has another name or is gone.
    """
    bound: dict[Path, Mask] = {}
    for path, dotted in _paths(schema, (), "") if masks else ():
        if dotted in masks:
            bound[path] = masks[dotted].or_stricter(bound.get(path))
    hidden = {name.partition(".")[0] for name in masks} | {path[0].casefold() for path in bound}
    for name in computed.declared(schema) if masks else ():
        if not hidden.isdisjoint(source.casefold() for source in computed.made_from(schema, name)):
            bound[name,] = Mask.NULL
    return bound


def _paths(fields: Iterable[pa.Field], outer: Path, prefix: str) -> Iterable[tuple[Path, str]]:
    """Yield each field's path and dotted name. A field inside a list or a blob cannot be masked alone, so it gets the
    path of the whole list or blob."""
    for field in fields:
        path, dotted = (*outer, field.name), prefix + field.name.casefold()
        yield path, dotted
        kind = field.type.storage_type if isinstance(field.type, pa.BaseExtensionType) else field.type
        children = child_fields(kind)
        if pa.types.is_struct(field.type) and not is_blob(field):
            yield from _paths(children, path, f"{dotted}.")
        else:
            inner = [name for _, name in _paths(children, (), "")]
            inner += [name.partition(".")[2] for name in inner]  # a name may omit the list's item field
            yield from ((path, f"{dotted}.{name}") for name in inner if name)


def masked_field(field: pa.Field, masks: Mapping[Path, Mask], path: Path) -> pa.Field:
    """Return the field as the caller sees it: whatever is masked becomes nullable, even if it is stored as NOT NULL."""
    if path in masks:
        return field.with_nullable(True)
    if not _reaches_inside(masks, path):
        return field
    return field.with_type(pa.struct([masked_field(child, masks, (*path, child.name)) for child in field.type]))


def masked_values(values: pa.Array, masks: Mapping[Path, Mask], path: Path) -> pa.Array:
    if path in masks:
        return _hide(values, masks[path])
    if not _reaches_inside(masks, path):
        return values
    fields = [masked_field(child, masks, (*path, child.name)) for child in values.type]
    children = [masked_values(values.field(child.name), masks, (*path, child.name)) for child in fields]
    return pa.StructArray.from_arrays(children, fields=fields, mask=values.is_null())


def _reaches_inside(masks: Mapping[Path, Mask], path: Path) -> bool:
    return any(masked[: len(path)] == path for masked in masks)


def _hide(values: pa.Array, mask: Mask) -> pa.Array:
    """The type never changes, so a column that is not text can only be hidden as nulls."""
    if mask is Mask.NULL or not is_text(values.type):
        return pa.nulls(len(values), values.type)
    if mask is Mask.REDACT:
        return pa.repeat(pa.scalar(REDACTED, values.type), len(values))
    if mask is Mask.HASH:
        key = hmac.digest(settings.SECRET_KEY.encode(), b"column mask", hashlib.sha256)
        texts = values.to_pylist()
        digests = [None if text is None else hmac.digest(key, text.encode(), "sha256").hex() for text in texts]
        return pa.array(digests, values.type)
    text = values.cast(pa.string())
    tails = pc.if_else(pc.less(pc.utf8_length(text), LAST4_MIN_LENGTH), "", pc.utf8_slice_codeunits(text, -4))
    return pc.binary_join_element_wise(REDACTED, tails, "").cast(values.type)


def without_blob_uris(values: pa.Array) -> pa.Array:
    """Blank the URI in every blob descriptor, however deep it lies."""
    kind = values.type
    if not holds_uris(kind):
        return values
    if pa.types.is_struct(kind):
        blank = pa.repeat(pa.scalar("", pa.string()), len(values))
        children = [blank if f.name == descriptors.URI else without_blob_uris(values.field(f.name)) for f in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=values.is_null())
    own_buffers = values.buffers()[: kind.num_buffers]
    items = without_blob_uris(values.values)
    return pa.Array.from_buffers(kind, len(values), own_buffers, offset=values.offset, children=[items])


def holds_uris(kind: pa.DataType) -> bool:
    return descriptors.has_uri(kind) or any(holds_uris(child.type) for child in child_fields(kind))
