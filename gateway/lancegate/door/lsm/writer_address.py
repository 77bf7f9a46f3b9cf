"""How the writer is found, on this machine or another."""

import hashlib
import ipaddress
import socket

from django.conf import settings

from lancegate.records.jobs import presence
from lancegate.records.lsm.models import WriterAddress

ROLE = "writer"


def publish(address: str, port: int, certificate: bytes | None) -> None:
    """Record this writer's URL. One that listens on every interface is recorded under its host's name.

    Its certificate is seldom issued for that name, so the URL ends in the certificate's fingerprint.
    """
    listening = ipaddress.ip_address(address)
    host = f"[{address}]" if listening.version == 6 else address
    place = f"{socket.gethostname() if listening.is_unspecified else host}:{port}"
    url = f"https://{place}{_fingerprint(certificate)}" if certificate else f"http://{place}"
    here = {"url": url, "is_loopback": listening.is_loopback}
    WriterAddress.objects.update_or_create(machine=presence.machine(), defaults=here)


def is_a_writers(certificate: bytes) -> bool:
    return WriterAddress.objects.filter(url__endswith=_fingerprint(certificate)).exists()


def _fingerprint(certificate: bytes) -> str:
    return f"#{hashlib.sha256(certificate).hexdigest()}"


def find() -> str:
    """Return a writer's URL. All processes prefer the same writer, since handing buckets over is safe but slow.

    The order is: the oldest that other machines can reach, then this machine's own, then any other on this host.
    """
    if settings.WRITER_URL:
        return str(settings.WRITER_URL)
    living = set(presence.present().filter(role=ROLE).values_list("host", flat=True))
    writers = WriterAddress.objects.filter(machine__in={presence.machine(), *living}).order_by("started_at")

    def rank(writer: WriterAddress) -> tuple[bool, bool, bool]:
        is_another_machines = writer.is_loopback and writer.machine != presence.machine()
        return writer.machine not in living, writer.is_loopback, is_another_machines

    if (chosen := min(writers, key=rank, default=None)) is None:
        raise ConnectionError("No writer process is running.")
    return chosen.url


def has_rivals() -> bool:
    return presence.present().filter(role=ROLE).exclude(host=presence.machine()).exists()
