"""The secrets of other services, encrypted under the server's key, so that the database alone gives none away."""

import functools
import json
from base64 import urlsafe_b64encode
from collections.abc import Mapping

from cryptography.fernet import Fernet, InvalidToken
from django.utils.crypto import salted_hmac

from lancegate.core.errors import TableUnreadable


class SecretsLost(TableUnreadable):
    pass


def _cipher() -> Fernet:
    return Fernet(urlsafe_b64encode(salted_hmac("lancegate.records.catalog-secrets", b"", algorithm="sha256").digest()))


def seal(secrets: Mapping[str, str]) -> str:
    return _cipher().encrypt(json.dumps(secrets).encode()).decode() if secrets else ""


@functools.lru_cache(256)
def unseal(sealed: str) -> Mapping[str, str]:
    if not sealed:
        return {}
    try:
        return dict(json.loads(_cipher().decrypt(sealed)))
    except InvalidToken:
        raise SecretsLost(
            "A secret was saved under another LANCEGATE_SECRET_KEY. An admin must enter it again."
        ) from None
