"""Multipart writes: parts wait in the spool folder, and are committed together or expire."""

import hashlib
import logging
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
from django.conf import settings
from django.db import DatabaseError
from django.utils import timezone

from lancegate.catalog.models import Upload
from lancegate.core import conforming, locks
from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput, SchemaMismatch, TooLarge
from lancegate.core.names import At
from lancegate.door import writes
from lancegate.door.tables import OpenTable
from lancegate.door.writes import Written

logger = logging.getLogger(__name__)

MAX_PARTS = 10_000
_PART = ".part"


def _folder(upload_id: object) -> Path:
    return Path(settings.HOME, "uploads", str(upload_id))


def begin(table: OpenTable) -> str:
    table._expect(Action.INSERT)
    upload = Upload.objects.create(table_id=table.id, branch=table.branch, user=table.caller.user)
    _folder(upload.id).mkdir(parents=True)
    return str(upload.id)


def _find(table: OpenTable, upload_id: str) -> Upload:
    """Not a 404, which LanceDB would report as a missing table."""
    table._expect(Action.INSERT)
    with suppress(ValueError, Upload.DoesNotExist):
        own = Upload.objects.filter(table_id=table.id, branch=table.branch, user=table.caller.user)
        return own.get(id=uuid.UUID(upload_id), touched_at__gt=timezone.now() - _lifetime())
    raise InvalidInput(f"There is no upload {upload_id[:100]!r} of yours to this table. It may have expired.")


def _lifetime() -> timedelta:
    return timedelta(seconds=settings.UPLOAD_EXPIRY_SECONDS)


@contextmanager
def _holding(table: OpenTable, upload_id: str) -> Iterator[Upload]:
    with locks.hold(_lock_name(_find(table, upload_id))):
        yield _find(table, upload_id)


def _lock_name(upload: Upload) -> str:
    return f"upload {upload.id.hex[:3]}"  # shared, as each name leaves a file behind


def _check_open(upload: Upload) -> None:
    if upload.version is not None:
        raise InvalidInput(f"The upload is already committed, as version {upload.version}.")


def add_part(table: OpenTable, upload_id: str, part_id: str, rows: pa.RecordBatchReader, *, overwrite: bool) -> None:
    """A part that is sent again replaces itself."""
    upload = _find(table, upload_id)
    _check_open(upload)
    upload.save(update_fields=["touched_at"])
    if overwrite:
        writes.expect_whole(table, Action.INSERT, Action.DELETE)
    else:
        conforming.fitted_schema(rows.schema, table._snapshot.schema)
    name, folder = hashlib.sha256(part_id.encode()).hexdigest() + _PART, _folder(upload.id)
    with tempfile.TemporaryDirectory(dir=folder.parent) as incoming:
        staged = Path(incoming, name)
        with pa.OSFile(str(staged), "wb") as file, pa.ipc.new_stream(file, rows.schema) as writer:
            for batch in rows:
                writer.write_batch(batch)
                _check_size(file.tell())
        with _holding(table, upload_id) as upload:
            _check_open(upload)
            others = [folder / each for each in upload.parts if each != name]
            if len(others) >= MAX_PARTS:
                raise TooLarge(f"An upload may have at most {MAX_PARTS} parts.")
            if others and (overwrite != upload.overwrites or rows.schema != _schema_of(others[0])):
                raise SchemaMismatch("All parts of an upload must have the same columns and the same mode.")
            _check_size(sum(part.stat().st_size for part in (staged, *others)))
            staged.replace(folder / name)
            upload.parts, upload.overwrites = list(dict.fromkeys([*upload.parts, name])), overwrite
            upload.save()


def _check_size(size: int) -> None:
    if size > settings.MAX_UPLOAD_BYTES:
        raise TooLarge(f"The upload is over {settings.MAX_UPLOAD_BYTES} bytes (LANCEGATE_MAX_UPLOAD_BYTES).")


def _schema_of(part: Path) -> pa.Schema:
    with pa.OSFile(str(part)) as file:
        return pa.ipc.open_stream(file).schema


def _batches(parts: list[Path]) -> Iterator[pa.RecordBatch]:
    for part in parts:
        with pa.OSFile(str(part)) as file:
            yield from pa.ipc.open_stream(file)


def complete(table: OpenTable, upload_id: str) -> Written:
    """Commit every part at once. Completing it again gives the same version."""
    with _holding(table, upload_id) as upload:
        if upload.version is not None or not upload.parts:
            return Written(upload.version or table.version)
        parts = [_folder(upload.id) / name for name in upload.parts]
        if not all(part.exists() for part in parts):
            raise InvalidInput("The upload's parts are no longer on this server.")
        rows = pa.RecordBatchReader.from_batches(_schema_of(parts[0]), _batches(parts))
        if upload.overwrites:
            written = writes.overwrite(writes.open_to_overwrite(table.caller, table.ref, At(branch=table.branch)), rows)
        else:
            written = writes.insert(table, rows)
        shutil.rmtree(_folder(upload.id), ignore_errors=True)
        try:
            Upload.objects.filter(id=upload.id).update(version=written.version, touched_at=timezone.now())
        except DatabaseError:
            logger.exception("The upload %s is committed, but that cannot be noted", upload.id)
        return written


def abort(table: OpenTable, upload_id: str) -> None:
    with _holding(table, upload_id) as upload:
        _check_open(upload)
        shutil.rmtree(_folder(upload.id), ignore_errors=True)
        upload.delete()


def remove_expired() -> None:
    """Also removes the parts of tables that were dropped, and what a crash left."""
    oldest = timezone.now() - _lifetime()
    for upload in Upload.objects.filter(touched_at__lte=oldest):
        with locks.hold(_lock_name(upload)):
            Upload.objects.filter(id=upload.id, touched_at__lte=oldest).delete()
    alive = set(map(str, Upload.objects.values_list("id", flat=True)))
    for folder in _folder("").glob("*"):
        with suppress(FileNotFoundError):
            if folder.name not in alive and folder.stat().st_mtime <= oldest.timestamp():
                shutil.rmtree(folder, ignore_errors=True)
