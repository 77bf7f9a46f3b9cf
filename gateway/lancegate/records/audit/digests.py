"""What is hashed in the log's chain. Checkpoints that people keep rest on this, so it may never change.

An erasure takes a blob's key out of a sealed record. So a record's digest covers the key only through a hash of it and
a random salt. The erasure puts that hash in the salt's place, after which no guess at the key can be confirmed.
"""

import hashlib
import json
import os
import struct
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from lancegate.core.redaction import ERASED
from lancegate.records.audit.models import Seal

Record = Mapping[str, Any]

SALT_BYTES = 16
PLAIN_FIELDS = (
    *("id", "user", "viewed_by", "action", "outcome", "table", "table_id", "version", "branch", "way_in", "address"),
    *("count", "result", "key", "rows", "before", "after", "column", "key_column", "amends"),
)
FIELDS = (*PLAIN_FIELDS, "time", "detail", "key_value", "salt")
FIRST_HASH = "0" * 64

_EPOCH = datetime.fromtimestamp(0, UTC)
_ENTRY = struct.Struct(">qq32s")
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str).encode


class Entry(NamedTuple):
    id: int
    time: int
    digest: bytes


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def _hash(*values: object) -> bytes:
    return hashlib.sha256(_encode(values).encode()).digest()


def _before_key(record: Record) -> str:
    return str(record["detail"].partition(" = ")[0])


def is_erased(record: Record) -> bool:
    is_blank = (record["key_value"], record["detail"]) == (ERASED, f"{_before_key(record)} = {ERASED}")
    return is_blank and len(record["salt"] or b"") > SALT_BYTES


def _key_hash(record: Record) -> bytes:
    salt = bytes(record["salt"] or b"")
    return salt if is_erased(record) else _hash(salt.hex(), record["key_value"], record["detail"])


def erased(record: Record) -> dict[str, Any]:
    """The fields that take the key out of a record, and leave its digest as it is."""
    # A record from an earlier release has no salt until it is sealed.
    record = {**record, "salt": record["salt"] or os.urandom(SALT_BYTES)}
    return {"key_value": ERASED, "detail": f"{_before_key(record)} = {ERASED}", "salt": _key_hash(record)}


def entry_of(record: Record) -> Entry:
    time = microseconds(record["time"])
    is_of_blob = record["detail"].startswith("blob ")
    said = (
        [_before_key(record), _key_hash(record).hex()] if is_of_blob else [record["detail"], record["key_value"], None]
    )
    return Entry(record["id"], time, _hash(time, *said, *(record[name] for name in PLAIN_FIELDS)))


def packed(entries: list[Entry]) -> bytes:
    return b"".join(_ENTRY.pack(*entry) for entry in entries)


def unpacked(entries: bytes) -> list[Entry]:
    return list(map(Entry._make, _ENTRY.iter_unpack(entries)))


def link(earlier_hash: str, seal: Seal) -> str:
    return _hash(earlier_hash, seal.number, seal.last_id, seal.records, seal.newest, seal.entries_hash).hex()
