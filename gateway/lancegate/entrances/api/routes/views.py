from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.errors import InvalidInput
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.door.derived import view_freshness
from lancegate.entrances.api.parsing import Body, Shown, exact_text, names
from lancegate.entrances.api.routes.jobs import JobShown
from lancegate.entrances.api.views import PageQuery, View, listing
from lancegate.services.derived import view_jobs, view_requests

_OPTIONS = {"auto_refresh": "auto_refresh_enabled", "interval_seconds": "auto_refresh_interval_seconds"}


class ViewsQuery(PageQuery):
    within = serializers.CharField(required=False, help_text="A catalog, or a namespace's full dotted name.")


class ViewChange(Body):
    name = serializers.CharField(required=False, help_text="A full dotted name.")
    auto_refresh = serializers.BooleanField(required=False)
    interval_seconds = serializers.FloatField(required=False, allow_null=True, help_text="The least time between two.")


class NewView(ViewChange):
    name = serializers.CharField()
    query = exact_text(help_text="Short names in it are looked up in the view's namespace.")
    materialized = serializers.BooleanField(default=False)
    replace = serializers.BooleanField(default=False, help_text="Replace the plain view of that name, if there is one.")


class ViewRefresh(Body):
    full = serializers.BooleanField(default=False, help_text="Run the query on all rows.")


class ViewShown(Shown):
    name = serializers.CharField(source="ref")
    materialized = serializers.BooleanField(source="is_materialized")
    query = serializers.CharField(allow_null=True, help_text="Null unless you may select from the view.")
    columns = names()
    sources = names()
    renamed_columns = serializers.DictField(help_text="The name now of each column that the query calls otherwise.")
    maker = serializers.CharField()
    created_at = serializers.DateTimeField()
    auto_refresh = serializers.BooleanField(allow_null=True)
    interval_seconds = serializers.FloatField(allow_null=True)
    fresh = serializers.BooleanField(source="is_fresh", allow_null=True)
    refreshed_at = serializers.DateTimeField(allow_null=True)
    error = serializers.CharField(allow_null=True, help_text="Why the last refresh failed.")


class NewViewShown(ViewShown):
    job_id = serializers.UUIDField(allow_null=True, help_text="It fills a materialized view.")


def _options(body: dict[str, Any]) -> dict[str, Any]:
    return {option: body[name] for name, option in _OPTIONS.items() if name in body}


class Views(View):
    @extend_schema(operation_id="views_list", parameters=[ViewsQuery], responses=listing(ViewShown))
    def get(self, request: Request) -> Response:
        query = self.query(ViewsQuery)
        within = NamespaceRef.parse(name) if (name := query.pop("within", None)) else None
        return self.page(ViewShown, view_freshness.list_views(self.caller, within, **query))

    @extend_schema(request=NewView, responses={201: NewViewShown})
    def post(self, request: Request) -> Response:
        """Make a view. If the job that fills a materialized one fails, the view is removed again."""
        body = self.body(NewView)
        ref, is_materialized, options = TableRef.parse(body["name"]), body["materialized"], _options(body)
        if body["replace"] if is_materialized else options:
            raise InvalidInput("Only a plain view can be replaced, and only a materialized one refreshes.")
        job_id = view_requests.create(
            self.caller, ref, body["query"], materialized=is_materialized, replace=body["replace"], options=options
        )
        return Response(NewViewShown(vars(view_freshness.describe(self.caller, ref)) | {"job_id": job_id}).data, 201)


class OneView(View):
    @extend_schema(responses=ViewShown)
    def get(self, request: Request, name: str) -> Response:
        return Response(ViewShown(view_freshness.describe(self.caller, TableRef.parse(name))).data)

    @extend_schema(request=ViewChange, responses=ViewShown)
    def patch(self, request: Request, name: str) -> Response:
        """Rename it, or change how it refreshes. It then refreshes as you."""
        ref, body = TableRef.parse(name), self.body(ViewChange)
        target = TableRef.parse(body["name"]) if "name" in body else ref
        view_requests.change(self.caller, ref, target, _options(body))
        return Response(ViewShown(view_freshness.describe(self.caller, target)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        view_requests.drop(self.caller, TableRef.parse(name))
        return Response(status=204)


class RefreshView(View):
    @extend_schema(request=ViewRefresh, responses={202: JobShown})
    def post(self, request: Request, name: str) -> Response:
        job = view_jobs.submit(self.caller, TableRef.parse(name), is_full=self.body(ViewRefresh)["full"])
        return Response(JobShown(job).data, 202)


urlpatterns = [
    path("views", Views.as_view()),
    path("views/<str:name>", OneView.as_view()),
    path("views/<str:name>/refresh", RefreshView.as_view()),
]
