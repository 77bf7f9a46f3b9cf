from rest_framework import serializers
from rest_framework.response import Response

from lancegate.entrances.api.parsing import Body, Query, Shown, Values
from lancegate.entrances.api.views import View, operation
from lancegate.records.iam.models import Group, User
from lancegate.services.people import activity, limits


class Limits(Body):
    requests = serializers.IntegerField(required=False, allow_null=True, help_text="At once, in each web process.")
    scans = serializers.IntegerField(required=False, allow_null=True, help_text="Large results being read at once.")
    sql_processes = serializers.IntegerField(required=False, allow_null=True)
    sql_seconds = serializers.FloatField(required=False, allow_null=True)
    sql_memory_bytes = serializers.IntegerField(required=False, allow_null=True)


class UserLimits(View, path="users/<str:name>/limits"):
    guard = "limits"
    model: limits.Holder = User

    @operation(reply=Limits)
    def get(self, name: str) -> object:
        own = limits.get(self.caller, self.model, name)
        return self.tagged(Response(own), limits.state_of(own))

    @operation(body=Limits, reply=Limits)
    def put(self, name: str, body: Values) -> Response:
        """Replace the limits. The lowest of the server's, the user's and their groups' holds."""
        return Response(limits.replace(self.caller, self.model, name, body))


class GroupLimits(UserLimits, path="groups/<str:name>/limits"):
    model = Group


class UsageQuery(Query):
    hours = serializers.IntegerField(min_value=1, max_value=24 * 35, default=24)
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)


class UsageShown(Shown):
    user = serializers.CharField()
    requests = serializers.IntegerField()
    seconds = serializers.FloatField(help_text="From each request's arrival to the end of its reply.")
    bytes = serializers.IntegerField(source="size")
    refused = serializers.IntegerField(help_text="With 429.")


class Usage(View, path="usage"):
    @operation(query=UsageQuery, items=UsageShown)
    def get(self, query: Values) -> object:
        """The users whose requests took the most time."""
        return activity.by_user(self.caller, **query)
