"""What every screen builds on: who is asking, how errors are shown, and how a form is handled."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Concatenate
from urllib.parse import quote, urlencode, urlsplit

from django import forms
from django.contrib import auth
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import redirect, render
from django.urls import URLPattern, path, reverse
from django.utils.cache import add_never_cache_headers
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect

from lancegate.core.caller import Caller
from lancegate.core.errors import Changed, Forbidden, InvalidInput, LancegateError, NotFound
from lancegate.core.guards import State
from lancegate.core.paging import Page, page_of_rows
from lancegate.records.audit import log
from lancegate.records.iam import credentials
from lancegate.records.iam.models import User
from lancegate.services.people import access, sign_in
from lancegate_console import fields, sending

WAY_IN = "console"
PAGE_SIZE = 50
KEPT = "_kept"  # the field that carries, encrypted, a form that was posted while signed out

View = Callable[..., HttpResponseBase]
Screen = Callable[Concatenate[HttpRequest, Caller, ...], HttpResponseBase]

routes: list[URLPattern] = []  # filled as ``urls.py`` imports the screens


class SignInForm(forms.Form):
    name = forms.CharField(max_length=150, widget=forms.TextInput({"autofocus": True, "autocomplete": "username"}))
    password = forms.CharField(
        strip=False, max_length=1000, widget=forms.PasswordInput({"autocomplete": "current-password"})
    )


def caller_of(request: HttpRequest) -> Caller | None:
    if not isinstance(request.user, User) or request.user.must_sign_in_again:
        return None
    caller = Caller(request.user.name, WAY_IN, sign_in.client_address(request))
    return credentials.with_chosen_view(caller, request.session.get(credentials.VIEW_AS))


def begin_session(request: HttpRequest, user: User, wanted: str) -> HttpResponse:
    """Sign the user in, and go on to the page that they wanted if it is one of ours."""
    auth.login(request, user)
    request.session.pop(credentials.VIEW_AS, None)
    return redirect(wanted if is_ours(wanted) else "home")


def is_ours(address: str) -> bool:
    return address.startswith("/") and url_has_allowed_host_and_scheme(address, None)


def address_with(request: HttpRequest, other_path: str | None = None, **changes: Any) -> str:
    """This page's address, or its query on another path, with some parameters replaced. An empty one is left out."""
    query = urlencode(
        {name: value for name, value in (dict(request.GET.lists()) | changes).items() if value}, doseq=True
    )
    return (other_path or quote(request.path)) + f"?{query}" * bool(query)


def is_fragment(request: HttpRequest) -> bool:
    return request.headers.get("hx-request") == "true"


def route(address: str, name: str, **fixed: object) -> Callable[[View], View]:
    """Serve a view at an address, and pass it the ``fixed`` arguments. Above ``page``, it adds a second address."""

    def register(view: View) -> View:
        routes.append(path(address, view, fixed, name))
        return view

    return register


def page(address: str, name: str, *, post_reads: bool = False, **fixed: object) -> Callable[[Screen], View]:
    """A ``route`` for signed-in users.

    ``post_reads`` says that its form changes nothing, so it may be posted while viewing as another user.
    """
    return lambda view: route(address, name, **fixed)(_with_caller(view, post_reads))


def post(address: str, name: str, *, post_reads: bool = False) -> Callable[[Screen], View]:
    """A ``page`` that takes only POST."""
    return lambda view: route(address, name)(require_POST(_with_caller(view, post_reads)))


def _with_caller(view: Screen, post_reads: bool) -> View:
    """Require a signed-in user, pass them to the view as its caller, and show any refusal as a page."""

    @functools.wraps(view)
    def respond(request: HttpRequest, /, **arguments: object) -> HttpResponseBase:
        def run(caller: Caller) -> HttpResponseBase:
            try:
                return view(request, caller, **arguments)
            except Changed:  # the data changed after the view read it, so the view must run again
                sent.was_refused = True
                return view(request, caller, **arguments)

        caller = caller_of(request)
        if caller is None:
            return _to_sign_in(request)
        if KEPT in request.POST:
            request.POST = QueryDict(fields.unseal(request.POST[KEPT]))
        sent = sending.Sending(caller.viewed_by or caller.user, request.POST, post_reads, caller)
        with sending.begun(sent):
            try:
                if "%00" in request.get_full_path():
                    raise InvalidInput("The address holds a NUL.")
                access.check_method(caller, str(request.method), post_reads=sent.only_reads)
                sent.check_user()
                response = sending.once(request, replace(caller, expects=sent.expected()), run)
            except LancegateError as error:
                log.fail(error)
                response = error_page(request, error)
        add_never_cache_headers(response)
        return response

    return respond


