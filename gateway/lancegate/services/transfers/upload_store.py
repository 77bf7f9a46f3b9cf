"""Keeps uploads. A file is only ever named by ids that the server made, so no request can point at another."""

import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet, Sum
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, NotFound, TooLarge, Unavailable
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.transfers import staging
from lancegate.door.transfers.staging import Shelf
from lancegate.records.catalog.models import Catalog
from lancegate.records.iam.models import User
from lancegate.records.iam.principals import scoped_key
from lancegate.records.uploads.models import Upload, UploadedFile
from lancegate.services import spool
from lancegate.services.transfers.imports.chunks import File

MAX_NAME_LENGTH = 500
_SHELF_NAME = re.compile(r"[0-9a-f]{32}")


def _shelf(upload: Upload) -> Shelf:
    return Shelf(upload.catalog, upload.id.hex)


def _expiry() -> datetime:
    return timezone.now() + timedelta(hours=settings.UPLOAD_HOURS)


def begin(caller: Caller, ref: TableRef) -> Upload:
    """Start an upload. Uploads take disk space, so the caller must name a table that they could import into."""
    action = Action.CREATE_TABLE if decisions.may(caller, Action.CREATE_TABLE, ref) else Action.INSERT
    decisions.require(caller, action, ref, detail="upload files")
    catalog = next(filter(staging.is_shared, Catalog.objects.filter(name=ref.catalog)), None)
    user = User.objects.get(name=caller.user)
    return Upload.objects.create(user=user, key_id=scoped_key(caller), catalog=catalog, expires_at=_expiry())


def own(caller: Caller) -> QuerySet[Upload]:
    waiting = Upload.objects.filter(user__name=caller.user, expires_at__gt=timezone.now())
    if key_id := scoped_key(caller):
        waiting = waiting.filter(key_id=key_id)
    return waiting.none() if caller.viewed_by else waiting.order_by("id")


def find(caller: Caller, upload_id: object) -> Upload:
    """The caller's upload. Another user's upload is reported as not found, even to an admin."""
    try:
        return own(caller).get(id=uuid.UUID(str(upload_id)))
    except (ValueError, Upload.DoesNotExist):
        message = f"You have no upload {str(upload_id)[:50]!r}. It may have expired, or been imported already."
        raise NotFound(message, field="upload") from None


def add_file(caller: Caller, upload_id: object, name: str, body: Path) -> UploadedFile:
    """``body`` is a spool file. A file of the same name is replaced, so a request can safely be repeated."""
    upload = find(caller, upload_id)
    if len(name) > MAX_NAME_LENGTH:
        raise InvalidInput(f"A file's name may be at most {MAX_NAME_LENGTH} characters long.", field="name")
    file = UploadedFile(upload=upload, name=name, stored_as=uuid.uuid4(), size=body.stat().st_size)
    shelf = _shelf(upload)
    shelf.keep(body, file.stored_as.hex)
    try:
        with transaction.atomic():
            # Lock the user's row, so that their quota is checked by one request at a time.
            User.objects.select_for_update(no_key=True).get(id=upload.user_id)
            replaced = upload.files.filter(name=name).first()
            size = F("size") + file.size - (replaced.size if replaced else 0)
            count = F("file_count") + int(replaced is None)
            if not Upload.objects.filter(id=upload.id).update(expires_at=_expiry(), size=size, file_count=count):
                raise NotFound("The upload was removed meanwhile.")
            file.pk = replaced.pk if replaced else None
            file.save()
            _check_room(upload)
    except BaseException:
        shelf.discard(file.stored_as.hex)
        raise
    if replaced:
        shelf.discard(replaced.stored_as.hex)
    return file


def _check_room(upload: Upload) -> None:
    held = Upload.objects.filter(user=upload.user_id)
    if held.aggregate(total=Sum("size"))["total"] > (limit := settings.MAX_UPLOADED_BYTES_PER_USER):
        raise TooLarge(
            f"Your waiting uploads would be over {limit} bytes (LANCEGATE_MAX_UPLOADED_BYTES_PER_USER). "
            "Import or delete some."
        )
    if held.get(id=upload.id).file_count > (limit := settings.MAX_IMPORT_FILES):
        raise TooLarge(f"One upload may hold at most {limit} files (LANCEGATE_MAX_IMPORT_FILES).")


def files_of(caller: Caller, upload_id: object) -> list[File]:
    """The upload's files, in order of arrival. This also extends the upload's expiry."""
    upload = find(caller, upload_id)
    Upload.objects.filter(id=upload.id).update(expires_at=_expiry())
    shelf = _shelf(upload)
    files = [_readable(upload, shelf, file) for file in upload.files.order_by("id")]
    if not files:
        raise InvalidInput("The upload holds no files yet.", field="upload")
    if not shelf.exists():
        raise Unavailable(
            "The upload is not on this machine. For a catalog in a folder, every machine must share the home's "
            "uploads folder."
        )
    return files


def _readable(upload: Upload, shelf: Shelf, file: UploadedFile) -> File:
    fetch = None if upload.catalog is None else partial(shelf.open, file.stored_as.hex, file.size)
    return File(file.name, Path(settings.UPLOADS, upload.id.hex, file.stored_as.hex), file.size, fetch)


@contextmanager
def on_this_machine(files: Sequence[File]) -> Iterator[Sequence[File]]:
    """The same files, each at its ``path``."""
    if not any(file.fetch for file in files):
        yield files
        return
    with spool.new_folder() as folder:
        copies = [File(file.name, folder / file.path.name, file.size) for file in files]
        for file, copy in zip(files, copies, strict=True):
            with file.open() as source, copy.path.open("wb") as target:
                shutil.copyfileobj(source, target)
        yield copies


def remove(upload_id: object) -> None:
    for upload in Upload.objects.filter(id=uuid.UUID(str(upload_id))):
        shelf = _shelf(upload)
        upload.delete()
        shelf.remove()


def remove_expired() -> None:
    for upload in Upload.objects.filter(expires_at__lte=timezone.now()):
        if Upload.objects.filter(id=upload.id, expires_at=upload.expires_at).delete()[0]:  # unless just renewed
            _shelf(upload).remove()

    def living() -> set[str]:
        return {upload_id.hex for upload_id in Upload.objects.values_list("id", flat=True)}

    staging.sweep(_SHELF_NAME, living, settings.UPLOAD_HOURS * 3600)
