"""What every posted form carries: an id, so that it acts once, and what its page showed, so that it acts on that.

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
    was_refused: bool = False  # by a guard, where the change was to be made
    has_acted: bool = False

    def expected(self) -> Expected:
        return Expected(self.posted.get(SHOWN, "").split())

    def check_user(self) -> None:
        user = self.posted.get(ID, "").split(" ", 2)[-1]  # the name comes last, and may hold spaces
        if user not in ("", self.user):
            raise Conflict(f"That page was opened by {user}, and you are now {self.user}. Nothing was done.")

    def objection(self) -> str | None:
        """Why the person must be asked again, if they must."""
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
    """Bind the page's forms to these. Call it before ``attempt`` or ``confirm``, with what the page is drawn from."""
    current().states.update({state.kind: state for state in states})


def shows_row(row: Row) -> Row:
    shows(row_states.state_of(row))
    return row


def draws(form: forms.Form) -> None:
    """Bind the page to the form's initial values. ``attempt`` does this."""
    current().baseline = baselines.of(form)


def catch_up(form: forms.Form) -> str | None:
    """If a posted form is out of date, bring what was not typed in it up to date, and say what has changed."""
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
    """A form that is sent again, by a double click or a reload, gets its first reply with the messages of that."""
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
        list(messages.get_messages(request))  # the browser may have taken those of the first reply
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