def _to_sign_in(request: HttpRequest) -> HttpResponse:
    """Send the user to sign in. A form that they posted is kept, and offered again afterwards."""
    if is_fragment(request):
        shown = urlsplit(request.headers.get("hx-current-url", ""))._replace(scheme="", netloc="").geturl()
        return HttpResponseClientRedirect(f"{reverse('sign-in')}?{urlencode({'next': shown})}")
    address = f"{reverse('sign-in')}?{urlencode({'next': request.get_full_path()})}"
    if sending.ID not in request.POST:
        return redirect(address)
    context = {"form": SignInForm(), "action": address, "kept": fields.seal(request.POST.urlencode())}
    return render(request, "people/sign_in.html", context)


def old_token(request: HttpRequest, reason: str = "") -> HttpResponseBase:
    """Each sign-in renews the CSRF token, which outdates that of older tabs. No other site can forge our Origin."""
    has_token = request.POST.get("csrfmiddlewaretoken") or request.headers.get("x-csrftoken")
    match = request.resolver_match
    if match and has_token and request.headers.get("origin") == f"{request.scheme}://{request.get_host()}":
        response: HttpResponseBase = match.func(request, *match.args, **match.kwargs)
        return response
    problem = "The form did not come from a present page of this server, so nothing was done. Open its page again."
    return error_page(request, Forbidden(problem))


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


def attempt(
    form: forms.Form, action: Callable[[dict[str, Any]], HttpResponse | None], *, is_draft: bool = False
) -> HttpResponse | None:
    """Run the action on a valid form. A refusal goes beside the field that it names, and what was typed is kept.

    If the form's initial values, or what the page ``shows``, have changed since it was drawn, it is shown again.
    ``is_draft`` says that its initial values are only suggestions.
    """
    sent = sending.current()
    if objection := (form.is_bound and sent.objection()) if is_draft else sending.catch_up(form):
        form.add_error(None, objection)
    if not form.is_valid():
        return None
    try:
        with log.attempting():
            response = action(form.cleaned_data)
    except Changed:
        raise
    except LancegateError as error:
        names = (error.field, f"option-{error.field}")
        form.add_error(next((name for name in names if name in form.fields), None), error.message)
        return None
    sent.has_acted = response is not None
    return response


def form_page(
    request: HttpRequest,
    form: forms.Form,
    action: Callable[[dict[str, Any]], object],
    /,
    *,
    back: str,
    template: str = "form.html",
    is_draft: bool = False,
    **context: object,
) -> HttpResponse:
    """Show a form, and ``attempt`` the action. Success redirects to ``back``, unless the action returns a page."""

    def act(given: dict[str, Any]) -> HttpResponse:
        return outcome if isinstance(outcome := action(given), HttpResponse) else redirect(back)

    return attempt(form, act, is_draft=is_draft) or render(request, template, {"form": form, "back": back, **context})


def editing(form: forms.Form, noun: str, name: str | None, *, section: str, back: str) -> dict[str, Any]:
    """The template context for a form that creates a named object or, given ``name``, edits or deletes it.

    An existing object's name cannot be edited.
    """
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
    """Ask for confirmation, then run the action. Both answers redirect to ``back``, unless the action returns a page.

    If these words, or what the page ``shows``, have changed since they were shown, it asks again.
    """
    sent = sending.current()
    sending.shows(State("question", title, consequence))
    context = {"title": title, "consequence": consequence, "button": button, "back": back}
    objection = sent.objection()
    if objection or request.method != "POST":
        return render(request, "confirm.html", context | {"problem": objection})
    outcome, sent.has_acted = action(), True
    return outcome if isinstance(outcome, HttpResponse) else redirect(back)


def valid_query(form: forms.Form) -> dict[str, Any]:
    """The cleaned values of a form bound to the query string. Errors are raised, as no field could show them."""
    if not form.is_valid():
        name, problems = next(iter(form.errors.items()))
        raise InvalidInput(f"{name}: {problems[0]}")
    return form.cleaned_data
