"""Rows that several workers write as fragments, and that one commit then puts into a table."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lance
import pyarrow as pa
from lance.file import LanceFileReader
from lance.fragment import FragmentMetadata, write_fragments

from lancegate.core.arrow.columns import contains_blob
from lancegate.engine import fragments
from lancegate.engine.failures import translated
from lancegate.engine.format import file_versions, paths
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.storage.locations import Location
from lancegate.engine.writes import datasets, transactions
from lancegate.engine.writes.unique_keys import NewKeys

Fragment = dict[str, Any]  # Lance's JSON


def write(
    target: Snapshot | Location, schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, to_replace: bool = False
) -> list[Fragment]:
    """Writes the batches as uncommitted fragments. ``target`` is a ``Location`` if the table does not exist yet."""
    place: lance.LanceDataset | str
    if isinstance(target, Snapshot):
        location, place, mode = target.location, target.own_dataset(), "overwrite" if to_replace else "append"
    else:
        location, place, mode = target, target.lance_uri, "create"
    with datasets.feeding(schema, filter(len, batches)) as rows:
        written = write_fragments(rows, place, mode=mode, storage_options=location.storage_options)
    return [fragment.to_json() for fragment in written]


def data_files(written: Iterable[Fragment]) -> list[str]:
    return [file["path"] for fragment in written for file in fragment["files"]]


def row_count(written: Iterable[Fragment]) -> int:
    return sum(fragment["physical_rows"] for fragment in written)


def layout(snapshot: Snapshot) -> str:
    """Fragments that were written for one version can be committed to any other with the same layout."""
    fields = [(number, str(field), field.metadata) for number, field in fragments.fields_by_id(snapshot).items()]
    described = [(number, text, sorted((metadata or {}).items())) for number, text, metadata in fields]
    return f"{snapshot.dataset.data_storage_version} {described}"


def needs_newer_format(storage_version: str, schema: pa.Schema) -> bool:
    return any(map(contains_blob, schema)) and not file_versions.takes_blob_v2(storage_version)


@contextmanager
def _keys_of(root: Location, schema: pa.Schema, written: Sequence[Fragment], spool_folder: Path) -> Iterator[NewKeys]:
    """Reads the fragments' primary keys back from their files, as no worker has seen the others' keys."""
    with NewKeys(schema, spool_folder) as keys:
        for name in data_files(written) if keys.key else ():
            with translated():
                file = LanceFileReader((root / paths.data_file(name)).lance_uri, root.storage_options, keys.key.columns)
                for batch in file.read_all(batch_size=2**16).to_batches():
                    keys.add(keys.key.of(batch))
        yield keys


def append(snapshot: Snapshot, written: Sequence[Fragment], author: str, spool_folder: Path) -> int:
    with _keys_of(snapshot.location.at(snapshot.root), snapshot.schema, written, spool_folder) as keys:
        keys.check_last(snapshot)
    transaction = lance.Transaction(snapshot.version, lance.LanceOperation.Append(_loaded(written)))
    return transactions.commit(snapshot.own_dataset(), transaction, author, {"inserted": row_count(written)})


def replace(snapshot: Snapshot, schema: pa.Schema, written: Sequence[Fragment], author: str, spool_folder: Path) -> int:
    with _keys_of(snapshot.location.at(snapshot.root), schema, written, spool_folder) as keys:
        keys.check()
    transaction = lance.Transaction(snapshot.version, lance.LanceOperation.Overwrite(schema, _loaded(written)))
    return transactions.commit(snapshot.own_dataset(), transaction, author)


def create(
    location: Location,
    schema: pa.Schema,
    written: Sequence[Fragment],
    author: str,
    spool_folder: Path,
    *,
    stable_row_ids: bool,
) -> int:
    with _keys_of(location, schema, written, spool_folder) as keys:
        keys.check()
    return transactions.commit(
        location.lance_uri,
        lance.Transaction(0, lance.LanceOperation.Overwrite(schema, _loaded(written))),
        author,
        storage_options=location.storage_options,
        enable_stable_row_ids=stable_row_ids,
        max_retries=0,  # another program's table in this folder must not be overwritten
    )


def _loaded(written: Iterable[Fragment]) -> list[FragmentMetadata]:
    return [FragmentMetadata.from_json(json.dumps(fragment)) for fragment in written]
