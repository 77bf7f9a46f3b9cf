"""The audit log's seals: making a checkpoint, and verifying the log against one."""

import json
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.records.audit.models import Seal
from lancegate.services.people import audit_chain, audit_forwarding
from lancegate_console.pages import attempt, page, submitted


class _Pasted(forms.JSONField):
    def prepare_value(self, value: Any) -> Any:
        """Django would draw an empty box as null."""
        return "" if value is None else super().prepare_value(value)


class VerifyForm(forms.Form):
    checkpoint = _Pasted(
        required=False,
        widget=forms.Textarea({"rows": 9, "class": "code", "spellcheck": "false"}),
        help_text="Paste one that you kept. Without it, a log that was changed and then sealed anew would pass.",
    )


@page("audit/verify", "audit-verify", post_reads=True)
def verify(request: HttpRequest, caller: Caller) -> HttpResponse:
    def check(given: dict[str, Any]) -> None:
        context["verdict"] = audit_chain.verify(caller, given["checkpoint"])

    decisions.require_to_look(caller, Action.READ_AUDIT, "")
    context: dict[str, Any] = {
        "form": VerifyForm(submitted(request)),
        "seal": Seal.objects.defer("entries").order_by("number").last(),
        "destinations": audit_forwarding.destinations(),
    }
    attempt(context["form"], check, is_draft=True)
    return render(request, "people/audit_chain.html", context)


@page("audit/checkpoint", "audit-checkpoint", post_reads=True)
def checkpoint(request: HttpRequest, caller: Caller) -> HttpResponse:
    if request.method != "POST":
        return redirect("audit-verify")
    made = audit_chain.make_checkpoint(caller)
    saved_as = {"content-disposition": f'attachment; filename="checkpoint-{made["seal"]}.json"'}
    return HttpResponse(json.dumps(made, indent=2), "application/json", headers=saved_as)
