"""Who can use a table, viewing the console as one of them, and a user's own account."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import TableRef
from lancegate.door.people import rule_findings
from lancegate.records.iam.credentials import VIEW_AS
from lancegate.services.people import access, api_keys, sign_in, users
from lancegate_console import fields, sending
from lancegate_console.navigation import Link
from lancegate_console.pages import attempt, confirm, page, post, route, submitted
from lancegate_console.table_pages import open_for_reading, render_tab


class PasswordForm(forms.Form):
    current_password = fields.password("current-password")
    new_password = fields.password("new-password", help_text="At least 8 characters.")
    revoke_keys = forms.BooleanField(
        required=False, label="Revoke my API keys too", help_text="They go on working otherwise."
    )


@page("tables/<name>/access", "table-access")
def table_access(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    holders = access.holders(caller, TableRef.parse(name))
    table = open_for_reading(request, caller, name, "describe")
    return render_tab(request, table, "Access", "people/access.html", {"holders": holders})


@page("tables/<name>/confirm-columns", "table-confirm-columns")
def confirm_columns(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    ref = TableRef.parse(name)
    sending.shows(rule_findings.columns_state(caller, ref))
    doubts = [each.message for each in rule_findings.find(caller) if each.resource == ref]
    return confirm(
        request,
        title=f"Confirm the columns of {ref}?",
        consequence=f"{' '.join(doubts)} Once you confirm, columns that are masked only to be safe are shown, and row "
        "filters read the columns that now bear their names. If one of them must stay hidden, "
        "name it in the policy first.",
        button="Confirm",
        back=reverse("overview"),
        action=partial(rule_findings.confirm_columns, caller, ref),
    )


@post("people/users/<name>/view-as", "view-as")
def begin_viewing(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = request.POST.get("table")
    destination = redirect("table-data", TableRef.parse(table)) if table else redirect("catalog")
    request.session[VIEW_AS] = access.view_as(caller, name).user
    return destination


@route("view-as/end", "view-as-end")
@require_POST
def end_viewing(request: HttpRequest) -> HttpResponse:
    request.session.pop(VIEW_AS, None)
    return redirect("catalog")


@page("account", "account")
def account(request: HttpRequest, caller: Caller) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        user = sign_in.change_own_password(
            caller, given["current_password"], given["new_password"], revoke_keys=given["revoke_keys"]
        )
        auth.update_session_auth_hash(request, user)
        messages.success(request, "Your password is changed, and your other sessions have ended.")
        return redirect("account")

    form = PasswordForm(submitted(request))
    person = users.get_user(caller, caller.user)
    context = {"person": person, "form": form, "keys": api_keys.list_keys(caller, caller.user)}
    return attempt(form, save) or render(request, "people/account.html", context)


tabs = [Link("Access", "table-access", "shield", 80, Action.MANAGE_IAM)]
