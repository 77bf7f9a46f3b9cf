"""Rows that several workers write as fragments, and that one commit then puts into a table."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import lance
import pyarrow as pa
from lance.fragment import FragmentMetadata, write_fragments

from lancegate.core.columns import contains_blob
from lancegate.engine import fragments, transactions, writes
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.storage import Location

Fragment = dict[str, Any]  # Lance's JSON


def write(
    target: Snapshot | Location, schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, to_replace: bool = False
) -> list[Fragment]:
    """A location is that of a table which is yet to be made."""
    place: lance.LanceDataset | str
    if isinstance(target, Snapshot):
        location, place, mode = target.location, target.own_dataset(), "overwrite" if to_replace else "append"
    else:
        location, place, mode = target, target.lance_uri, "create"
    with writes.feeding(schema, filter(len, batches)) as rows:
        written = write_fragments(rows, place, mode=mode, storage_options=location.storage_options)
    return [fragment.to_json() for fragment in written]


def data_files(written: Iterable[Fragment]) -> list[str]:
    return [file["path"] for fragment in written for file in fragment["files"]]


def row_count(written: Iterable[Fragment]) -> int:
    return sum(fragment["physical_rows"] for fragment in written)


def layout(snapshot: Snapshot) -> str:
    """Fragments that were written for one version fit any other with the same layout."""
    fields = [(number, str(field), field.metadata) for number, field in fragments.fields_by_id(snapshot).items()]
    described = [(number, text, sorted((metadata or {}).items())) for number, text, metadata in fields]
    return f"{snapshot.dataset.data_storage_version} {described}"


def needs_newer_format(snapshot: Snapshot, schema: pa.Schema) -> bool:
    return any(map(contains_blob, schema)) and snapshot.dataset.data_storage_version < "2.2"


def append(snapshot: Snapshot, written: Sequence[Fragment], author: str) -> int:
    operation = lance.LanceOperation.Append(_loaded(written))
    return _commit(snapshot, operation, author, {"inserted": row_count(written)})


def replace(snapshot: Snapshot, schema: pa.Schema, written: Iterable[Fragment], author: str) -> int:
    return _commit(snapshot, lance.LanceOperation.Overwrite(schema, _loaded(written)), author)


def create(
    location: Location, schema: pa.Schema, written: Iterable[Fragment], author: str, *, stable_row_ids: bool
) -> int:
    operation = lance.LanceOperation.Overwrite(schema, _loaded(written))
    return transactions.commit(
        location.lance_uri,
        lance.Transaction(0, operation),
        author,
        storage_options=location.storage_options,
        enable_stable_row_ids=stable_row_ids,
        max_retries=0,  # another program's table in this folder must not be overwritten
    )


def _commit(
    snapshot: Snapshot,
    operation: lance.LanceOperation.BaseOperation,
    author: str,
    counts: transactions.Counts | None = None,
) -> int:
    return transactions.commit(snapshot.own_dataset(), lance.Transaction(snapshot.version, operation), author, counts)


def _loaded(written: Iterable[Fragment]) -> list[FragmentMetadata]:
    return [FragmentMetadata.from_json(json.dumps(fragment)) for fragment in written]
