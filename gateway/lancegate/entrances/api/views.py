"""What every API view builds on."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial, wraps
from typing import Any

from django import urls
from django.http import HttpResponseBase
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Changed, InvalidInput
from lancegate.core.guards import NOTHING, Expected, State
from lancegate.core.names import LATEST, At, NamespaceRef, TableRef
from lancegate.core.paging import Page, page_of_rows
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.entrances.api.parsing import Body, Query, Shown, Values, validated
from lancegate.records import row_states
from lancegate.services.writes import repeated_requests

Handler = Callable[..., object]
routes: list[urls.URLPattern] = []  # of each view that names a path


class PageQuery(Query):
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)
    after = serializers.CharField(default="", trim_whitespace=False, help_text="As given in the `next` URL.")


class OfTableQuery(PageQuery):
    table = serializers.CharField(required=False)

    def validate_table(self, name: str) -> TableRef:
        return TableRef.parse(name)


class WithinQuery(PageQuery):
    within = serializers.CharField(required=False, help_text="A catalog, or a namespace's full dotted name.")

    def validate_within(self, name: str) -> NamespaceRef:
        return NamespaceRef.parse(name)


class BranchQuery(Query):
    branch = serializers.CharField(required=False, help_text="The default is main.")


class AtQuery(Query):
    version = serializers.IntegerField(min_value=0, required=False)
    tag = serializers.CharField(required=False)
    branch = serializers.CharField(required=False)


def point_in_history(values: Mapping[str, Any]) -> At:
    return At(values.get("version"), values.get("tag"), values.get("branch"))


def operation(
    *,
    query: type[Query] | None = None,
    body: type[Body] | None = None,
    reply: type[Shown | Body] | None = None,
    items: type[Shown] | None = None,
    rows: type[Shown] | None = None,
    status: int = 200,
    **schema: Any,
) -> Callable[[Handler], Handler]:
    """Name a handler's shapes once: they check the request, render the reply and go into the OpenAPI document.

    The handler is given the checked ``query`` and ``body``. It returns one object for ``reply``, a list or a ``Page``
    for ``items``, a query that is ordered by one unique field for ``rows``, or else nothing, which gives a 204. An HTTP
    response of its own is sent as it is. ``schema`` goes to ``extend_schema``, for what the shapes do not tell.
    """
    listed = items or rows
    described: dict[str, Any] = {
        "parameters": [each for each in (query, rows and PageQuery) if each],
        "request": body,
        "responses": {status: _listing(listed) if listed else reply} if listed or reply else {204: None},
    }

    def decorate(handler: Handler) -> Handler:
        @wraps(handler)
        def respond(view: View, request: Request, **arguments: Any) -> HttpResponseBase:
            if query:
                arguments["query"] = validated(query, request.query_params)
            if body:
                arguments["body"] = validated(body, request.data)
            result: Any = handler(view, **arguments)
            if isinstance(result, HttpResponseBase):
                return result
            if rows:
                result = page_of_rows(result, **validated(PageQuery, request.query_params))
            if listed:
                return Response(view.page(listed, result if isinstance(result, Page) else Page(result, None)))
            return Response(reply(result, context={"request": request}).data, status) if reply else Response(status=204)

        return extend_schema(**described | schema)(respond)

    return decorate


@cache
def _listing(shape: type[Shown]) -> Any:
    fields = {"results": shape(many=True), "next": serializers.URLField(allow_null=True)}
    return inline_serializer(f"{shape.__name__}List", fields)


class View(APIView):
    post_reads = False  # whether its POST only reads, so that "view as" may send it
    guard: str | None = None  # the kind of state whose ETag its changes take in If-Match
    reads_if_match = False  # whether the view checks If-Match itself
    has_written = False  # set if a ``post_reads`` POST wrote after all, so that a retry gets the same reply

    def __init_subclass__(cls, path: str | None = None, name: str | None = None) -> None:
        """Serve the view at ``path``, under ``/api/v1/``. ``name`` is for Django's ``reverse``."""
        super().__init_subclass__()
        if path is not None:
            routes.append(urls.path(path, cls.as_view(), name=name))

    def initial(self, request: Any, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if any("\0" in str(value) for value in kwargs.values()):
            raise InvalidInput("The path holds a NUL.")
        method = request.method.lower()
        if request.method not in SAFE_METHODS and hasattr(self, method):
            setattr(self, method, partial(self._once, getattr(self, method)))

    def _once(self, handler: Callable[..., Any], request: Any, **arguments: Any) -> HttpResponseBase:
        def handle(caller: Caller) -> HttpResponseBase:
            request.auth = replace(caller, expects=self._expected(request.headers.get("if-match", "*")))
            response = self.finalize_response(request, handler(request, **arguments))
            if isinstance(response, Response):
                response.render()
            return response

        return repeated_requests.once(request, self.caller, handle, lambda: self.has_written or not self.post_reads)

    def _expected(self, if_match: str) -> Expected:
        """Parse If-Match. A condition that this view would not check is refused, never ignored."""
        if if_match.strip() == "*" or self.reads_if_match:
            return NOTHING
        if self.guard is None:
            raise Changed("This route takes no If-Match, so nothing was changed.")
        if not (tags := re.findall(rf'"({self.guard}\.\w+)"', if_match)):
            raise Changed(f"If-Match names no ETag of a {self.guard}, so nothing was changed.")
        return Expected(tags)

    @property
    def caller(self) -> Caller:
        assert isinstance(self.request.auth, Caller)
        return self.request.auth

    def open(self, name: str, detail: str, at: At = LATEST) -> OpenTable:
        """Open a table to select from."""
        return open_table(self.caller, TableRef.parse(name), Action.SELECT, at, detail=detail)

    def page(self, shape: type[Shown], page: Page[Any]) -> Values:
        following = page.next_after and replace_query_param(self.request.build_absolute_uri(), "after", page.next_after)
        return {"results": shape(page.items, many=True, context={"request": self.request}).data, "next": following}

    def tagged(self, shown: Any, state: State | None = None) -> object:
        """Return ``shown``, and give the reply the ETag of ``state``. The default is the state of ``shown``, a row."""
        self.headers["ETag"] = f'"{(state or row_states.state_of(shown)).tag}"'
        return shown
