"""One page of a listing that is ordered by a key, so that paging loses and repeats nothing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Any, Generic, TypeVar

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from lancegate.core.errors import InvalidInput

Item = TypeVar("Item")


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    next_after: str | None  # pass as ``after`` to get the next page; None on the last


def take_page(items: Iterable[Item], limit: int, key: Callable[[Item], object]) -> Page[Item]:
    taken = list(islice(items, limit + 1))
    return Page(taken[:limit], str(key(taken[limit - 1])) if len(taken) > limit else None)


def all_items(page_after: Callable[[str], Page[Item]], start: str = "") -> Iterator[Item]:
    """Iterate over the items of every page, fetching each page only when it is reached."""
    after: str | None = start
    while after is not None:
        page = page_after(after)
        yield from page.items
        after = page.next_after


def page_of_rows(rows: QuerySet[Any], *, after: str, limit: int) -> Page[Any]:
    """A page of a query that is ordered by one unique field, in either direction."""
    (ordering,) = map(str, rows.query.order_by)
    field = ordering.removeprefix("-")
    if after:
        try:
            rows = rows.filter(**{f"{field}__{'gt' if field == ordering else 'lt'}": after})
        except (ValueError, ValidationError) as error:
            raise InvalidInput(f"after={after[:100]!r} is not a position in this list.") from error
    return take_page(rows[: limit + 1], limit, attrgetter(field))


def all_rows(rows: QuerySet[Any], at_once: int, after: str = "") -> Iterator[Any]:
    """Iterate over such a query a page at a time, so that no query stays open."""
    return all_items(lambda position: page_of_rows(rows, after=position, limit=at_once), after)
