"""Range and conditional requests, as RFC 9110 sections 13 and 14 give them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_RANGE = re.compile(rb"([0-9]*)-([0-9]*)")
_ENTITY_TAG = re.compile(rb'(?:W/)?"[^"]*"')
_BEYOND_ANY_BLOB = 2**64


class Selection(NamedTuple):
    """The status to answer with, and the bytes to send: from ``start`` up to but not including ``stop``."""

    status: int
    start: int = 0
    stop: int = 0


def select(headers: Mapping[bytes, bytes], asked: bytes | None, size: int, etag: bytes) -> Selection:
    """``asked`` is the value of a Range header. Blobs have no modification time, so dates never match."""
    if_match, if_none_match = headers.get(b"if-match"), headers.get(b"if-none-match")
    if if_match is not None and if_match != b"*" and etag not in _ENTITY_TAG.findall(if_match):
        return Selection(412)
    if if_none_match is not None:
        tags = [tag.removeprefix(b"W/") for tag in _ENTITY_TAG.findall(if_none_match)]
        if if_none_match == b"*" or etag in tags:
            return Selection(304)
    if asked is None or headers.get(b"if-range", etag) != etag:
        return Selection(200, 0, size)
    return _select_range(asked, size)


def _select_range(asked: bytes, size: int) -> Selection:
    """A header that is malformed or asks for several separate ranges is ignored, as the RFC allows."""
    whole = Selection(200, 0, size)
    unit, _, specs = asked.partition(b"=")
    spans = [_span(spec.strip(), size) for spec in specs.split(b",") if spec.strip()]
    if unit.lower() != b"bytes" or not spans or None in spans:
        return whole
    satisfiable = sorted(span for span in spans if span is not None and span[0] < span[1])
    if not satisfiable:
        return Selection(416)
    start, stop = satisfiable[0]
    for next_start, next_stop in satisfiable[1:]:
        if next_start > stop:
            return whole
        stop = max(stop, next_stop)
    return Selection(206, start, stop)


def _span(spec: bytes, size: int) -> tuple[int, int] | None:
    match = _RANGE.fullmatch(spec)
    if not match or spec == b"-":
        return None
    first, last = match.groups()
    if not first:
        return max(size - _number(last), 0), size
    if last and _number(last) < _number(first):
        return None
    return _number(first), min(_number(last) + 1, size) if last else size


def _number(digits: bytes) -> int:
    digits = digits.lstrip(b"0") or b"0"
    return int(digits) if len(digits) < 20 else _BEYOND_ANY_BLOB
