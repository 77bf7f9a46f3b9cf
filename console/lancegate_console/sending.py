"""Hidden fields in each posted form: an id that makes it idempotent, and the page's state, to detect stale forms.

``{% csrf_token %}`` is replaced by a tag that adds these, so no form can leave them out.
"""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django import forms, template
from django.conf import settings
from django.contrib import messages
from django.db.models import Model
from django.http import HttpRequest, HttpResponseBase, QueryDict
from django.utils.html import format_html_join

from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.core.guards import Expected, State
from lancegate.core.json_text import parse_json
from lancegate.records import row_states
from lancegate.services.writes import repeated_requests
from lancegate_console import baselines

ID, SHOWN, BASELINE = "_form", "_shown", "_baseline"
CHANGED = "This has changed since the page was opened, so nothing was done. Check it as it is now, and confirm again."
_TOO_OLD = "This page was opened long ago, and its form may have been sent already. Check it, and confirm again."
_MESSAGES = "x-lancegate-messages"

Row = TypeVar("Row", bound=Model)

register = template.Library()


@dataclass
class Sending:
    """One request to a page: what it posted, and what the reply shows."""

    user: str = ""
    posted: QueryDict = field(default_factory=QueryDict)
    only_reads: bool = False
    caller: Caller | None = None
    states: dict[str, State] = field(default_factory=dict)
    baseline: baselines.Baseline | None = None
    was_refused: bool = False  # the view raised ``Changed``: the state differed when it came to make the change
    has_acted: bool = False

    def expected(self) -> Expected:
        return Expected(self.posted.get(SHOWN, "").split())

    def check_user(self) -> None:
        user = self.posted.get(ID, "").split(" ", 2)[-1]  # the name comes last, and may hold spaces
        if user not in ("", self.user):
            raise Conflict(f"That page was opened by {user}, and you are now {self.user}. Nothing was done.")

    def objection(self) -> str | None:
        """Why the posted form must be shown again, if it must: the state has changed, or the form is too old."""
        if self.was_refused or not all(map(self.expected().admits, self.states.values())):
            return CHANGED
        drawn_at = self.posted.get(ID, "").partition(" ")[0][:12]
        is_forgotten = drawn_at.isdecimal() and time.time() - int(drawn_at) > settings.REPLAY_SECONDS
        return _TOO_OLD if is_forgotten and not self.only_reads else None


_current: ContextVar[Sending] = ContextVar("sending")


def current() -> Sending:
    return _current.get(Sending())


@contextmanager
def begun(sending: Sending) -> Iterator[None]:
    token = _current.set(sending)
    try:
        yield
    finally:
        _current.reset(token)


def shows(*states: State) -> None:
    """Record the states that the page shows, so that its forms are refused if those change.

    Call it before ``attempt`` or ``confirm``.
    """
    current().states.update({state.kind: state for state in states})


def shows_row(row: Row) -> Row:
    shows(row_states.state_of(row))
    return row


def draws(form: forms.Form) -> None:
    """Record the form's initial values as the page's baseline. ``attempt`` calls this itself."""
    current().baseline = baselines.of(form)


def catch_up(form: forms.Form) -> str | None:
    """If a posted form is stale, update the fields that the user did not edit, and return a message on what changed."""
    sending = current()
    draws(form)
    if not (form.is_bound and sending.posted.get(BASELINE)):
        return sending.objection() if form.is_bound else None
    before = parse_json(sending.posted.get(BASELINE, ""))
    if not baselines.is_baseline(before):
        raise InvalidInput("The form is damaged. Open its page again.")
    if before == sending.baseline:
        return sending.objection()
    return " ".join([CHANGED, *baselines.merge(form, before)])


def once(request: HttpRequest, caller: Caller, view: Callable[[Caller], HttpResponseBase]) -> HttpResponseBase:
    """Run the view once per form. A double click or a reload gets the first response, with its flash messages."""
    sending = current()
    if ID not in sending.posted or sending.only_reads:
        return view(caller)

    def handle(caller: Caller) -> HttpResponseBase:
        response = view(caller)
        if "location" in response:
            sending.has_acted = True
            response[_MESSAGES] = json.dumps([(each.level, str(each)) for each in messages.get_messages(request)])
        return response

    response = repeated_requests.once(request, caller, handle, lambda: sending.has_acted, has_id_in_body=True)
    if _MESSAGES in response:
        list(messages.get_messages(request))  # avoid duplicates: the browser may hold the first response's messages
        for level, text in json.loads(response[_MESSAGES]):
            messages.add_message(request, level, text)
        del response[_MESSAGES]
    return response


@register.simple_tag(takes_context=True)
def csrf_token(context: Any) -> str:
    sending = current()
    values = {
        "csrfmiddlewaretoken": context.get("csrf_token"),
        ID: sending.user and f"{int(time.time())} {secrets.token_urlsafe(12)} {sending.user}",
        SHOWN: " ".join(state.tag for state in sending.states.values()),
        BASELINE: sending.baseline and json.dumps(sending.baseline),
    }
    return format_html_join("", '<input type="hidden" name="{}" value="{}">', (v for v in values.items() if v[1]))
