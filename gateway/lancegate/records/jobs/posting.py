"""One POST to an address that an admin typed, which must not become a way into the server's own network."""

import functools
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx
from django.conf import settings
from django.utils import timezone
from standardwebhooks import Webhook as Signer

from lancegate.core.errors import InvalidInput

MAX_URL_LENGTH = 2000
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_PRIVATE = "is a private address, and LANCEGATE_WEBHOOK_ALLOW_PRIVATE is off."


class NotSent(Exception):
    """No HTTP status came back. The message says why."""


def is_public(address: IPv4Address | IPv6Address) -> bool:
    """Whether the address is public. An IPv6 address that embeds an IPv4 one is judged by the IPv4 address."""
    if isinstance(address, IPv6Address):
        inner = IPv4Address(int(address) % 2**32) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
        if inner is not None:
            return is_public(inner)
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast


def check_url(text: str) -> None:
    """Refuse what could never be sent to. What a name resolves to is only known when connecting."""
    try:
        url = httpx.URL(text)
        host = url.host
    except (httpx.InvalidURL, ValueError) as error:
        raise InvalidInput(f"url: {error}", field="url") from error
    if url.scheme not in ("http", "https") or not host or (url.port or 0) > 65535 or len(text) > MAX_URL_LENGTH:
        raise InvalidInput(f"url: Give an http or https URL of up to {MAX_URL_LENGTH} characters.", field="url")
    if url.userinfo:
        raise InvalidInput("url: Leave out the user and password. Deliveries are signed instead.", field="url")
    with suppress(ValueError):
        if not (is_public(ip_address(host)) or settings.WEBHOOK_ALLOW_PRIVATE):
            raise InvalidInput(f"url: {host} {_PRIVATE}", field="url")


@functools.cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()


def signed_headers(secret: str, message_id: str, body: str) -> dict[str, str]:
    now = timezone.now()
    return {
        "content-type": "application/json",
        "user-agent": f"Lancegate/{settings.VERSION}",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Signer(secret).sign(message_id, now, body),
    }


def post(text: str, headers: Mapping[str, str], body: bytes, *, is_trusted: bool = False) -> int:
    """The status of the reply, whose body is never read. No redirect is followed, and no proxy is used.

    An address that ``is_trusted`` comes from the server's own settings, and may be a private one.
    """
    url = httpx.URL(text)
    name = url.raw_host.decode()
    failure = None
    with httpx.Client(verify=_trust(), trust_env=False, timeout=settings.WEBHOOK_TIMEOUT_SECONDS) as client:
        # We connect to the very address that was checked, so the name cannot resolve differently in between.
        for address in _allowed_addresses(name, is_trusted or settings.WEBHOOK_ALLOW_PRIVATE):
            try:
                with client.stream(
                    "POST",
                    url.copy_with(host=address),
                    headers={**headers, "host": url.netloc.decode()},
                    content=body,
                    extensions={"sni_hostname": name},
                ) as reply:
                    return reply.status_code
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                failure = error
                if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                    break
    raise NotSent(f"{type(failure).__name__}: {failure}")


def _allowed_addresses(name: str, may_be_private: bool) -> list[str]:
    try:
        found = [str(entry[4][0]) for entry in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError) as error:
        raise NotSent(f"Cannot resolve {name}: {error}") from error
    for address in found:
        if not (may_be_private or is_public(ip_address(address))):
            raise NotSent(f"{name} leads to {address}, which {_PRIVATE}")
    return list(dict.fromkeys(found))
