"""Signing in and out. There is no sign-up: admins make users."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, URLResolver, include, path
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from lancegate.core.caller import Caller
from lancegate.services.people import sign_in
from lancegate_console import fields, navigation
from lancegate_console.pages import WAY_IN, attempt, begin_session, page, submitted


class SignInForm(forms.Form):
    name = forms.CharField(max_length=150, widget=forms.TextInput({"autofocus": True, "autocomplete": "username"}))
    password = fields.password("current-password")


@never_cache
def enter(request: HttpRequest) -> HttpResponse:
    def start_session(given: dict[str, Any]) -> HttpResponse:
        user = sign_in.check_password(given["name"], given["password"], WAY_IN, sign_in.client_address(request))
        return begin_session(request, user, request.GET.get("next", ""))

    form = SignInForm(submitted(request))
    return attempt(form, start_session) or render(
        request, "people/sign_in.html", {"form": form, "has_provider": bool(settings.OIDC_ISSUER)}
    )


@require_POST
def leave(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("sign-in")


@page
def home(request: HttpRequest, caller: Caller) -> HttpResponse:
    return redirect(navigation.sections_for(caller)[0].route)


urlpatterns: list[URLPattern | URLResolver] = [
    path("", home, name="home"),
    path("sign-in", enter, name="sign-in"),
    path("sign-out", leave, name="sign-out"),
]
if settings.OIDC_ISSUER:
    urlpatterns.append(path("sign-in/", include("lancegate_console.provider_sign_in")))
