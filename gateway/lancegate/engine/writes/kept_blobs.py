"""The blobs that a row keeps when it is written anew because another of its blobs changes."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from lancegate.core.arrow.columns import is_binary
from lancegate.engine.blobs.blob_objects import ObjectSpan
from lancegate.engine.blobs.blob_sources import External, FileSpan, Source, read_whole
from lancegate.engine.format.blob_locator import Locator
from lancegate.engine.snapshots import Snapshot


def cells(
    snapshot: Snapshot,
    field: pa.Field,
    addresses: pa.Array,
    descriptors: pa.Array,
    external_bases: Sequence[str],
    ingest: bool,
) -> pa.Array:
    """Values to write for these descriptors. For a write that ingests, they only point at the bytes."""
    locator = Locator(snapshot, field.name, external_bases)
    sources = map(locator.locate, addresses.to_pylist(), descriptors.to_pylist())
    if is_binary(field.type):
        return pa.array([source and read_whole(source) for source in sources], field.type)
    return pa.array([source and _cell(source, ingest) for source in sources], field.type)


def _cell(source: Source, ingest: bool) -> dict[str, Any]:
    if source.size and (isinstance(source, External) or (ingest and isinstance(source, FileSpan | ObjectSpan))):
        return {"uri": source.reference, "position": source.start, "size": source.size}
    return {"data": read_whole(source)}
