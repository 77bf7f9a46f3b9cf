"""Rows that people name, such as users, policies, webhooks and sinks: checking a name, taking it and finding it."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import quote

from django.db import IntegrityError, transaction

from lancegate.core.actions import Action
from lancegate.core.caller import SYSTEM_USER, Caller
from lancegate.core.errors import AlreadyExists, InvalidInput, NotFound
from lancegate.door.access import decisions
from lancegate.records.iam.models import EVERYONE, Group, Policy, User
from lancegate.records.iam.principals import principal_of
from lancegate.records.jobs import owners
from lancegate.records.jobs.models import Schedule, Trigger, Webhook
from lancegate.records.sinks.models import Sink

Named = TypeVar("Named", User, Group, Policy, Schedule, Trigger, Webhook, Sink)
Managed = TypeVar("Managed", Webhook, Sink)

MAX_LENGTH = 150
_NAME = re.compile(rf"\w[\w.@+-]{{0,{MAX_LENGTH - 1}}}")
_LIKE_AN_ESCAPE = re.compile(r"%(?=[0-9A-F]{2})")


def check_name(name: str, kind: str) -> None:
    if kind == "user" and name.casefold() == SYSTEM_USER:
        raise InvalidInput(f"The name {name!r} belongs to the server's own upkeep.", field="name")
    if kind == "group" and name == EVERYONE:
        raise InvalidInput(f"{name!r} cannot name a group, as in a policy it stands for every user.", field="name")
    if kind in ("user", "group"):  # an identity provider has its own rules for these
        if not 0 < len(name) <= MAX_LENGTH or name != _escaped(name):
            raise InvalidInput(
                f"{name[:200]!r} cannot name a {kind}. Use up to {MAX_LENGTH} printable characters, "
                "with no / and no space at either end.",
                field="name",
            )
    elif not _NAME.fullmatch(name):
        raise InvalidInput(
            f"{name[:200]!r} cannot name a {kind}. Use up to {MAX_LENGTH} letters, digits and _ . @ + -, "
            "starting with a letter or a digit.",
            field="name",
        )


def usable_name(text: str) -> str:
    """A provider's text as a user's or a group's name. No two texts give the same one."""
    name = _escaped(_LIKE_AN_ESCAPE.sub("%25", text))
    if len(name) <= MAX_LENGTH:
        return name
    digest = f"%7E{hashlib.sha256(name.encode()).hexdigest()[:16]}"  # ~ is never escaped, so no short text gives this
    return name[: MAX_LENGTH - len(digest)] + digest


def _escaped(text: str) -> str:
    """Percent-encode what is invisible, or cannot be part of one URL path segment."""

    def escaped(at: int, letter: str) -> str:
        is_plain = letter.isprintable() and letter != "/" and (letter != " " or 0 < at < len(text) - 1)
        return letter if is_plain else quote(letter, safe="", errors="surrogatepass")

    return "%2E" * len(text) if text in (".", "..") else "".join(map(escaped, range(len(text)), text))


def as_part_of_name(name: str) -> str:
    """A user's or group's name, reduced to the characters that other names allow. Two names may collide."""
    return re.sub(r"[^\w.@+-]", "_", name)


@contextmanager
def taking(name: str, kind: str) -> Iterator[None]:
    """A transaction in which to save a row whose name must be unique."""
    try:
        with transaction.atomic():
            yield
    except IntegrityError as error:
        raise AlreadyExists(f"The {kind} {name!r} already exists.", field="name") from error


def save_new(row: User | Group | Policy) -> None:
    kind = type(row).__name__.lower()
    check_name(row.name, kind)
    with taking(row.name, kind):
        row.save(force_insert=True)


def named(model: type[Named], name: str, *, to_change: bool = False) -> Named:
    """The row of this name. ``to_change`` locks it until the transaction ends, so that no change undoes another."""
    row = (model.objects.select_for_update() if to_change else model.objects.all()).filter(name=name).first()
    if row is None:
        raise NotFound(f"There is no {model.__name__.lower()} {name!r}.")
    return row


def all_named(model: type[Named], names: Sequence[str], field: str) -> list[Named]:
    rows = list(model.objects.filter(name__in=names))
    if missing := sorted(set(names) - {row.name for row in rows}):
        raise InvalidInput(f"There is no {model.__name__.lower()} {missing[0]!r}.", field=field)
    return rows


def to_manage(caller: Caller, model: type[Managed], name: str, verb: str) -> Managed:
    """The named row, if the caller is its owner or an admin. Nobody else may change it, as it runs as its owner."""
    detail = f"{verb} the {model.__name__.lower()} {name}"
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=detail)
    row = named(model, name)
    if not (owners.owns(caller, row) or principal_of(caller).is_admin):
        decisions.refuse(caller, Action.MANAGE_CATALOGS, None, f"Only {row.user} or an admin may do that.", detail)
    return row
