"""Keeps uploads. A file is only ever named by ids that the server made, so no request can point at another."""

import os
import shutil
import uuid
from datetime import datetime, timedelta
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.db.models import Count, QuerySet, Sum
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, NotFound, TooLarge, Unavailable
from lancegate.core.names import TableRef
from lancegate.door import decisions
from lancegate.iam.models import User
from lancegate.services.imports.chunks import File
from lancegate.services.uploads.models import Upload, UploadedFile

MAX_NAME_LENGTH = 500


def _expiry() -> datetime:
    return timezone.now() + timedelta(hours=settings.UPLOAD_HOURS)


def begin(caller: Caller, ref: TableRef) -> Upload:
    """Only someone who could import into some table may take up room, so they name one."""
    action = Action.CREATE_TABLE if decisions.may(caller, Action.CREATE_TABLE, ref) else Action.INSERT
    decisions.require(caller, action, ref, detail="upload files")
    return Upload.objects.create(user=User.objects.get(name=caller.user), expires_at=_expiry())


def own(caller: Caller) -> QuerySet[Upload]:
    waiting = Upload.objects.filter(user__name=caller.user, expires_at__gt=timezone.now())
    return waiting.none() if caller.viewed_by else waiting.order_by("id")


def find(caller: Caller, upload_id: object) -> Upload:
    """Another user's upload answers as a missing one does, to an admin too."""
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
    try:
        upload.folder.mkdir(parents=True, exist_ok=True)
        _keep(body, file.path)
    except OSError as error:
        file.path.unlink(missing_ok=True)
        raise Unavailable(f"The server cannot store the upload: {error.strerror}.") from error
    try:
        with transaction.atomic():
            if not Upload.objects.filter(id=upload.id).update(expires_at=_expiry()):
                raise NotFound("The upload was removed meanwhile.")
            replaced = upload.files.filter(name=name).first()
            file.pk = replaced.pk if replaced else None
            file.save()
            _check_room(upload)
    except BaseException:
        file.path.unlink(missing_ok=True)
        raise
    if replaced:
        replaced.path.unlink(missing_ok=True)
    return file


def _keep(body: Path, path: Path) -> None:
    try:
        os.link(body, path)
    except OSError:  # the folder is a mount of its own
        shutil.copyfile(body, path)


def _check_room(upload: Upload) -> None:
    held = UploadedFile.objects.filter(upload__user=upload.user_id).aggregate(size=Sum("size"), count=Count("id"))
    if held["size"] > (limit := settings.MAX_UPLOADED_BYTES_PER_USER):
        raise TooLarge(
            f"Your waiting uploads would be over {limit} bytes (LANCEGATE_MAX_UPLOADED_BYTES_PER_USER). "
            "Import or delete some."
        )
    if held["count"] > (limit := settings.MAX_IMPORT_FILES) and upload.files.count() > limit:
        raise TooLarge(f"One upload may hold at most {limit} files (LANCEGATE_MAX_IMPORT_FILES).")


def files_of(caller: Caller, upload_id: object) -> list[File]:
    """In the order in which they came. Using an upload renews it."""
    upload = find(caller, upload_id)
    Upload.objects.filter(id=upload.id).update(expires_at=_expiry())
    files = [File(file.name, file.path, file.size) for file in upload.files.order_by("id")]
    if not files:
        raise InvalidInput("The upload holds no files yet.", field="upload")
    if not upload.folder.is_dir():
        raise Unavailable("The upload is not on this machine. Every machine must share the home's uploads folder.")
    return files


def remove(upload_id: object) -> None:
    upload = Upload(id=uuid.UUID(str(upload_id)))
    Upload.objects.filter(id=upload.id).delete()
    shutil.rmtree(upload.folder, ignore_errors=True)


def remove_expired() -> None:
    """Folders are listed first: one that is made meanwhile already has its row."""
    folders = list(settings.UPLOADS.glob("*"))
    Upload.objects.filter(expires_at__lte=timezone.now()).delete()
    kept = {upload.folder for upload in Upload.objects.all()}
    for folder in folders:
        if folder not in kept:
            shutil.rmtree(folder, ignore_errors=True)
