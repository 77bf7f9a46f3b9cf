"""Tries a store before a catalog is put on it."""

import uuid

from lancegate.core.errors import InvalidInput, Unavailable
from lancegate.engine.storage.s3 import S3Files, StoreRefused

_READ_ONLY = {"AccessDenied", "403", "MethodNotAllowed"}


class WrongRegion(InvalidInput):
    def __init__(self, refusal: StoreRefused) -> None:
        super().__init__(refusal.message, field=refusal.setting)
        self.region = refusal.region


def is_writable(root: S3Files, *, write: bool) -> bool:
    doing, name = "list the root", f".lancegate-probe-{uuid.uuid4().hex}"
    try:
        root.exists()
        doing = "write under the root"
        if not write or not _may_create(root, name):
            return False
        try:
            is_honoured = not root.create(name, b"second") and root.read(name) == b"first"
            is_reached = is_honoured and root.is_read_by_lance(name)
        finally:
            doing = "delete under the root"
            root.delete(name)
    except StoreRefused as error:
        if error.region:
            raise WrongRegion(error) from None
        raise InvalidInput(f"Cannot {doing}. {error.message}", field=error.setting) from None
    except Unavailable as error:
        reason = error.message.removesuffix(" Try again.")
        raise InvalidInput(f"Cannot {doing}. {reason}", field="s3.endpoint") from None
    if not is_honoured:
        message = "The store ignores conditional writes (If-None-Match), so two writers could lose a commit."
        raise InvalidInput(message, field="s3.endpoint")
    if not is_reached:
        message = "The store takes these settings from boto3, but Lance cannot read with them. Check s3.pathStyle."
        raise InvalidInput(message, field="s3.endpoint")
    return True


def _may_create(root: S3Files, name: str) -> bool:
    try:
        root.create(name, b"first")
    except StoreRefused as error:
        if error.reason not in _READ_ONLY:
            raise
        return False
    return True
