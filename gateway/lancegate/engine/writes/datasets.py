"""Makes, replaces, copies and removes whole tables."""

import logging
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import lance
import pyarrow as pa

from lancegate.core import durable
from lancegate.core.arrow.columns import contains_blob
from lancegate.core.errors import InvalidInput
from lancegate.core.processes import fences
from lancegate.engine.failures import noting
from lancegate.engine.format import file_versions, paths
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.storage.locations import Location, from_lance, real
from lancegate.engine.writes import transactions, unique_keys
from lancegate.engine.writes.transactions import writing

logger = logging.getLogger(__name__)


@contextmanager
def feeding(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatchReader]:
    """A reader to hand to Lance. Lance turns the batches' exceptions into text, so the original is re-raised here."""
    raised: list[BaseException] = []
    check_locks = fences.carried()

    def watched() -> Iterator[pa.RecordBatch]:
        with noting(raised):
            yield from batches
            check_locks()

    try:
        with writing():
            yield pa.RecordBatchReader.from_batches(schema, watched())
    except Exception:
        if raised:
            raise raised[0] from None
        raise


def blob_options(ingest: bool) -> dict[str, Any]:
    """Lance's options for blob URIs. With ``ingest`` their files are copied in, so the server must have made the URIs.
    Otherwise the door has checked each real path against the catalog's external_bases, which Lance does not do."""
    return {"external_blob_mode": "ingest"} if ingest else {"allow_external_blob_outside_bases": True}


def create(
    location: Location,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    *,
    author: str,
    stable_row_ids: bool,
    ingest: bool,
    spool_folder: Path,
) -> int:
    with feeding(schema, unique_keys.unique(schema, batches, spool_folder)) as rows:
        return lance.write_dataset(
            rows,
            location.lance_uri,
            storage_options=location.storage_options,
            enable_stable_row_ids=stable_row_ids,
            transaction_properties=transactions.properties(author),
            **blob_options(ingest),
        ).version


def overwrite(
    snapshot: Snapshot,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    *,
    author: str,
    ingest: bool,
    spool_folder: Path,
) -> int:
    dataset = snapshot.own_dataset()
    has_blob_v2 = any(contains_blob(field) and field.type.num_fields for field in schema)
    is_too_old = has_blob_v2 and not file_versions.takes_blob_v2(dataset.data_storage_version)
    with feeding(schema, unique_keys.unique(schema, batches, spool_folder)) as rows:
        return lance.write_dataset(
            rows,
            dataset,
            mode="overwrite",
            storage_options=snapshot.location.storage_options,
            data_storage_version=file_versions.FIRST_WITH_BLOB_V2 if is_too_old else None,
            transaction_properties=transactions.properties(author),
            **blob_options(ingest),
        ).version


def clone(snapshot: Snapshot, target: Location, *, shallow: bool) -> None:
    dataset = snapshot.own_dataset()
    with writing():
        make = dataset.shallow_clone if shallow else dataset.deep_clone
        make(target.lance_uri, (snapshot.branch, snapshot.version), storage_options=target.storage_options)


def borrowed_roots(snapshot: Snapshot) -> list[str]:
    """The real paths of the other tables whose files this one reads, as a shallow clone does."""
    uris = (from_lance(base.path) for base in snapshot.dataset.base_paths().values() if base.is_dataset_root)
    return [real(uri) for uri in uris if uri]


def remove(location: Location) -> None:
    """Deletes a table so that nobody sees half of it. A folder is first renamed to a name that discovery skips. On S3,
    where nothing can be renamed, the manifests are deleted first."""
    if location.s3 is not None:
        location.files.delete_folder(paths.VERSIONS)
        location.files.delete_folder()
        return
    aside = f"{os.path.dirname(location.uri)}/.dropped-{uuid.uuid4().hex}"
    try:
        durable.rename(location.uri, aside)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        logger.warning("Cannot remove %s: %s", location.uri, error)
        raise InvalidInput(f"The server cannot remove the table's folder: {error.strerror}.") from error
    shutil.rmtree(aside, ignore_errors=True)


def remove_if_empty(folder: Location) -> None:
    if folder.s3 is None:  # S3 has no folders to leave behind
        with suppress(OSError):
            os.rmdir(folder.uri)


def try_writing(rows: pa.Table, storage_version: str) -> None:
    """Raises what writing these rows to a table would, for the values that only Lance refuses."""
    with transactions.writing():
        lance.write_dataset(
            rows,
            f"memory://{uuid.uuid4().hex}",
            data_storage_version=storage_version,  # type: ignore[arg-type]
            **blob_options(ingest=False),
        )
