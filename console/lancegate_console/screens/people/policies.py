"""Policies, as a form or as the JSON behind it, and the question "may this user do this, and why?"."""

import json
from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import NAMESPACE_ACTIONS, SERVER_ACTIONS, Action, Mask
from lancegate.core.caller import Caller
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.records.iam.models import EVERYONE, Group, User
from lancegate.services.people import access, policies, policy_history
from lancegate_console import fields, sending, table_names
from lancegate_console.pages import asked_page, attempt, confirm, editing, page, route, submitted, valid_query
from lancegate_console.screens.people.users import group_choices, user_choices

_EFFECTS = [("allow", "Allow"), ("deny", "Deny"), ("restrict", "Restrict: grant nothing, and narrow what is allowed")]
_STATEMENT_FIELDS = ("effect", "actions", "resources", "row_filter", "masks")


class PolicyForm(forms.Form):
    name = forms.CharField()
    users = user_choices(required=False)
    groups = fields.Choices(
        lambda: [EVERYONE, *Group.objects.order_by("name").values_list("name", flat=True)],
        required=False,
        help_text=f"{EVERYONE} is every user but the admins, and those who come later too.",
    )
    except_groups = group_choices(required=False, help_text="The policy does not apply to their members.")


class JsonForm(PolicyForm):
    statements = fields.Json(rows=16)


class OneStatementForm(PolicyForm):
    effect = forms.ChoiceField(choices=_EFFECTS)
    actions = fields.Choices(list(map(str, Action)), initial=[Action.SELECT])
    resources = table_names.TableLines(
        help_text="One on each line: a table such as lance.public.docs, or lance.sales.*"
    )
    row_filter = fields.Code(required=False, help_text="Only these rows are visible, as in tenant = ${user.tenant}")
    masks = fields.Lines(
        required=False,
        help_text=f"One on each line, as in email: redact or tag:pii: redact. Masks: {', '.join(Mask)}.",
    )

    def clean_masks(self) -> dict[str, str]:
        pairs = [line.rpartition(":") for line in self.cleaned_data["masks"]]
        if not all(column for column, _, _ in pairs):
            raise forms.ValidationError("Write each as a column, a colon and a mask.")
        return {column.strip(): mask.strip() for column, _, mask in pairs}

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        statement = {key: given.pop(key, None) for key in _STATEMENT_FIELDS}
        return given | {"statements": [{key: value for key, value in statement.items() if value}]}


class QuestionForm(forms.Form):
    user = forms.CharField(widget=forms.TextInput({"list": "users", "autocomplete": "off"}))
    action = forms.ChoiceField(choices=[(action, action) for action in Action])
    resource = forms.CharField(required=False, label="Table or namespace", widget=table_names.table_input())

    def is_about_a_table(self) -> bool:
        return self.cleaned_data.get("action") not in (*SERVER_ACTIONS, *NAMESPACE_ACTIONS, Action.USE_MODEL)

    def clean_resource(self) -> str:
        is_looked_up = self.is_about_a_table() and self.cleaned_data.get("action") != Action.CREATE_TABLE
        return table_names.in_full(self, "resource") if is_looked_up else str(self.cleaned_data["resource"])


@page("people/policies", "policies")
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = asked_page(request, policies.list_policies(caller))
    return render(request, "people/policies.html", {"page": found, "deleted": policy_history.deleted_policies(caller)})


@route("people/new-policy", "policy-new")
@page("people/policies/<name>", "policy")
def edit(request: HttpRequest, caller: Caller, name: str | None = None) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        saved = (policies.change_policy if name else policies.create_policy)(caller, **given)
        messages.success(request, f"Saved the policy {saved}. It holds from the next request.")
        return redirect("policies")

    decisions.require_to_look(caller, Action.MANAGE_IAM, "policy form")
    initial: dict[str, Any] = {"users": request.GET.getlist("user"), "resources": request.GET.getlist("table")}
    fits_form = True
    if name:
        policy = sending.shows_row(policies.get_policy(caller, name))
        fits_form = _fits_form(policy.statements)
        initial = _statement_fields(policy.statements[0]) | policy.document()

    def drawn(as_json: bool, data: Any) -> PolicyForm:
        form = (JsonForm if as_json else OneStatementForm)(data, initial=initial)
        form.fields["name"].disabled = bool(name)
        return form

    wants_json = "json" in request.GET or not fits_form
    form = drawn(("statements" in request.POST or not fits_form) if request.POST else wants_json, submitted(request))
    if "switch" not in request.POST:
        if response := attempt(form, save):
            return response
    elif objection := sending.catch_up(form):
        form.add_error(None, objection)
    elif isinstance(form, JsonForm) != wants_json and (data := _in_other_editor(form)):
        sending.draws(form := drawn(wants_json, data))
        form.errors.clear()  # the user only switched editors, and has not finished
    context = editing(form, "policy", name, section="People", back=reverse("policies"))
    return render(
        request,
        "people/policy.html",
        context | {"as_json": isinstance(form, JsonForm), "fits_form": fits_form, "name": name},
    )


