from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.names import At, TableRef
from lancegate.core.paging import Page
from lancegate.door.upkeep import indexes
from lancegate.door.upkeep.health import SIZE_STEPS
from lancegate.entrances.api.parsing import Body, Shown
from lancegate.entrances.api.views import BranchQuery, View, etag, listing
from lancegate.services.upkeep import autopilot, checkups, findings, policies


class AutopilotChange(Body, policies.PolicyChange):
    pass


class AutopilotShown(Shown, policies.PolicyChange):
    source = serializers.CharField(help_text="Where it is set: table, catalog or default.")
    changed_by = serializers.CharField(allow_null=True)
    changed_at = serializers.DateTimeField(allow_null=True)


class AutopilotStep(Shown):
    kind = serializers.CharField()
    last_run_at = serializers.DateTimeField(allow_null=True)
    failures = serializers.IntegerField(help_text="In a row. Each doubles the pause.")
    paused_until = serializers.DateTimeField(allow_null=True)


class FindingFix(Shown):
    kind = serializers.CharField()
    options = serializers.DictField()


class FindingShown(Shown):
    table = serializers.CharField()
    kind = serializers.CharField()
    message = serializers.CharField()
    fix = FindingFix(allow_null=True, help_text="The job to queue for the table.")
    policy = serializers.CharField(allow_null=True, help_text="For a rule: its policy. `table` may then be a pattern.")


class FragmentCount(Shown):
    rows_below = serializers.IntegerField(allow_null=True)
    fragments = serializers.IntegerField()


class HealthShown(Shown):
    version = serializers.IntegerField()
    rows = serializers.IntegerField()
    size = serializers.IntegerField(allow_null=True)
    fragments = serializers.IntegerField()
    fragment_sizes = FragmentCount(many=True)
    deleted_rows = serializers.IntegerField()
    unindexed_rows = serializers.DictField(child=serializers.IntegerField(), help_text="By index.")
    versions = serializers.IntegerField()
    old_versions = serializers.IntegerField(help_text="Those that the table's retention lets go.")
    reclaimable_bytes = serializers.IntegerField()
    findings = FindingShown(many=True)
    autopilot = AutopilotShown()
    autopilot_steps = AutopilotStep(many=True)


class Findings(View):
    @extend_schema(operation_id="findings_list", responses=listing(FindingShown))
    def get(self, request: Request) -> Response:
        """What needs attention on the tables that you maintain, as of the last sweep."""
        return self.page(FindingShown, Page(findings.list_findings(self.caller), None))


class TableHealth(View):
    @extend_schema(parameters=[BranchQuery], responses=HealthShown)
    def get(self, request: Request, name: str) -> Response:
        """Measure a table now."""
        table = indexes.open_to_inspect(
            self.caller, TableRef.parse(name), At(**self.query(BranchQuery)), detail="health"
        )
        checkup = checkups.check_up(table)
        sizes = zip((*SIZE_STEPS, None), checkup.measures.fragment_sizes, strict=True)
        shown: dict[str, Any] = {
            "fragment_sizes": [{"rows_below": step, "fragments": count} for step, count in sizes],
            "findings": checkup.findings,
            "autopilot": checkup.policy,
            "autopilot_steps": autopilot.steps(table.id),
        }
        return Response(HealthShown(vars(checkup.measures) | shown).data)


class TableAutopilot(View):
    guard = "autopilot"

    @extend_schema(responses=AutopilotShown)
    def get(self, request: Request, name: str) -> Response:
        table = indexes.open_to_inspect(self.caller, TableRef.parse(name), detail="autopilot")
        policy = policies.of_table(table)
        return Response(AutopilotShown(policy).data, headers=etag(policy.state))

    @extend_schema(request=AutopilotChange, responses=AutopilotShown)
    def patch(self, request: Request, name: str) -> Response:
        """Give the table settings of its own. What you leave out stays as it was in force."""
        policy = policies.change_for_table(self.caller, TableRef.parse(name), self.body(AutopilotChange))
        return Response(AutopilotShown(policy).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Make the table follow its catalog again."""
        policies.reset_for_table(self.caller, TableRef.parse(name))
        return Response(status=204)


class CatalogAutopilot(View):
    guard = "autopilot"

    @extend_schema(responses=AutopilotShown)
    def get(self, request: Request, name: str) -> Response:
        policy = policies.of_catalog(self.caller, name)
        return Response(AutopilotShown(policy).data, headers=etag(policy.state))

    @extend_schema(request=AutopilotChange, responses=AutopilotShown)
    def patch(self, request: Request, name: str) -> Response:
        """It holds for each table of the catalog that has no settings of its own."""
        return Response(AutopilotShown(policies.change_for_catalog(self.caller, name, self.body(AutopilotChange))).data)


urlpatterns = [
    path("findings", Findings.as_view()),
    path("tables/<str:name>/health", TableHealth.as_view()),
    path("tables/<str:name>/autopilot", TableAutopilot.as_view()),
    path("catalogs/<str:name>/autopilot", CatalogAutopilot.as_view()),
]
