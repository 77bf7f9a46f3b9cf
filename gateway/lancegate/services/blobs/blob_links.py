"""Signed links: one blob without credentials, for as long as the link lasts and its maker may read the blob."""

import math
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import astuple, dataclass
from datetime import UTC, datetime

from django.conf import settings
from django.core import signing

from lancegate.core.caller import VIEWING_IS_READ_ONLY, Caller
from lancegate.core.errors import Forbidden, InvalidInput, Unauthenticated
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.blobs.finding import BlobColumn, asking_for
from lancegate.records.iam.models import ApiKey, User

WAY_IN = "link"
_SALT = "blob link"


@dataclass(frozen=True, slots=True)
class ColumnAddress:
    """Everything that names a blob, except its key."""

    table: TableRef
    column: str
    key_column: str
    at: At = LATEST

    def open(self, caller: Caller) -> BlobColumn:
        return BlobColumn(caller, self.table, self.at, self.column, self.key_column)

    def asking_for(self, keys: Iterable[str]) -> AbstractContextManager[None]:
        return asking_for(self.table, self.column, self.key_column, keys)


@dataclass(frozen=True, slots=True)
class Signer:
    """Who made a link. The link stops working if that user, or the API key that made it, is removed."""

    user_id: str
    key_id: str | None
    ends: float

    def as_caller(self, address: str) -> Caller:
        if time.time() >= self.ends:
            raise Unauthenticated("The link has expired.")
        user = User.objects.filter(id=self.user_id, is_active=True).first()
        if user is None or (self.key_id and not ApiKey.objects.filter(id=self.key_id).exists()):
            raise Unauthenticated("The user or the key that made this link has been removed.")
        return Caller(user.name, WAY_IN, address, self.key_id, datetime.fromtimestamp(self.ends, UTC))


def make_token(caller: Caller, where: ColumnAddress, key: str, expires_in: int) -> tuple[str, datetime]:
    """The token and its expiry time. The blob must be one that the caller can read now."""
    if not 0 < expires_in <= settings.MAX_LINK_SECONDS:
        message = f"expires_in must be from 1 to {settings.MAX_LINK_SECONDS} seconds (LANCEGATE_MAX_LINK_SECONDS)."
        raise InvalidInput(message, field="expires_in")
    if caller.viewed_by:
        raise Forbidden(VIEWING_IS_READ_ONLY)
    with where.asking_for([key]):
        column = where.open(caller)
    column.get(key)
    ends = min(time.time() + expires_in, caller.expires_at.timestamp() if caller.expires_at else math.inf)
    signer = Signer(str(User.objects.get(name=caller.user).id), caller.key_id, ends)
    claims = [astuple(signer), str(where.table), where.column, where.key_column, astuple(where.at), key]
    return signing.Signer(salt=_SALT).sign_object(claims, compress=True), datetime.fromtimestamp(ends, UTC)


def read_token(token: str) -> tuple[Signer, ColumnAddress, str]:
    try:
        signer, table, column, key_column, at, key = signing.Signer(salt=_SALT).unsign_object(token)
    except signing.BadSignature as error:
        raise Unauthenticated("The link is not valid.") from error
    return Signer(*signer), ColumnAddress(TableRef.parse(table), column, key_column, At(*at)), key
