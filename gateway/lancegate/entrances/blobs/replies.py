"""Sends a blob, or the part of it that a request selects, in bounded memory."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from lancegate.core.errors import InvalidInput, PreconditionFailed
from lancegate.door.blobs.descriptions import Blob
from lancegate.door.blobs.finding import Reader
from lancegate.entrances.blobs import conditions
from lancegate.entrances.blobs.asgi import Header, Receive, Send, send_error, send_whole, wait_for_disconnect
from lancegate.entrances.blobs.lookups import in_thread
from lancegate.records.audit import traffic
from lancegate.services.blobs import downloads

ONE_PIECE = 256 * 1024
CHUNK = 128 * 1024
# Larger chunks take less CPU, but a slow reader pins several of them, so only a few downloads at a time get them.
LARGE_CHUNK = 512 * 1024
_large_places = threading.BoundedSemaphore(8)
# Sending to a fast or disconnected client never blocks, so without yielding it would starve the event loop.
BYTES_BETWEEN_YIELDS = 2**20

# Stored HTML or SVG must never run as the console. Shared caches may not store a reply, and others must revalidate.
SAFETY_HEADERS: list[Header] = [
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"sandbox"),
    (b"cache-control", b"private, no-cache"),
]


class RangeNotSatisfiable(InvalidInput):
    status = 416


class BrokenDownload(Exception):
    """The headers have gone out, so the only honest answer left is to drop the connection."""


async def send_blob(
    receive: Receive,
    send: Send,
    blob: Blob,
    *,
    user: str,
    request_headers: Mapping[bytes, bytes],
    asked_range: bytes | None,
    extra_headers: list[Header],
    with_body: bool,
    on_refusal: Callable[[], Awaitable[None]],
) -> tuple[int, int]:
    """Gives the status and the length of the body."""
    etag = blob.etag.encode()
    status, start, stop = conditions.select(request_headers, asked_range, blob.size, etag)
    headers = [*extra_headers, (b"etag", etag), (b"accept-ranges", b"bytes"), (b"x-blob-size", b"%d" % blob.size)]
    if status == 304:
        await send_whole(send, status, headers)
    elif status == 412:
        await on_refusal()
        await send_error(send, PreconditionFailed("The blob's ETag is not one that If-Match names."), headers)
    elif status == 416:
        await on_refusal()
        headers.append((b"content-range", b"bytes */%d" % blob.size))
        await send_error(send, RangeNotSatisfiable(f"The range lies outside {blob.size} bytes."), headers)
    if status > 206:
        return status, 0
    if status == 206:
        headers.append((b"content-range", b"bytes %d-%d/%d" % (start, stop - 1, blob.size)))
    headers += [(b"content-type", blob.media_type.encode()), (b"content-length", b"%d" % (length := stop - start))]
    if not with_body or not length:
        await send_whole(send, status, headers)
        return status, 0

    if length <= ONE_PIECE and (held := blob.held) is not None:
        traffic.served(length)
        await send_whole(send, status, headers, held[start:stop])
        return status, length

    # The first bytes are read before any header goes out, so a missing file or store can still be answered.
    reader = blob.open() if blob.opens_at_once else await in_thread(blob.open)
    try:
        if length <= ONE_PIECE:
            body = reader.read_now(start, length) or await in_thread(partial(reader.read, start, length))
            traffic.served(length)
            await send_whole(send, status, headers, body)
            return status, length
        with downloads.counted(user):
            first = reader.read_now(start, CHUNK) or await in_thread(partial(reader.read, start, CHUNK))
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            del first
            traffic.served(CHUNK)
            await _stream(receive, send, reader, start + CHUNK, stop)
            return status, length
    finally:
        reader.close()


async def _stream(receive: Receive, send: Send, reader: Reader, start: int, stop: int) -> None:
    hung_up = asyncio.create_task(wait_for_disconnect(receive))
    step = LARGE_CHUNK if _large_places.acquire(blocking=False) else CHUNK
    try:
        for number, offset in enumerate(range(start, stop, step), 1):
            length = min(step, stop - offset)
            chunk = reader.read_now(offset, length) or await in_thread(partial(reader.read, offset, length))
            if hung_up.done():
                return
            sending = send({"type": "http.response.body", "body": chunk, "more_body": offset + length < stop})
            del chunk  # a slow reader keeps us waiting, and the server has its own copy
            await sending
            traffic.served(length)
            if number * step % BYTES_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
    except Exception as error:
        if not hung_up.done():
            raise BrokenDownload from error
    finally:
        hung_up.cancel()
        if step == LARGE_CHUNK:
            _large_places.release()
