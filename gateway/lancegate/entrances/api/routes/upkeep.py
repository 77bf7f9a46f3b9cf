from typing import Any

from rest_framework import serializers

from lancegate.core.names import At, TableRef
from lancegate.door.upkeep import indexes
from lancegate.door.upkeep.health import SIZE_STEPS
from lancegate.entrances.api.parsing import Body, Shown, Values
from lancegate.entrances.api.views import BranchQuery, View, operation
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


class Findings(View, path="findings"):
    @operation(items=FindingShown, operation_id="findings_list")
    def get(self) -> object:
        """What needs attention on the tables that you maintain, as of the last sweep."""
        return findings.list_findings(self.caller)


class TableHealth(View, path="tables/<str:name>/health"):
    @operation(query=BranchQuery, reply=HealthShown)
    def get(self, name: str, query: Values) -> object:
        """Measure a table now."""
        table = indexes.open_to_inspect(self.caller, TableRef.parse(name), At(**query), detail="health")
        checkup = checkups.check_up(table)
        sizes = zip((*SIZE_STEPS, None), checkup.measures.fragment_sizes, strict=True)
        shown: dict[str, Any] = {
            "fragment_sizes": [{"rows_below": step, "fragments": count} for step, count in sizes],
            "findings": checkup.findings,
            "autopilot": checkup.policy,
            "autopilot_steps": autopilot.steps(table.id),
        }
        return vars(checkup.measures) | shown


class TableAutopilot(View, path="tables/<str:name>/autopilot"):
    guard = "autopilot"

    @operation(reply=AutopilotShown)
    def get(self, name: str) -> object:
        table = indexes.open_to_inspect(self.caller, TableRef.parse(name), detail="autopilot")
        policy = policies.of_table(table)
        return self.tagged(policy, policy.state)

    @operation(body=AutopilotChange, reply=AutopilotShown)
    def patch(self, name: str, body: Values) -> object:
        """Give the table settings of its own. What you leave out stays as it was in force."""
        return policies.change_for_table(self.caller, TableRef.parse(name), body)

    @operation()
    def delete(self, name: str) -> None:
        """Make the table follow its catalog again."""
        policies.reset_for_table(self.caller, TableRef.parse(name))


class CatalogAutopilot(View, path="catalogs/<str:name>/autopilot"):
    guard = "autopilot"

    @operation(reply=AutopilotShown)
    def get(self, name: str) -> object:
        policy = policies.of_catalog(self.caller, name)
        return self.tagged(policy, policy.state)

    @operation(body=AutopilotChange, reply=AutopilotShown)
    def patch(self, name: str, body: Values) -> object:
        """It holds for each table of the catalog that has no settings of its own."""
        return policies.change_for_catalog(self.caller, name, body)
