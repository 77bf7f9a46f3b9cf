"""Users, their keys, and groups."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.records.iam.models import Group, User
from lancegate.services.people import api_keys, policies
from lancegate.services.people import users as people
from lancegate_console import fields, sending
from lancegate_console.attributes import Attributes
from lancegate_console.navigation import Link
from lancegate_console.pages import asked_page, attempt, confirm, editing, form_page, page, route, submitted


def user_choices(**options: Any) -> fields.Choices:
    return fields.Choices(lambda: User.objects.order_by("name").values_list("name", flat=True), **options)


def group_choices(**options: Any) -> fields.Choices:
    return fields.Choices(lambda: Group.objects.order_by("name").values_list("name", flat=True), **options)


class UserForm(forms.Form):
    attributes = Attributes(required=False, help_text="A row filter reads the attribute tenant as ${user.tenant}.")
    groups = group_choices(required=False)
    password = fields.password(
        "new-password", required=False, empty_value=None, help_text="For the console. A key works without one."
    )
    is_admin = forms.BooleanField(required=False, label="Admin: may do everything")


class NewUserForm(UserForm):
    name = forms.CharField()
    field_order = ["name"]


class ChangeUserForm(UserForm):
    is_active = forms.BooleanField(
        required=False,
        label="Enabled",
        help_text="Disabling ends their sessions, and pauses their keys until you enable them.",
    )
    revoke_keys = forms.BooleanField(
        required=False, label="Revoke all their API keys", help_text="A new password alone leaves keys working."
    )


class GroupForm(forms.Form):
    name = forms.CharField()
    users = user_choices(required=False, label="Members")


@page("people", "users")
def users(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = asked_page(request, people.list_users(caller))
    return render(request, "people/users.html", {"page": found})


@page("people/new-user", "user-new")
def new_user(request: HttpRequest, caller: Caller) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        return redirect("user", people.create_user(caller, **given).name)

    decisions.require_to_look(caller, Action.MANAGE_IAM, "user form")
    form = NewUserForm(submitted(request))
    return form_page(request, form, save, section="People", title="New user", button="Create", back=reverse("users"))


@page("people/users/<name>", "user")
def user(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        auth.update_session_auth_hash(request, people.change_user(caller, name, **given))
        messages.success(request, f"Saved {name}.")
        return redirect("user", name)

    decisions.require_to_look(caller, Action.MANAGE_IAM, f"read the user {name}")
    person = sending.shows_row(people.get_user(caller, name))
    initial = vars(person) | {"groups": [group.name for group in person.groups.all()], "password": ""}
    form = ChangeUserForm(submitted(request), initial=initial)
    context: dict[str, Any] = {"person": person, "form": form, "keys": api_keys.list_keys(caller, name)}
    context["policies"] = policies.reaching(person)
    return attempt(form, save) or render(request, "people/user.html", context)


@page("people/users/<name>/delete", "user-delete")
def delete_user(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    sending.shows_row(people.get_user(caller, name))
    keys = api_keys.list_keys(caller, name).count()
    return confirm(
        request,
        title=f"Delete the user {name}?",
        consequence=f"Their keys ({keys}), signed links and sessions stop working at once.",
        back=reverse("users"),
        action=partial(people.delete_user, caller, name),
    )


@page("people/groups", "groups")
def groups(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = asked_page(request, people.list_groups(caller))
    return render(request, "people/groups.html", {"page": found})


@route("people/new-group", "group-new")
@page("people/groups/<name>", "group")
def group(request: HttpRequest, caller: Caller, name: str | None = None) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        (people.change_group if name else people.create_group)(caller, **given)

    decisions.require_to_look(caller, Action.MANAGE_IAM, "group form")
    members = [member.name for member in sending.shows_row(people.get_group(caller, name)).users.all()] if name else []
    form = GroupForm(submitted(request), initial={"name": name, "users": members})
    return form_page(request, form, save, **editing(form, "group", name, section="People", back=reverse("groups")))


@page("people/groups/<name>/delete", "group-delete")
def delete_group(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    members = sending.shows_row(people.get_group(caller, name)).users.count()
    return confirm(
        request,
        title=f"Delete the group {name}?",
        consequence=f"The group's policies, allows and denies alike, stop applying to its members ({members}).",
        back=reverse("groups"),
        action=partial(people.delete_group, caller, name),
    )


sections = [Link("People", "users", "users", 60, Action.MANAGE_IAM)]
