"""Encrypts with keys that come from the server's secret key."""

from base64 import urlsafe_b64encode

from cryptography.fernet import Fernet
from django.utils.crypto import salted_hmac


def cipher_for(purpose: str, secret: bytes = b"") -> Fernet:
    """A cipher that reads only what was encrypted for the same purpose, and with the same ``secret``."""
    return Fernet(urlsafe_b64encode(salted_hmac(purpose, secret, algorithm="sha256").digest()))
