"""``catalog.authz``: grants, role bindings and identities. A subject may hold an API key, so it is never echoed."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError

from lancegate.core.errors import InvalidInput, NotFound, Unauthenticated
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.core.paging import take_page
from lancegate.entrances.protocol import ids
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.routing import Handler, Route
from lancegate.records.iam import credentials
from lancegate.records.iam.evaluator import Resource
from lancegate.records.iam.models import Group, User
from lancegate.services.people import grants
from lancegate.services.people.grants import Grant, Subject

Entry = dict[str, Any]

_LARGEST_PAGE = 1000
_LOOKUPS: dict[str, tuple[type[User | Group], str]] = {
    "p": (User, "pk"),
    "P": (User, "name"),
    "g": (Group, "pk"),
    "G": (Group, "name"),
}


def _subject(call: Call, name: str = "subject") -> Subject:
    kind, _, value = call.body.required_text(name).partition(":")
    if kind == "r":
        return value
    if kind == "a":
        with suppress(Unauthenticated):
            holder = credentials.identify(credentials.Credentials(value), call.caller.way_in, call.caller.address)
            return User.objects.get(name=holder.user)
        raise NotFound("No user holds that API key.")
    if kind not in _LOOKUPS:
        call.body.refuse(name, "a name or an id after one of p:, P:, g:, G:, r: and a:")
    model, column = _LOOKUPS[kind]
    with suppress(ValueError, ValidationError, OverflowError):
        if found := model.objects.filter(**{column: value}).first():
            return found
    raise NotFound(f"There is no {model.__name__.lower()} {value[:150]!r}.")


def _holder(call: Call) -> User | Group:
    subject = _subject(call)
    if isinstance(subject, str):
        call.body.refuse("subject", "a principal or a group")
    return subject


def _subject_fields(subject: Subject) -> Entry:
    if isinstance(subject, str):
        return {"subject_id": f"r:{subject}", "subject_name": subject}
    return {"subject_id": f"{'p' if isinstance(subject, User) else 'g'}:{subject.pk}", "subject_name": subject.name}


def _resource(call: Call) -> Resource:
    match call.body.required_text("object").split(":", 2):
        case ["system"]:
            return None
        case ["database", catalog]:
            return NamespaceRef(catalog)
        case ["namespace", catalog, path] if path:
            return NamespaceRef(catalog, tuple(path.split(ids.DELIMITER)))
        case ["table", catalog, path]:
            return ids.table_named([catalog], ids.split_id(path))
    raise InvalidInput("object must be the system, a database, a namespace or a table.")


def _object(resource: Resource) -> str:
    if resource is None:
        return "system"
    catalog, *path = resource.parts
    kind = "table" if isinstance(resource, TableRef) else "namespace"
    return f"{kind}:{catalog}:{ids.DELIMITER.join(path)}" if path else f"database:{catalog}"


def _grant(call: Call) -> Grant:
    return Grant(_subject(call), _resource(call), call.body.required_text("privilege"))


def _page(call: Call, key: str, entries: Iterable[Entry]) -> Entry:
    by_token = {json.dumps(list(entry.values())): entry for entry in entries}
    after = call.body.text("continuation_token") or ""
    limit = min(call.body.integer("max_results") or _LARGEST_PAGE, _LARGEST_PAGE)
    page = take_page(sorted(token for token in by_token if token > after), limit, str)
    return {key: [by_token[token] for token in page.items], "continuation_token": page.next_after}


def list_acl(call: Call) -> Entry:
    found = list(grants.list_grants(call.caller))
    if "subject" in call.body:
        subject = _subject(call)
        found = [grant for grant in found if grant.subject == subject]
    if "object" in call.body:
        resource = _resource(call)
        found = [grant for grant in found if grant.resource == resource]
    entries = (
        {"object": _object(grant.resource), **_subject_fields(grant.subject), "privilege": grant.privilege}
        for grant in found
    )
    return _page(call, "entries", entries)


def list_bindings(call: Call) -> Entry:
    subject, role = _holder(call) if "subject" in call.body else None, call.body.text("role")
    entries = (
        {**_subject_fields(holder), "role": held}
        for holder, held in grants.list_bindings(call.caller)
        if subject in (None, holder) and role in (None, held)
    )
    return _page(call, "bindings", entries)


def _identities(holders: Iterable[User | Group]) -> list[Entry]:
    return [{"id": str(holder.pk), "name": holder.name} for holder in holders]


def describe_principal(call: Call) -> Entry:
    user = _subject(call, "principal")
    if not isinstance(user, User):
        call.body.refuse("principal", "a principal")
    groups = list(user.groups.order_by("name"))
    roles = grants.roles_of(user, *groups)
    return {"principal_id": str(user.pk), "principal_name": user.name, "groups": _identities(groups), "roles": roles}


def describe_group(call: Call) -> Entry:
    group = _subject(call, "group")
    if not isinstance(group, Group):
        call.body.refuse("group", "a group")
    members, roles = _identities(group.users.order_by("name")), grants.roles_of(group)
    return {"group_id": str(group.pk), "group_name": group.name, "principals": members, "roles": roles}


def _route(path: str, handler: Handler) -> Route:
    def for_managers(call: Call) -> object:
        grants.permit_looking(call.caller, path)  # first, or an error would tell a stranger who exists
        return handler(call)

    return Route(
        "POST", f"/admin/authz/{path}", replayed(for_managers) if path.endswith(("/add", "/delete")) else for_managers
    )


routes = [
    _route("acl/list", list_acl),
    _route("acl/add", lambda call: grants.add_grant(call.caller, _grant(call))),
    _route("acl/delete", lambda call: grants.remove_grant(call.caller, _grant(call))),
    _route("role_binding/list", list_bindings),
    _route(
        "role_binding/add", lambda call: grants.add_binding(call.caller, _holder(call), call.body.required_text("role"))
    ),
    _route(
        "role_binding/delete",
        lambda call: grants.remove_binding(call.caller, _holder(call), call.body.required_text("role")),
    ),
    _route("principal", describe_principal),
    _route("group", describe_group),
]
