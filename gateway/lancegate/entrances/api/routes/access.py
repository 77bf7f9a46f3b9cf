from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.names import TableRef
from lancegate.core.paging import Page
from lancegate.door.people import rule_findings
from lancegate.entrances.api.parsing import Body, Query, Shown, exact_text, names
from lancegate.entrances.api.routes.policies import DecisionShown
from lancegate.entrances.api.views import View, listing
from lancegate.services.people import access, activity, sign_in


class HolderShown(Shown):
    user = serializers.CharField()
    is_admin = serializers.BooleanField()
    actions = names()
    reading = DecisionShown()
    statements = names()


class UnsavedPolicy(Body):
    statements = serializers.ListField(child=serializers.DictField())
    users = names()
    groups = names()
    except_groups = names()


class PreviewShown(Shown):
    statement = serializers.IntegerField()
    table = serializers.CharField()
    user = serializers.CharField(allow_null=True)
    admitted = serializers.IntegerField(allow_null=True)
    total = serializers.IntegerField(allow_null=True)
    problem = serializers.CharField(allow_null=True)


class PasswordChange(Body):
    current_password = exact_text(max_length=1000)
    new_password = exact_text(max_length=1000)
    revoke_keys = serializers.BooleanField(default=False, help_text="Without this, your API keys go on working.")


class ActivityQuery(Query):
    periods = serializers.IntegerField(min_value=1, max_value=366, default=24)
    hours_each = serializers.IntegerField(min_value=1, max_value=168, default=1)


class PeriodShown(Shown):
    start = serializers.DateTimeField()
    bytes_served = serializers.IntegerField()
    denials = serializers.IntegerField()


class TableAccess(View):
    @extend_schema(responses=listing(HolderShown))
    def get(self, request: Request, name: str) -> Response:
        """Who can do what on this table, and through which statements."""
        return self.page(HolderShown, Page(access.holders(self.caller, TableRef.parse(name)), None))


class ConfirmColumns(View):
    @extend_schema(request=None, responses={204: None})
    def post(self, request: Request, name: str) -> Response:
        """End an `uncertain_columns` finding: the table's rules mean its columns as they are now named."""
        rule_findings.confirm_columns(self.caller, TableRef.parse(name))
        return Response(status=204)


class PolicyPreviews(View):
    @extend_schema(request=UnsavedPolicy, responses=listing(PreviewShown))
    def post(self, request: Request) -> Response:
        """Count the rows that a policy's filters would admit, without saving it."""
        return self.page(PreviewShown, Page(access.preview_policy(self.caller, **self.body(UnsavedPolicy)), None))


class OwnPassword(View):
    @extend_schema(request=PasswordChange, responses={204: None})
    def post(self, request: Request) -> Response:
        """Change your own password, which ends your console sessions."""
        body = self.body(PasswordChange)
        sign_in.change_own_password(
            self.caller, body["current_password"], body["new_password"], revoke_keys=body["revoke_keys"]
        )
        return Response(status=204)


class Activity(View):
    @extend_schema(operation_id="activity_list", parameters=[ActivityQuery], responses=listing(PeriodShown))
    def get(self, request: Request) -> Response:
        """Blob bytes served and denials over time, newest first."""
        return self.page(PeriodShown, Page(activity.recent(self.caller, **self.query(ActivityQuery))[::-1], None))


urlpatterns = [
    path("tables/<str:name>/access", TableAccess.as_view()),
    path("tables/<str:name>/confirm-columns", ConfirmColumns.as_view()),
    path("policy-previews", PolicyPreviews.as_view()),
    path("me/password", OwnPassword.as_view()),
    path("activity", Activity.as_view()),
]
