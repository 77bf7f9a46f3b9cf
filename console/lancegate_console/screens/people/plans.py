"""Users, groups and policies as a file, and a policy's history. Neither changes anything before its plan is shown."""

from itertools import zip_longest

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, Forbidden, InvalidInput
from lancegate.services.people import iam_plans, policy_history
from lancegate_console import fields, sending
from lancegate_console.pages import attempt, page, submitted


class FileForm(forms.Form):
    file = fields.Code(rows=24, strip=False, help_text="Edit it, or paste your own. It holds no password or key.")
    prune = forms.BooleanField(required=False, label="Delete what is missing from the file's sections")


@page("people/as-code", "iam-file")
def as_code(request: HttpRequest, caller: Caller) -> HttpResponse:
    def apply(_: object) -> HttpResponse:
        assert plan is not None
        iam_plans.apply(caller, plan)
        messages.success(request, "Applied the file. It holds from the next request.")
        return redirect("iam-file")

    form, plan = FileForm(submitted(request), initial={"file": iam_plans.export(caller)}), None
    if form.is_valid():
        try:
            plan = iam_plans.plan_file(caller, **form.cleaned_data)
        except (InvalidInput, Conflict, Forbidden) as error:
            form.add_error(None, error.message)
        else:
            sending.shows(plan.state)
            if "apply" in request.POST and (response := attempt(form, apply, is_draft=True)):
                return response
    return render(request, "people/as_code.html", {"form": form, "plan": plan})


@page("people/as-code/download", "iam-download")
def download(request: HttpRequest, caller: Caller) -> HttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="iam.yaml"'}
    return HttpResponse(iam_plans.export(caller), "application/yaml; charset=utf-8", headers=headers)


@page("people/policies/<name>/history", "policy-history")
def history(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    revisions = list(policy_history.list_revisions(caller, name))
    shown = [
        (revision, iam_plans.diff("policies", earlier.document if earlier else None, revision.document))
        for revision, earlier in zip_longest(revisions, revisions[1:])
    ]
    context = {"name": name, "revisions": shown, "exists": revisions[0].document is not None}
    return render(request, "people/policy_history.html", context)


@page("people/policies/<name>/history/<int:number>", "policy-go-back")
def go_back(request: HttpRequest, caller: Caller, name: str, number: int) -> HttpResponse:
    def apply(_: object) -> HttpResponse:
        iam_plans.apply(caller, plan)
        messages.success(request, f"The policy {name} is again as it was in revision {number}.")
        return redirect("policy-history", name)

    form, plan = forms.Form(submitted(request)), iam_plans.plan_going_back(caller, name, number)
    sending.shows(plan.state)
    context = {"form": form, "plan": plan, "name": name, "number": number}
    return attempt(form, apply) or render(request, "people/go_back.html", context)
