"""Multipart writes: parts are staged where every machine can reach them, and are committed together or expire."""

import hashlib
import logging
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
from django.conf import settings
from django.db import DatabaseError
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.arrow import conforming, spools
from lancegate.core.caller import RequestId
from lancegate.core.errors import InvalidInput, LancegateError, SchemaMismatch, TooLarge
from lancegate.core.names import At
from lancegate.core.processes import locks
from lancegate.door.access.tables import OpenTable
from lancegate.door.transfers import staging
from lancegate.door.transfers.staging import Shelf
from lancegate.door.writes import row_writes
from lancegate.door.writes.committing import Written
from lancegate.records.catalog.models import Upload

logger = logging.getLogger(__name__)

MAX_PARTS = 10_000
_SHELF_NAME = re.compile(r"[0-9a-f-]{36}")


def _shelf(table: OpenTable, upload: Upload) -> Shelf:
    return Shelf(table.record.catalog, str(upload.id))


def begin(table: OpenTable) -> str:
    table.expect(Action.INSERT)
    upload = Upload.objects.create(table_id=table.id, branch=table.branch, user=table.caller.user)
    return str(upload.id)


def _find(table: OpenTable, upload_id: str) -> Upload:
    """Find the caller's upload. A missing one is InvalidInput, since LanceDB would report a 404 as a missing table."""
    table.expect(Action.INSERT)
    with suppress(ValueError, Upload.DoesNotExist):
        own = Upload.objects.filter(table_id=table.id, branch=table.branch, user=table.caller.user)
        return own.get(id=uuid.UUID(upload_id), touched_at__gt=timezone.now() - _lifetime())
    raise InvalidInput(f"There is no upload {upload_id[:100]!r} of yours to this table. It may have expired.")


def _lifetime() -> timedelta:
    return timedelta(seconds=settings.UPLOAD_EXPIRY_SECONDS)


@contextmanager
def _holding(table: OpenTable, upload_id: str) -> Iterator[Upload]:
    with _lock(_find(table, upload_id)):
        yield _find(table, upload_id)


def _lock(upload: Upload) -> AbstractContextManager[None]:
    return locks.hold(f"upload {upload.id}")


def _check_open(upload: Upload) -> None:
    if upload.version is not None:
        raise InvalidInput(f"The upload is already committed, as version {upload.version}.")


def add_part(table: OpenTable, upload_id: str, part_id: str, rows: pa.RecordBatchReader, *, overwrite: bool) -> None:
    """Stage one part of an upload. Sending the same ``part_id`` again replaces the earlier part."""
    upload = _find(table, upload_id)
    _check_open(upload)
    upload.save(update_fields=["touched_at"])
    if overwrite:
        table.expect_unrestricted(Action.INSERT, Action.DELETE)
    else:
        conforming.target_schema(rows.schema, table.stored_schema)
    shelf, part = _shelf(table, upload), hashlib.sha256(part_id.encode()).hexdigest()
    name = f"{part}-{uuid.uuid4().hex}.part"  # unique, since the file is stored before the lock is taken
    with tempfile.NamedTemporaryFile(prefix=spools.PREFIX, dir=settings.SPOOL) as incoming:
        with pa.OSFile(incoming.name, "wb") as file, pa.ipc.new_stream(file, rows.schema) as writer:
            for batch in rows:
                writer.write_batch(batch)
                _check_size(file.tell())
        shelf.keep(Path(incoming.name), name)
    try:
        with _holding(table, upload_id) as upload:
            _check_open(upload)
            replaced = next((each for each in upload.parts if each.startswith(part)), None)
            others = [each for each in upload.parts if each != replaced]
            if len(others) >= MAX_PARTS:
                raise TooLarge(f"An upload may have at most {MAX_PARTS} parts.")
            sizes = _sizes(shelf, [*others, name])
            if others and (overwrite != upload.overwrites or rows.schema != _schema_of(shelf, sizes)):
                raise SchemaMismatch("All parts of an upload must have the same columns and the same mode.")
            _check_size(sum(sizes.values()))
            upload.parts = (
                [name if each == replaced else each for each in upload.parts] if replaced else [*others, name]
            )
            upload.overwrites = overwrite
            upload.save()
    except LancegateError:  # after any other error the row may have been saved, so the file must stay
        shelf.discard(name)
        raise
    if replaced:
        shelf.discard(replaced)


def _check_size(size: int) -> None:
    if size > settings.MAX_UPLOAD_BYTES:
        raise TooLarge(f"The upload is over {settings.MAX_UPLOAD_BYTES} bytes (LANCEGATE_MAX_UPLOAD_BYTES).")


def _sizes(shelf: Shelf, names: list[str]) -> dict[str, int]:
    stored = shelf.sizes()
    if not stored.keys() >= set(names):
        raise InvalidInput("The upload's parts are no longer on this server.")
    return {name: stored[name] for name in names}


def _schema_of(shelf: Shelf, parts: dict[str, int]) -> pa.Schema:
    with shelf.open(*next(iter(parts.items()))) as file:
        return pa.ipc.open_stream(file).schema


def _batches(shelf: Shelf, parts: dict[str, int]) -> Iterator[pa.RecordBatch]:
    for name, size in parts.items():
        with shelf.open(name, size) as file:
            yield from pa.ipc.open_stream(file)


def complete(table: OpenTable, upload_id: str) -> Written:
    """Commit every part at once. Completing it again gives the same version."""
    with _holding(table, upload_id) as upload:
        if upload.version is not None or not upload.parts:
            return Written(upload.version or table.version)
        # The commit names the upload, in case we break off before the version is noted.
        digest = hashlib.sha256(f"upload {upload.id} {upload.parts}".encode()).hexdigest()
        written = _commit(table.for_request(RequestId(digest)), upload)
        try:
            Upload.objects.filter(id=upload.id).update(version=written.version, touched_at=timezone.now())
        except DatabaseError:
            logger.exception("The upload %s is committed, but that cannot be noted", upload.id)
        else:
            _shelf(table, upload).remove()
        return written


def _commit(table: OpenTable, upload: Upload) -> Written:
    shelf = _shelf(table, upload)
    parts = _sizes(shelf, upload.parts)
    rows = pa.RecordBatchReader.from_batches(_schema_of(shelf, parts), _batches(shelf, parts))
    if upload.overwrites:
        return row_writes.overwrite(
            row_writes.open_to_overwrite(table.caller, table.ref, At(branch=table.branch)), rows
        )
    return row_writes.insert(table, rows)


def abort(table: OpenTable, upload_id: str) -> None:
    with _holding(table, upload_id) as upload:
        _check_open(upload)
        shelf = _shelf(table, upload)
        upload.delete()
        shelf.remove()


def remove_expired() -> None:
    """Delete expired uploads, and the parts left behind by dropped tables and crashes."""
    oldest = timezone.now() - _lifetime()
    for upload in Upload.objects.filter(touched_at__lte=oldest):
        with _lock(upload):
            Upload.objects.filter(id=upload.id, touched_at__lte=oldest).delete()

    def living() -> set[str]:
        return set(map(str, Upload.objects.filter(version=None).values_list("id", flat=True)))

    staging.sweep(_SHELF_NAME, living, settings.UPLOAD_EXPIRY_SECONDS)
