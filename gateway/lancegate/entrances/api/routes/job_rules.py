"""Schedules and triggers."""

from django.urls import reverse
from rest_framework import serializers
from rest_framework.response import Response

from lancegate.core.names import TableRef
from lancegate.entrances.api.parsing import Body, Shown, Values
from lancegate.entrances.api.routes.jobs import NewJob
from lancegate.entrances.api.views import OfTableQuery, View, operation
from lancegate.records import row_states
from lancegate.records.jobs.models import Schedule, Trigger
from lancegate.services.automation import job_rules, schedules, triggers
from lancegate.services.automation.job_rules import AnyRule, JobOrder, RuleView


class TriggerChange(Body):
    job = NewJob(required=False)
    enabled = serializers.BooleanField(required=False)


class NewTrigger(TriggerChange):
    name = serializers.CharField()
    job = NewJob()


class ScheduleChange(TriggerChange):
    cron = serializers.CharField(required=False)
    time_zone = serializers.CharField(required=False)


class NewSchedule(NewTrigger):
    cron = serializers.CharField(help_text="Minute, hour, day of month, month and day of week.")
    time_zone = serializers.CharField(default="UTC", help_text="An IANA name, such as Europe/Paris.")


class RuleJob(Shown):
    kind = serializers.CharField()
    table = serializers.CharField()
    options = serializers.DictField()


class RuleShown(Shown):
    name = serializers.CharField(source="rule.name")
    job = RuleJob()
    enabled = serializers.BooleanField(source="rule.enabled")
    user = serializers.CharField(source="rule.user", help_text="Who last saved it. Its jobs have their rights.")
    created_at = serializers.DateTimeField(source="rule.created_at")
    last_fired_at = serializers.DateTimeField(source="rule.last_fired_at", allow_null=True)
    last_job = serializers.UUIDField(source="rule.last_job_id", allow_null=True)
    last_error = serializers.CharField(source="rule.last_error", allow_null=True, help_text="Why it queued no job.")


class ScheduleShown(RuleShown):
    cron = serializers.CharField(source="rule.cron")
    time_zone = serializers.CharField(source="rule.time_zone")
    next_run_at = serializers.DateTimeField(source="rule.next_run_at", allow_null=True)


class TriggerShown(RuleShown):
    url = serializers.SerializerMethodField()

    def get_url(self, found: RuleView[Trigger]) -> str:
        return str(self.context["request"].build_absolute_uri(reverse("hook", args=[found.rule.id])))


class TriggerWithSecret(TriggerShown):
    secret = serializers.SerializerMethodField(help_text="Shown only now.")

    def get_secret(self, found: RuleView[Trigger]) -> str:
        return str(self.context["secret"])


def _with_order(body: Values) -> Values:
    job = body.get("job")
    return body | {"job": job and JobOrder(job["kind"], TableRef.parse(job["table"]), job["options"])}


class RulesView(View):
    def one(self, model: type[AnyRule], name: str) -> object:
        found = job_rules.get(self.caller, model, name)
        return self.tagged(found, row_states.state_of(found.rule))

    def with_secret(self, found: RuleView[Trigger], secret: str) -> Response:
        return Response(TriggerWithSecret(found, context={"request": self.request, "secret": secret}).data, 201)


class Schedules(RulesView, path="schedules"):
    @operation(query=OfTableQuery, items=ScheduleShown, operation_id="schedules_list")
    def get(self, query: Values) -> object:
        return job_rules.list_rules(self.caller, Schedule, **query)

    @operation(body=NewSchedule, reply=ScheduleShown, status=201)
    def post(self, body: Values) -> object:
        return schedules.create_schedule(self.caller, **_with_order(body))


class OneSchedule(RulesView, path="schedules/<str:name>"):
    guard = "schedule"

    @operation(reply=ScheduleShown)
    def get(self, name: str) -> object:
        return self.one(Schedule, name)

    @operation(body=ScheduleChange, reply=ScheduleShown)
    def patch(self, name: str, body: Values) -> object:
        """From now on its jobs run with your rights."""
        return schedules.change_schedule(self.caller, name, **_with_order(body))

    @operation()
    def delete(self, name: str) -> None:
        job_rules.delete(self.caller, Schedule, name)


class Triggers(RulesView, path="triggers"):
    @operation(query=OfTableQuery, items=TriggerShown, operation_id="triggers_list")
    def get(self, query: Values) -> object:
        return job_rules.list_rules(self.caller, Trigger, **query)

    @operation(body=NewTrigger, reply=TriggerWithSecret, status=201)
    def post(self, body: Values) -> Response:
        """Make a URL that queues this job, for deliveries signed as Standard Webhooks says or with a bearer secret."""
        return self.with_secret(*triggers.create_trigger(self.caller, **_with_order(body)))


class OneTrigger(RulesView, path="triggers/<str:name>"):
    guard = "trigger"

    @operation(reply=TriggerShown)
    def get(self, name: str) -> object:
        return self.one(Trigger, name)

    @operation(body=TriggerChange, reply=TriggerShown)
    def patch(self, name: str, body: Values) -> object:
        """From now on its jobs run with your rights."""
        return triggers.change_trigger(self.caller, name, **_with_order(body))

    @operation()
    def delete(self, name: str) -> None:
        job_rules.delete(self.caller, Trigger, name)


class TriggerSecret(RulesView, path="triggers/<str:name>/secret"):
    guard = "trigger"

    @operation(reply=TriggerWithSecret, status=201)
    def post(self, name: str) -> Response:
        """Replace the secret. The old one stops working at once."""
        return self.with_secret(*triggers.renew_secret(self.caller, name))
