"""What every screen builds on: who is asking, how errors are shown, and how a form is handled."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import urlencode

from django import forms
from django.contrib import auth
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRedirect

from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, LancegateError, NotFound
from lancegate.core.paging import Page, page_of_rows
from lancegate.records.audit import log
from lancegate.records.iam import credentials
from lancegate.records.iam.models import User
from lancegate.services.people import access, sign_in

WAY_IN = "console"
PAGE_SIZE = 50

Arguments = ParamSpec("Arguments")
Screen = TypeVar("Screen", bound=Callable[..., HttpResponseBase])


def caller_of(request: HttpRequest) -> Caller | None:
    if not isinstance(request.user, User) or request.user.must_sign_in_again:
        return None
    caller = Caller(request.user.name, WAY_IN, sign_in.client_address(request))
    return credentials.with_chosen_view(caller, request.session.get(credentials.VIEW_AS))


def begin_session(request: HttpRequest, user: User, wanted: str) -> HttpResponse:
    """Sign the user in, and go on to the page that they wanted if it is one of ours."""
    auth.login(request, user)
    request.session.pop(credentials.VIEW_AS, None)
    return redirect(wanted if wanted.startswith("/") and url_has_allowed_host_and_scheme(wanted, None) else "home")


def is_fragment(request: HttpRequest) -> bool:
    return request.headers.get("hx-request") == "true"


def page(
    view: Callable[Concatenate[HttpRequest, Caller, Arguments], HttpResponseBase],
) -> Callable[Concatenate[HttpRequest, Arguments], HttpResponseBase]:
    """Require a signed-in user, pass them to the view as its caller, and show any refusal as a page."""

    @functools.wraps(view)
    def respond(request: HttpRequest, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> HttpResponseBase:
        caller = caller_of(request)
        if caller is None:
            if is_fragment(request):
                return HttpResponseClientRedirect(reverse("sign-in"))
            return redirect(f"{reverse('sign-in')}?{urlencode({'next': request.get_full_path()})}")
        try:
            if "%00" in request.get_full_path():
                raise InvalidInput("The address holds a NUL.")
            access.check_method(caller, str(request.method), post_reads=getattr(view, "post_reads", False))
            response = view(request, caller, *args, **kwargs)
        except LancegateError as error:
            log.fail(error)
            response = error_page(request, error)
        add_never_cache_headers(response)
        return response

    return respond


def post_reads(view: Screen) -> Screen:
    """Below ``@page``: the form changes nothing, so it may be posted while viewing as another user."""
    view.post_reads = True  # type: ignore[attr-defined]
    return view


def error_page(request: HttpRequest, error: LancegateError) -> HttpResponse:
    if is_fragment(request):  # htmx only swaps in a success
        return render(request, "parts/problem.html", {"problem": error.message})
    title = {403: "Not allowed", 404: "Not found"}.get(error.status, "That did not work")
    return render(request, "error.html", {"title": title, "problem": error.message}, status=error.status)


def not_found(request: HttpRequest, exception: Exception | None = None) -> HttpResponse:
    return error_page(request, NotFound("There is no page at this address."))


def asked_page(request: HttpRequest, rows: QuerySet[Any]) -> Page[Any]:
    """The page of a query that the address names."""
    return page_of_rows(rows, after=request.GET.get("after", ""), limit=PAGE_SIZE)


def submitted(request: HttpRequest) -> Any:
    """The data to bind a form to: none until it is posted."""
    return request.POST if request.method == "POST" else None


def attempt(form: forms.Form, action: Callable[[dict[str, Any]], HttpResponse]) -> HttpResponse | None:
    """Run the action on a valid form. A refusal goes beside the field that it names, and what was typed is kept."""
    if not form.is_valid():
        return None
    try:
        with log.attempting():
            return action(form.cleaned_data)
    except LancegateError as error:
        form.add_error(error.field if error.field in form.fields else None, error.message)
        return None


def editing(form: forms.Form, noun: str, name: str | None, *, section: str, back: str) -> dict[str, Any]:
    """The context of a form that makes a named thing or, given its name, changes or deletes it. The name stays."""
    form.fields["name"].disabled = bool(name)
    title = f"{noun.title()} {name}" if name else f"New {noun}"
    remove = name and {"label": "Delete", "url": reverse(f"{noun}-delete", args=[name])}
    return {"form": form, "section": section, "title": title, "back": back, "remove": remove}


def confirm(
    request: HttpRequest,
    *,
    title: str,
    consequence: str,
    back: str,
    action: Callable[[], object],
    button: str = "Delete",
) -> HttpResponse:
    """Say what will go, and only then do it. Both answers lead ``back``, unless the action gives a page."""
    if request.method == "POST":
        outcome = action()
        return outcome if isinstance(outcome, HttpResponse) else redirect(back)
    return render(request, "confirm.html", {"title": title, "consequence": consequence, "button": button, "back": back})


def valid_query(form: forms.Form) -> dict[str, Any]:
    """The values of a form that was bound to the address, where a mistake has no field to stand beside."""
    if not form.is_valid():
        name, problems = next(iter(form.errors.items()))
        raise InvalidInput(f"{name}: {problems[0]}")
    return form.cleaned_data
