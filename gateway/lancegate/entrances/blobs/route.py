"""``GET`` and ``HEAD /admin/lance/blob``, as a thin ASGI route in front of Django."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from django.conf import settings
from django.db import DatabaseError
from django.http import parse_cookie

from lancegate.core.errors import InvalidInput, LancegateError, TableUnreadable, Unavailable
from lancegate.door.access.tables import OpenTable
from lancegate.door.blobs.finding import BlobColumn
from lancegate.entrances.blobs import replies
from lancegate.entrances.blobs.asgi import Header, Receive, Scope, Send, send_error, send_whole
from lancegate.entrances.blobs.lookups import OpenColumns, in_thread
from lancegate.entrances.blobs.queries import BlobQuery, inline_disposition, parse_query
from lancegate.records.audit import usage
from lancegate.records.iam.credentials import Credentials, presented_key
from lancegate.services.blobs import blob_links
from lancegate.services.people import sign_in

logger = logging.getLogger(__name__)

PATH = "/admin/lance/blob"
WAY_IN = "blob"

Headers = Mapping[bytes, bytes]
TableHeaders = Callable[[OpenTable, Headers], list[Header]]

_columns = OpenColumns()


async def blob_route(scope: Scope, receive: Receive, send: Send) -> None:
    await serve(scope, receive, send, lambda _: parse_query(scope["query_string"]), replies.SAFETY_HEADERS)


async def serve(
    scope: Scope,
    receive: Receive,
    send: Send,
    parse: Callable[[Headers], BlobQuery],
    reply_headers: list[Header],
    table_headers: TableHeaders | None = None,
) -> None:
    """Answer a request for one blob. Other routes bring their own way of naming it, and headers of their own."""
    started, error_headers = time.perf_counter(), reply_headers
    headers = dict(scope["headers"])
    address = scope["client"][0]
    try:
        try:
            query = parse(headers)
        except InvalidInput:  # an authentication error takes precedence over a bad query
            await in_thread(partial(sign_in.authenticate, credentials_in(headers), WAY_IN, address))
            raise
        if query.disposition:
            reply_headers = [*reply_headers, (b"content-disposition", query.disposition)]
        answer = partial(_answer, scope, receive, send, query, headers, reply_headers, table_headers)
        try:
            user, status, size = await answer()
        # A cleanup may have just deleted the version's files, so retry once.
        except (FileNotFoundError, TableUnreadable):
            user, status, size = await answer()
    except LancegateError as error:
        user, status, size = "", error.status, 0
        await send_error(send, error, error_headers)
    except (OSError, DatabaseError) as error:
        logger.warning("Cannot serve a blob: %s", error)
        user, status, size = "", Unavailable.status, 0
        await send_error(send, Unavailable("The blob cannot be read at the moment."), error_headers)
    usage.note(PATH, user, status, time.perf_counter() - started, size)


async def _answer(
    scope: Scope,
    receive: Receive,
    send: Send,
    query: BlobQuery,
    headers: Headers,
    reply_headers: list[Header],
    table_headers: TableHeaders | None,
) -> tuple[str, int, int]:
    """Gives the user, the status and the length of the body."""
    address = scope["client"][0]
    who = query.signer or (headers.get(b"x-api-key"), headers.get(b"authorization"), headers.get(b"cookie"))
    key = (who, address, query.where)
    lookups = _columns.current(key) or await _columns.open(key, partial(_open_column, query, headers, address))
    if table_headers is not None:
        reply_headers = [*reply_headers, *table_headers(lookups.column.table, headers)]
    blob = lookups.column.remembered(query.key) or await lookups.find(query.key)
    user = lookups.column.table.caller.user
    if blob is None:
        await send_whole(send, 204, reply_headers)
        return user, 204, 0
    if query.save_as:
        reply_headers = [*reply_headers, (b"content-disposition", inline_disposition(query.save_as, blob.media_type))]
    asked_range = headers.get(b"range")

    def note_unsent() -> Awaitable[None]:
        return in_thread(partial(lookups.column.note_unsent, query.key))

    try:
        if asked_range and query.range:
            raise InvalidInput("Give either a Range header or offset and length, not both.")
        status, size = await replies.send_blob(
            receive,
            send,
            blob,
            user=user,
            request_headers=headers,
            asked_range=asked_range or query.range,
            extra_headers=reply_headers,
            with_body=scope["method"] == "GET",
            on_refusal=note_unsent,
        )
    except (LancegateError, OSError):
        await note_unsent()
        raise
    return user, status, size


def _open_column(query: BlobQuery, headers: Headers, address: str) -> BlobColumn:
    with query.where.asking_for([query.key]):
        if query.signer is None:
            return query.where.open(sign_in.authenticate(credentials_in(headers), WAY_IN, address))
        with sign_in.recording_failure(blob_links.WAY_IN, address):
            caller = query.signer.as_caller(address)
        return query.where.open(caller)


def credentials_in(headers: Headers) -> Credentials:
    api_key, authorization, cookie = (
        headers.get(name, b"").decode("latin-1") for name in (b"x-api-key", b"authorization", b"cookie")
    )
    return Credentials(presented_key(api_key, authorization), parse_cookie(cookie).get(settings.SESSION_COOKIE_NAME))
