from rest_framework import serializers

from lancegate.core.names import TableRef
from lancegate.door.people import rule_findings
from lancegate.entrances.api.parsing import Body, Query, Shown, Values, exact_text, names
from lancegate.entrances.api.routes.policies import DecisionShown
from lancegate.entrances.api.views import View, operation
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


class TableAccess(View, path="tables/<str:name>/access"):
    @operation(items=HolderShown)
    def get(self, name: str) -> object:
        """Who can do what on this table, and through which statements."""
        return access.holders(self.caller, TableRef.parse(name))


class ConfirmColumns(View, path="tables/<str:name>/confirm-columns"):
    @operation()
    def post(self, name: str) -> None:
        """End an `uncertain_columns` finding: the table's rules mean its columns as they are now named."""
        rule_findings.confirm_columns(self.caller, TableRef.parse(name))


class PolicyPreviews(View, path="policy-previews"):
    @operation(body=UnsavedPolicy, items=PreviewShown)
    def post(self, body: Values) -> object:
        """Count the rows that a policy's filters would admit, without saving it."""
        return access.preview_policy(self.caller, **body)


class OwnPassword(View, path="me/password"):
    @operation(body=PasswordChange)
    def post(self, body: Values) -> None:
        """Change your own password, which ends your console sessions."""
        sign_in.change_own_password(
            self.caller, body["current_password"], body["new_password"], revoke_keys=body["revoke_keys"]
        )


class Activity(View, path="activity"):
    @operation(query=ActivityQuery, items=PeriodShown, operation_id="activity_list")
    def get(self, query: Values) -> object:
        """Blob bytes served and denials over time, newest first."""
        return activity.recent(self.caller, **query)[::-1]
