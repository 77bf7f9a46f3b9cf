"""Signs a JSON document with a key that comes from the server's, so that anyone with the public half can check it."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from django.utils.crypto import salted_hmac


def _key(purpose: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(salted_hmac("lancegate.signing", purpose, algorithm="sha256").digest())


def _content(document: Mapping[str, Any]) -> bytes:
    unsigned = {name: value for name, value in document.items() if name != "signature"}
    return json.dumps(unsigned, sort_keys=True, separators=(",", ":")).encode()


def public_key(purpose: str) -> str:
    return b64encode(_key(purpose).public_key().public_bytes_raw()).decode()


def signed(purpose: str, document: Mapping[str, Any]) -> dict[str, Any]:
    """The document with ``public_key`` and ``signature`` added."""
    document = {**document, "public_key": public_key(purpose)}
    return {**document, "signature": b64encode(_key(purpose).sign(_content(document))).decode()}


def is_genuine(purpose: str, document: Mapping[str, Any]) -> bool:
    return document.get("public_key") == public_key(purpose) and is_unaltered(document)


def is_unaltered(document: Mapping[str, Any]) -> bool:
    """Whether the signature matches the public key in the document. That key may be anyone's."""
    try:
        key = Ed25519PublicKey.from_public_bytes(b64decode(document["public_key"], validate=True))
        key.verify(b64decode(document["signature"], validate=True), _content(document))
    except (InvalidSignature, KeyError, TypeError, ValueError):
        return False
    return True
