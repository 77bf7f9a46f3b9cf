from typing import Any

from rest_framework import serializers

from lancegate.core.errors import InvalidInput
from lancegate.core.names import TableRef
from lancegate.door.derived import view_freshness
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text, names
from lancegate.entrances.api.routes.jobs import JobShown
from lancegate.entrances.api.views import View, WithinQuery, operation
from lancegate.services.derived import view_jobs, view_requests

_OPTIONS = {"auto_refresh": "auto_refresh_enabled", "interval_seconds": "auto_refresh_interval_seconds"}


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


def _options(body: Values) -> dict[str, Any]:
    return {option: body[name] for name, option in _OPTIONS.items() if name in body}


class Views(View, path="views"):
    @operation(query=WithinQuery, items=ViewShown, operation_id="views_list")
    def get(self, query: Values) -> object:
        return view_freshness.list_views(self.caller, query.pop("within", None), **query)

    @operation(body=NewView, reply=NewViewShown, status=201)
    def post(self, body: Values) -> object:
        """Make a view. If the job that fills a materialized one fails, the view is removed again."""
        ref, is_materialized, options = TableRef.parse(body["name"]), body["materialized"], _options(body)
        if body["replace"] if is_materialized else options:
            raise InvalidInput("Only a plain view can be replaced, and only a materialized one refreshes.")
        job_id = view_requests.create(
            self.caller, ref, body["query"], materialized=is_materialized, replace=body["replace"], options=options
        )
        return vars(view_freshness.describe(self.caller, ref)) | {"job_id": job_id}


class OneView(View, path="views/<str:name>"):
    @operation(reply=ViewShown)
    def get(self, name: str) -> object:
        return view_freshness.describe(self.caller, TableRef.parse(name))

    @operation(body=ViewChange, reply=ViewShown)
    def patch(self, name: str, body: Values) -> object:
        """Rename it, or change how it refreshes. It then refreshes as you."""
        ref = TableRef.parse(name)
        target = TableRef.parse(body["name"]) if "name" in body else ref
        view_requests.change(self.caller, ref, target, _options(body))
        return view_freshness.describe(self.caller, target)

    @operation()
    def delete(self, name: str) -> None:
        view_requests.drop(self.caller, TableRef.parse(name))


class RefreshView(View, path="views/<str:name>/refresh"):
    @operation(body=ViewRefresh, reply=JobShown, status=202)
    def post(self, name: str, body: Values) -> object:
        return view_jobs.submit(self.caller, TableRef.parse(name), is_full=body["full"])
