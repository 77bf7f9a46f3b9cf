"""Policies, as a form or as the JSON behind it, and the question "may this user do this, and why?"."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path, reverse

from lancegate.core.actions import Action, Mask
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.services.people import access, policies
from lancegate_console import fields
from lancegate_console.pages import asked_page, attempt, confirm, editing, page, submitted, valid_query
from lancegate_console.screens.people.users import group_choices, user_choices


class PolicyForm(forms.Form):
    name = forms.CharField()
    users = user_choices(required=False)
    groups = group_choices(required=False)


class JsonForm(PolicyForm):
    statements = fields.Json(rows=16)


class OneStatementForm(PolicyForm):
    effect = forms.ChoiceField(choices=[("allow", "Allow"), ("deny", "Deny")])
    actions = fields.Choices(list(map(str, Action)), initial=[Action.SELECT])
    resources = fields.Lines(help_text="One on each line: a table such as lance.public.docs, or lance.sales.*")
    row_filter = forms.CharField(
        required=False,
        widget=forms.TextInput({"class": "code", "spellcheck": "false"}),
        help_text="Only these rows are visible, as in tenant = ${user.tenant}",
    )
    masks = fields.Lines(required=False, help_text=f"One on each line, as in email: redact. Masks: {', '.join(Mask)}.")

    def clean_masks(self) -> dict[str, str]:
        pairs = [line.rpartition(":") for line in self.cleaned_data["masks"]]
        if not all(column for column, _, _ in pairs):
            raise forms.ValidationError("Write each as a column, a colon and a mask.")
        return {column.strip(): mask.strip() for column, _, mask in pairs}

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        statement = {key: given.pop(key, None) for key in ("effect", "actions", "resources", "row_filter", "masks")}
        return given | {"statements": [{key: value for key, value in statement.items() if value}]}


class QuestionForm(forms.Form):
    user = forms.CharField()
    action = forms.ChoiceField(choices=[(action, action) for action in Action])
    resource = forms.CharField(required=False, label="Table or namespace")


@page
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = asked_page(request, policies.list_policies(caller))
    return render(request, "people/policies.html", {"page": found})


@page
def edit(request: HttpRequest, caller: Caller, name: str | None = None) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        saved = (policies.change_policy if name else policies.create_policy)(caller, **given)
        messages.success(request, f"Saved the policy {saved}. It holds from the next request.")
        return redirect("policies")

    decisions.require_to_look(caller, Action.MANAGE_IAM, "policy form")
    initial: dict[str, Any] = {"users": request.GET.getlist("user"), "resources": request.GET.getlist("table")}
    fits_form = True
    if name:
        policy = policies.get_policy(caller, name)
        first, *others = policy.statements
        fits_form = not others and set(first["actions"]) <= set(Action) and not first.get("keeps_row_filters")
        initial = first | {
            "name": name,
            "users": [user.name for user in policy.users.all()],
            "groups": [group.name for group in policy.groups.all()],
            "statements": policy.statements,
            "masks": [f"{column}: {mask}" for column, mask in (first.get("masks") or {}).items()],
        }
    as_json = "json" in request.GET or not fits_form
    form = (JsonForm if as_json else OneStatementForm)(submitted(request), initial=initial)
    context = editing(form, "policy", name, section="People", back=reverse("policies"))
    context |= {"as_json": as_json, "fits_form": fits_form}
    return attempt(form, save) or render(request, "people/policy.html", context)


@page
def preview(request: HttpRequest, caller: Caller) -> HttpResponse:
    """How many rows the filters in the unsaved form admit."""
    form = (JsonForm if "statements" in request.POST else OneStatementForm)(request.POST)
    del form.fields["name"]
    return render(request, "people/preview.html", {"previews": access.preview_policy(caller, **valid_query(form))})


@page
def delete(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    policy = policies.get_policy(caller, name)
    holders = ", ".join(map(str, [*policy.users.all(), *policy.groups.all()])) or "nobody"
    return confirm(
        request,
        title=f"Delete the policy {name}?",
        consequence=f"Its allows, denies and masks stop applying at once. It is attached to {holders}.",
        back=reverse("policies"),
        action=partial(policies.delete_policy, caller, name),
    )


@page
def check(request: HttpRequest, caller: Caller) -> HttpResponse:
    def answer(asked: dict[str, Any]) -> HttpResponse:
        decision = policies.explain(caller, asked["user"], Action(asked["action"]), asked["resource"])
        return render(request, "people/check.html", {"form": form, "decision": decision})

    decisions.require_to_look(caller, Action.MANAGE_IAM, "check form")
    form = QuestionForm(request.GET or None)
    return attempt(form, answer) or render(request, "people/check.html", {"form": form})


urlpatterns = [
    path("people/policies", listing, name="policies"),
    path("people/new-policy", edit, name="policy-new"),
    path("people/policies/<name>", edit, name="policy"),
    path("people/policies/<name>/delete", delete, name="policy-delete"),
    path("people/preview", preview, name="policy-preview"),
    path("people/check", check, name="policy-check"),
]
