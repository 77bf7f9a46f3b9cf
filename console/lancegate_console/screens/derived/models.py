"""Embedding and reranking models."""

from functools import partial
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.model_specs import ONNX, OPENAI
from lancegate.door.access import decisions
from lancegate.services.derived import models
from lancegate_console import fields
from lancegate_console.navigation import Link
from lancegate_console.pages import confirm, form_page, page, route, submitted

SECTION = "Models"
_SENT = "The text of each column that uses this model, and the words of each search, are sent to this address."


class LocalForm(forms.Form):
    name = forms.CharField(help_text="As SQL will call it: embed('name', text)")
    source = fields.Code(help_text="An ONNX model's name on Hugging Face, or the whole path of a folder on the server.")


class EndpointForm(forms.Form):
    name = forms.CharField(help_text="As SQL will call it: embed('name', text)")
    url = fields.Code(label="URL", help_text="Such as https://api.openai.com/v1 or http://localhost:11434/v1")
    model = fields.Code(help_text="Its name at the endpoint, such as text-embedding-3-small")
    api_key = fields.password("off", required=False, label="API key", help_text="Stored encrypted, and never shown.")
    task = forms.ChoiceField(choices={"embed": "Embed text", "rerank": "Rerank the hits of a search"})
    max_tokens = forms.IntegerField(required=False, min_value=8, max_value=2**20, help_text="Longer texts are cut.")
    query_prefix = fields.Code(required=False, strip=False, max_length=1000)
    document_prefix = fields.Code(required=False, strip=False, max_length=1000)


@page("models", "models")
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = [(model, model.url and urlsplit(model.url).netloc) for model in models.list_models(caller)]
    context = {"title": SECTION, "section": SECTION, "models": found, "may_manage": models.may_manage(caller)}
    return render(request, "derived/models.html", context)


@route("new-model", "model-new", kind=ONNX)
@page("new-endpoint", "endpoint-new", kind=OPENAI)
def add(request: HttpRequest, caller: Caller, kind: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        model = models.add(caller, kind=kind, **{name: value for name, value in given.items() if value})
        messages.success(request, f"Added the model {model.name}.")

    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, "model form")
    if kind == ONNX:
        form: forms.Form = LocalForm(submitted(request), initial={"source": settings.DEFAULT_MODEL})
        intro = "It runs on this server, and no text leaves it. The download can take a few minutes."
        context: dict[str, Any] = {"title": "New local model", "intro": intro, "button": "Download and add"}
    else:
        form = EndpointForm(submitted(request))
        context = {"title": "New endpoint", "intro": _SENT, "button": "Try it and add"}
    return form_page(request, form, save, is_draft=True, section=SECTION, back=reverse("models"), **context)


@page("models/<name>", "model")
def edit(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        models.change(caller, name, **{key: value for key, value in given.items() if value})
        messages.success(request, f"Saved the model {name}.")

    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, "model form")
    form = EndpointForm(submitted(request), initial={"url": models.get(caller, name).url})
    form.fields = {key: form.fields[key] for key in ("url", "api_key")}
    form.fields["api_key"].help_text = "Leave it empty to keep the stored one."
    return form_page(request, form, save, title=f"Model {name}", intro=_SENT, section=SECTION, back=reverse("models"))


@page("models/<name>/remove", "model-remove")
def remove(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, "model form")
    model = models.get(caller, name)
    return confirm(
        request,
        title=f"Remove the model {name}?",
        consequence=f"Queries that call {model.source or model.model} by this name will get an error.",
        button="Remove",
        back=reverse("models"),
        action=partial(models.remove, caller, name),
    )


sections = [Link(SECTION, "models", "brain", 35, Action.USE_MODEL)]
