"""Signing in and out. There is no sign-up: admins make users."""

from typing import Any

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from lancegate.core.caller import Caller
from lancegate.services.people import sign_in
from lancegate_console import navigation, pages
from lancegate_console.pages import KEPT, WAY_IN, SignInForm, attempt, page, route, submitted


@route("sign-in", "sign-in")
@never_cache
def enter(request: HttpRequest) -> HttpResponse:
    def start_session(given: dict[str, Any]) -> HttpResponse:
        user = sign_in.check_password(given["name"], given["password"], WAY_IN, sign_in.client_address(request))
        onward = pages.begin_session(request, user, wanted)
        if not (kept and pages.is_ours(wanted)):
            return onward
        context = {"title": "Send your form?", "consequence": "It was not sent, as you had been signed out."}
        return render(
            request,
            "confirm.html",
            context | {"button": "Send it", "action": wanted, "kept": kept, "back": reverse("home")},
        )

    form, wanted, kept = SignInForm(submitted(request)), request.GET.get("next", ""), request.POST.get(KEPT)
    return attempt(form, start_session) or render(
        request, "people/sign_in.html", {"form": form, "has_provider": bool(settings.OIDC_ISSUER), "kept": kept}
    )


@route("sign-out", "sign-out")
@require_POST
def leave(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("sign-in")


@page("", "home")
def home(request: HttpRequest, caller: Caller) -> HttpResponse:
    return redirect(navigation.sections_for(caller)[0].route)
