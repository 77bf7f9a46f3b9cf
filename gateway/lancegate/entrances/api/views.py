"""What every API view builds on."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponseBase
from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.permissions import SAFE_METHODS
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from lancegate.core.caller import Caller
from lancegate.core.errors import Changed, InvalidInput
from lancegate.core.guards import NOTHING, Expected, State
from lancegate.core.names import At
from lancegate.core.paging import Page, page_of_rows
from lancegate.entrances.api.parsing import Body, Query, Shown, validated
from lancegate.services.writes import repeated_requests


class PageQuery(Query):
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)
    after = serializers.CharField(default="", trim_whitespace=False, help_text="As given in the `next` URL.")


class BranchQuery(Query):
    branch = serializers.CharField(required=False, help_text="The default is main.")


class AtQuery(Query):
    version = serializers.IntegerField(min_value=0, required=False)
    tag = serializers.CharField(required=False)
    branch = serializers.CharField(required=False)


def point_in_history(values: Mapping[str, Any]) -> At:
    return At(values.get("version"), values.get("tag"), values.get("branch"))


@cache
def listing(shape: type[Shown]) -> Any:
    """The shape of a list of these, for the OpenAPI document."""
    fields = {"results": shape(many=True), "next": serializers.URLField(allow_null=True)}
    return inline_serializer(f"{shape.__name__}List", fields)


def etag(state: State) -> dict[str, str]:
    """The headers of a reply that shows this state."""
    return {"ETag": f'"{state.tag}"'}


class View(APIView):
    post_reads = False  # whether its POST only reads, so that "view as" may send it
    guard: str | None = None  # the kind of state whose ETag its changes take in If-Match
    reads_if_match = False  # whether the view checks If-Match itself
    has_written = False  # set if a ``post_reads`` POST wrote after all, so that a retry gets the same reply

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

    def body(self, shape: type[Body]) -> dict[str, Any]:
        return validated(shape, self.request.data)

    def query(self, shape: type[Query]) -> dict[str, Any]:
        return validated(shape, self.request.query_params)

    def page(self, shape: type[Shown], page: Page[Any]) -> Response:
        following = page.next_after and replace_query_param(self.request.build_absolute_uri(), "after", page.next_after)
        return Response({"results": shape(page.items, many=True).data, "next": following})

    def rows(self, shape: type[Shown], rows: QuerySet[Any]) -> Response:
        """A page of a query that is ordered by one unique field."""
        return self.page(shape, page_of_rows(rows, **self.query(PageQuery)))