def _fits_form(statements: Any) -> bool:
    """Whether the form editor can represent these statements without loss."""
    match statements:
        case [dict(only)] if only.keys() <= set(_STATEMENT_FIELDS):
            actions, resources, masks = (only.get(key) or [] for key in ("actions", "resources", "masks"))
            return (
                any(only.get("effect", "allow") == effect for effect, _ in _EFFECTS)
                and all(isinstance(each, list) for each in (actions, resources))
                and all(each in list(Action) for each in actions)
                and all(isinstance(each, str) for each in resources)
                and (not masks or isinstance(masks, dict))
                and "\n" not in str(only.get("row_filter"))
            )
    return False


def _statement_fields(statement: dict[str, Any]) -> dict[str, Any]:
    return statement | {"masks": [f"{column}: {mask}" for column, mask in (statement.get("masks") or {}).items()]}


def _in_other_editor(form: PolicyForm) -> QueryDict | None:
    """What was typed, as the other editor would send it. None if some of it would be lost, and the form says why."""
    data = QueryDict(mutable=True)
    data.update(form.data)
    if isinstance(form, OneStatementForm):
        if form.has_error("masks"):
            return None
        data["statements"] = json.dumps(form.cleaned_data["statements"], indent=2, ensure_ascii=False)
    elif data.get("statements", "").strip():
        if form.has_error("statements"):
            return None
        if not _fits_form(statements := form.cleaned_data["statements"]):
            form.add_error("statements", "The form holds one plain statement, so this can only be edited as JSON.")
            return None
        for key, value in _statement_fields(statements[0]).items():
            is_text = key != "actions" and isinstance(value, list)
            data.setlist(key, ["\n".join(value)] if is_text else value if isinstance(value, list) else [value or ""])
    return data


@page("people/preview", "policy-preview")
def preview(request: HttpRequest, caller: Caller) -> HttpResponse:
    """How many rows the filters in the unsaved form admit."""
    form = (JsonForm if "statements" in request.POST else OneStatementForm)(request.POST)
    del form.fields["name"]
    return render(request, "people/preview.html", {"previews": access.preview_policy(caller, **valid_query(form))})


@page("people/policies/<name>/delete", "policy-delete")
def delete(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    policy = sending.shows_row(policies.get_policy(caller, name))
    holders = ", ".join(map(str, [*policy.users.all(), *policy.group_names])) or "nobody"
    return confirm(
        request,
        title=f"Delete the policy {name}?",
        consequence=f"Its allows, denies, filters and masks stop applying at once. It is attached to {holders}.",
        back=reverse("policies"),
        action=partial(policies.delete_policy, caller, name),
    )


@page("people/check", "policy-check")
def check(request: HttpRequest, caller: Caller) -> HttpResponse:
    def answer(asked: dict[str, Any]) -> HttpResponse:
        decision = policies.explain(caller, asked["user"], Action(asked["action"]), asked["resource"])
        table = form.is_about_a_table() and asked["resource"] and TableRef.parse(asked["resource"])
        return render(request, "people/check.html", context | {"decision": decision, "asked": asked, "table": table})

    decisions.require_to_look(caller, Action.MANAGE_IAM, "check form")
    form = QuestionForm(request.GET or None)
    context = {"form": form, "users": User.objects.order_by("name").values_list("name", flat=True)}
    return attempt(form, answer) or render(request, "people/check.html", context)
