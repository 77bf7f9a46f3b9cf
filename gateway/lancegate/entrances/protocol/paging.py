"""A page of a listing. The token is the last name that was given, so a change between pages shifts nothing."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from lancegate.core.paging import take_page
from lancegate.entrances.protocol.calls import Call

Item = TypeVar("Item")

_EVERYTHING = 2**31


def page_token(call: Call) -> str:
    return call.either("page_token").text("page_token") or ""


def page_reply(call: Call, key: str, items: Iterable[Item], token: Callable[[Item], str] = str) -> dict[str, Any]:
    """``items`` are those that follow the request's token, in order. With no limit, all of them are one page."""
    limit = call.either("limit").integer("limit", maximum=2**64 - 1)
    page = take_page(items, min(limit or _EVERYTHING, _EVERYTHING), token)
    return {key: page.items} | ({} if page.next_after is None else {"page_token": page.next_after})
