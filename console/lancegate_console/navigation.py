"""The sidebar and a table's tabs, gathered from the screens. What a user may not use is left out."""

import functools
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

from lancegate.core.actions import SERVER_ACTIONS, Action
from lancegate.core.caller import Caller
from lancegate.core.modules import gather
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate_console.pages import caller_of


@dataclass(frozen=True)
class Link:
    """``route`` is a URL name. Lower ``order`` comes first, and ``icon`` is a Lucide name."""

    label: str
    route: str
    icon: str
    order: int
    needs: Action | None = None


@functools.cache
def _links(kind: str) -> list[Link]:
    return sorted(gather("lancegate_console.screens", kind), key=lambda link: link.order)


def sections_for(caller: Caller) -> list[Link]:
    return [link for link in _links("sections") if link.needs is None or decisions.may(caller, link.needs)]


def tabs_for(caller: Caller, table: TableRef) -> list[Link]:
    def is_usable(link: Link) -> bool:
        return link.needs is None or decisions.may(caller, link.needs, None if link.needs in SERVER_ACTIONS else table)

    return list(filter(is_usable, _links("tabs")))


def context(request: HttpRequest) -> dict[str, Any]:
    caller = caller_of(request)
    return {"caller": caller, "sections": functools.partial(sections_for, caller)} if caller else {}
