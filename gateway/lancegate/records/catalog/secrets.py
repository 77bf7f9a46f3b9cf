"""The secrets of other services, encrypted under the server's key, so that the database alone gives none away."""

import functools
import json
from collections.abc import Mapping

from cryptography.fernet import InvalidToken

from lancegate.core.ciphers import cipher_for
from lancegate.core.errors import TableUnreadable

_PURPOSE = "lancegate.records.catalog-secrets"


class SecretsLost(TableUnreadable):
    pass


def seal(secrets: Mapping[str, str]) -> str:
    return cipher_for(_PURPOSE).encrypt(json.dumps(secrets).encode()).decode() if secrets else ""


@functools.lru_cache(256)
def unseal(sealed: str) -> Mapping[str, str]:
    if not sealed:
        return {}
    try:
        return dict(json.loads(cipher_for(_PURPOSE).decrypt(sealed)))
    except InvalidToken:
        raise SecretsLost(
            "A secret was saved under another LANCEGATE_SECRET_KEY. An admin must enter it again."
        ) from None
