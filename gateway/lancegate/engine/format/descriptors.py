"""The structs that a scan gives in place of blobs. The legacy ones have only ``position`` and ``size``."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import child_fields, contains_blob, is_blob

URI = "blob_uri"


class Kind(IntEnum):
    INLINE = 0
    PACKED = 1
    DEDICATED = 2
    EXTERNAL = 3
    MANAGED = 4


class Reference(NamedTuple):
    """A blob that lies outside its data file and the folder beside that."""

    kind: int
    base_id: int  # 0 is none
    uri: str
    start: int
    size: int


def has_uri(kind: pa.DataType) -> bool:
    return {"kind", "blob_id", URI} <= {child.name for child in child_fields(kind)}


def sizes(descriptors: pa.Array) -> pa.Array:
    """Each blob's size. It is null for a whole external file, whose size is not stored."""
    stored = descriptors.field("size").cast(pa.int64())
    if not has_uri(descriptors.type):
        return stored
    return pc.if_else(
        pc.and_(pc.equal(descriptors.field("kind"), int(Kind.EXTERNAL)), pc.equal(stored, 0)), None, stored
    )


def reference(cell: Mapping[str, Any]) -> Reference | None:
    if cell.get("kind", Kind.INLINE) < Kind.EXTERNAL:
        return None
    return Reference(cell["kind"], cell["blob_id"], cell[URI], cell["position"], cell["size"])


def references(column: pa.Field, values: pa.Array) -> Iterator[Reference]:
    """The references to external and managed blobs in a column, however deeply they are nested."""
    if is_blob(column):
        yield from filter(None, map(reference, values.drop_null().to_pylist()))
    elif pa.types.is_struct(column.type):
        for child, each in zip(column.type, values.flatten(), strict=True):
            yield from references(child, each)
    elif contains_blob(column):
        yield from references(column.type.field(0), values.flatten())
