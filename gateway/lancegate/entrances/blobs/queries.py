"""Reads the query string of ``/admin/lance/blob``."""

import functools
import mimetypes
import re
import unicodedata
from typing import NamedTuple
from urllib.parse import parse_qsl, quote

from lancegate.core.errors import InvalidInput
from lancegate.core.names import At, TableRef
from lancegate.services.blobs import blob_links
from lancegate.services.blobs.blob_links import ColumnAddress, Signer

_WHOLE_NUMBER = re.compile(r"[0-9]{1,19}")
_UNSAFE_IN_QUOTES = re.compile(r'[^ -~]|["\\/%;]')
_UNSAFE_ANYWHERE = re.compile(r"[\x00-\x1f\x7f-\x9f/\\\u202a-\u202e\u2066-\u2069]")
_CACHED_LENGTH = 1000


class BlobQuery(NamedTuple):
    where: ColumnAddress
    key: str
    signer: Signer | None = None  # set for a signed link
    range: bytes | None = None  # ``offset`` and ``length``, as the value of a Range header
    disposition: bytes | None = None
    save_as: str | None = None


def parse_query(query_string: bytes) -> BlobQuery:
    return (_parse_cached if len(query_string) < _CACHED_LENGTH else _parse)(query_string)


def parameters(query_string: bytes) -> dict[str, str]:
    try:
        pairs = parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict", max_num_fields=100)
    except ValueError as error:
        raise InvalidInput("The query string is not UTF-8, or has over 100 parameters.") from error
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise InvalidInput(f"The parameter {name} is given twice, with different values.")
        if "\0" in value:
            raise InvalidInput(f"The parameter {name} holds a NUL.")
    return values


def point_in_history(values: dict[str, str]) -> At:
    return At(_number(values, "version"), values.get("tag") or None, values.get("branch") or None)


def _parse(query_string: bytes) -> BlobQuery:
    values = parameters(query_string)
    disposition = content_disposition(values["filename"]) if values.get("filename") else None
    save_as = None if disposition else values.get("save_as")
    if "link" in values:
        signer, where, key = blob_links.read_token(values["link"])
        return BlobQuery(where, key, signer, _range(values), disposition, save_as)
    for name in ("table", "column", "key_column", "key_value"):
        if name not in values or (not values[name] and name != "key_value"):
            raise InvalidInput(f"The parameter {name} is missing.")
    where = _address(values["table"], values["column"], values["key_column"], point_in_history(values))
    return BlobQuery(where, values["key_value"], None, _range(values), disposition, save_as)


_parse_cached = functools.lru_cache(maxsize=16_384)(_parse)


@functools.lru_cache(maxsize=1024)
def _address(table: str, column: str, key_column: str, at: At) -> ColumnAddress:
    """Cached so that equal addresses are mostly one object, which compares at once."""
    return ColumnAddress(TableRef.parse(table), column, key_column, at)


def _number(values: dict[str, str], name: str) -> int | None:
    if name not in values:
        return None
    if not _WHOLE_NUMBER.fullmatch(values[name]):
        raise InvalidInput(f"{name} must be a whole number, 0 or more, not {values[name][:50]!r}.")
    return int(values[name])


def _range(values: dict[str, str]) -> bytes | None:
    offset, length = _number(values, "offset"), _number(values, "length")
    if length == 0:
        raise InvalidInput("length must be at least 1.")
    if length is None:
        return None if offset is None else b"bytes=%d-" % offset
    return b"bytes=%d-%d" % (offset or 0, (offset or 0) + length - 1)


def inline_disposition(name: str, media_type: str) -> bytes:
    """An inline Content-Disposition. A name with no extension gets the media type's, as browsers do not add one."""
    ending = "" if "." in name else mimetypes.guess_extension(media_type.partition(";")[0], strict=False) or ""
    return content_disposition(name[:240] + ending, "inline")


def content_disposition(filename: str, kind: str = "attachment") -> bytes:
    """The name as RFC 8187 encodes it, after a plain ASCII form for clients that do not read that."""
    name = _UNSAFE_ANYWHERE.sub("_", filename[:255])
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    plain = _UNSAFE_IN_QUOTES.sub("_", unaccented)
    return f"{kind}; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}".encode()
