"""The sidebar and a table's tabs, gathered from the screens. What a user may not use is left out."""

import functools
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

from lancegate.core.actions import SERVER_ACTIONS, Action
from lancegate.core.caller import Caller
from lancegate.core.modules import gather
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.core.processes import changes
from lancegate.door.access import decisions
from lancegate.records.catalog.models import Catalog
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


def offers(caller: Caller, action: Action, ref: TableRef | NamespaceRef, *, unrestricted: bool = False) -> bool:
    """Whether to show a control for a change: the user may make it, and the catalog takes changes."""
    return not _is_read_only(ref.catalog) and decisions.may(caller, action, ref, unrestricted=unrestricted)


@changes.cached_until_change
def _is_read_only(catalog: str) -> bool:
    return Catalog.objects.filter(name=catalog, read_only=True).exists()


def sections_for(caller: Caller) -> list[Link]:
    return [link for link in _links("sections") if link.needs is None or decisions.may(caller, link.needs)]


def tabs_for(caller: Caller, table: TableRef) -> list[Link]:
    def is_usable(link: Link) -> bool:
        if link.needs is None:
            return True
        return decisions.may(caller, link.needs) if link.needs in SERVER_ACTIONS else offers(caller, link.needs, table)

    return list(filter(is_usable, _links("tabs")))


def context(request: HttpRequest) -> dict[str, Any]:
    caller = caller_of(request)
    return {"caller": caller, "sections": functools.partial(sections_for, caller)} if caller else {}
