"""Schedules and triggers."""

from typing import Any

from django.urls import path, reverse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.names import TableRef
from lancegate.core.paging import Page
from lancegate.entrances.api.parsing import Body, Shown
from lancegate.entrances.api.routes.jobs import NewJob
from lancegate.entrances.api.views import PageQuery, View, etag, listing
from lancegate.records import row_states
from lancegate.records.jobs.models import Schedule, Trigger
from lancegate.services.automation import job_rules, schedules, triggers
from lancegate.services.automation.job_rules import JobOrder, RuleView


class RulesQuery(PageQuery):
    table = serializers.CharField(required=False)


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


class RulesView(View):
    def rule_body(self, shape: type[Body]) -> dict[str, Any]:
        body = self.body(shape)
        if job := body.get("job"):
            body["job"] = JobOrder(job["kind"], TableRef.parse(job["table"]), job["options"])
        return body

    def rules_query(self) -> dict[str, Any]:
        query = self.query(RulesQuery)
        return query | {"table": TableRef.parse(query["table"]) if "table" in query else None}

    def trigger(self, found: RuleView[Trigger]) -> Any:
        return TriggerShown(found, context={"request": self.request}).data

    def trigger_with_secret(self, found: RuleView[Trigger], secret: str) -> Response:
        return Response(TriggerWithSecret(found, context={"request": self.request, "secret": secret}).data, 201)


class Schedules(RulesView):
    @extend_schema(operation_id="schedules_list", parameters=[RulesQuery], responses=listing(ScheduleShown))
    def get(self, request: Request) -> Response:
        return self.page(ScheduleShown, job_rules.list_rules(self.caller, Schedule, **self.rules_query()))

    @extend_schema(request=NewSchedule, responses={201: ScheduleShown})
    def post(self, request: Request) -> Response:
        return Response(ScheduleShown(schedules.create_schedule(self.caller, **self.rule_body(NewSchedule))).data, 201)


class OneSchedule(RulesView):
    guard = "schedule"

    @extend_schema(responses=ScheduleShown)
    def get(self, request: Request, name: str) -> Response:
        found = job_rules.get(self.caller, Schedule, name)
        return Response(ScheduleShown(found).data, headers=etag(row_states.state_of(found.rule)))

    @extend_schema(request=ScheduleChange, responses=ScheduleShown)
    def patch(self, request: Request, name: str) -> Response:
        """From now on its jobs run with your rights."""
        changed = schedules.change_schedule(self.caller, name, **self.rule_body(ScheduleChange))
        return Response(ScheduleShown(changed).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        job_rules.delete(self.caller, Schedule, name)
        return Response(status=204)


class Triggers(RulesView):
    @extend_schema(operation_id="triggers_list", parameters=[RulesQuery], responses=listing(TriggerShown))
    def get(self, request: Request) -> Response:
        found = job_rules.list_rules(self.caller, Trigger, **self.rules_query())
        reply = self.page(RuleShown, Page([], found.next_after))
        reply.data["results"] = [self.trigger(each) for each in found.items]
        return reply

    @extend_schema(request=NewTrigger, responses={201: TriggerWithSecret})
    def post(self, request: Request) -> Response:
        """Make a URL that queues this job, for deliveries signed as Standard Webhooks says or with a bearer secret."""
        return self.trigger_with_secret(*triggers.create_trigger(self.caller, **self.rule_body(NewTrigger)))


class OneTrigger(RulesView):
    guard = "trigger"

    @extend_schema(responses=TriggerShown)
    def get(self, request: Request, name: str) -> Response:
        found = job_rules.get(self.caller, Trigger, name)
        return Response(self.trigger(found), headers=etag(row_states.state_of(found.rule)))

    @extend_schema(request=TriggerChange, responses=TriggerShown)
    def patch(self, request: Request, name: str) -> Response:
        """From now on its jobs run with your rights."""
        return Response(self.trigger(triggers.change_trigger(self.caller, name, **self.rule_body(TriggerChange))))

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        job_rules.delete(self.caller, Trigger, name)
        return Response(status=204)


class TriggerSecret(RulesView):
    guard = "trigger"

    @extend_schema(request=None, responses={201: TriggerWithSecret})
    def post(self, request: Request, name: str) -> Response:
        """Replace the secret. The old one stops working at once."""
        return self.trigger_with_secret(*triggers.renew_secret(self.caller, name))


urlpatterns = [
    path("schedules", Schedules.as_view()),
    path("schedules/<str:name>", OneSchedule.as_view()),
    path("triggers", Triggers.as_view()),
    path("triggers/<str:name>", OneTrigger.as_view()),
    path("triggers/<str:name>/secret", TriggerSecret.as_view()),
]
