from uuid import UUID

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.entrances.api.parsing import Body, Query, Shown, names
from lancegate.entrances.api.views import PageQuery, View, etag, listing
from lancegate.records import row_states
from lancegate.records.jobs.models import Delivery, Event, Webhook
from lancegate.services.automation import webhooks

EVENTS = f"Any of {', '.join(Event.values)}."


class WebhookChange(Body):
    url = serializers.CharField(required=False)
    events = names(help_text=EVENTS)
    tables = names(help_text="Names or patterns, as in a policy. The default is *.")
    enabled = serializers.BooleanField(required=False)


class NewWebhook(WebhookChange):
    name = serializers.CharField()
    url = serializers.CharField()
    events = serializers.ListField(child=serializers.CharField(), help_text=EVENTS)


class DeliveriesQuery(Query):
    state = serializers.ChoiceField(Delivery.Status.values, required=False)


class WebhookShown(Shown):
    name = serializers.CharField()
    url = serializers.CharField()
    events = names()
    tables = names()
    enabled = serializers.BooleanField()
    user = serializers.CharField(help_text="Who last saved it. It sends only while they have catalog:Manage.")
    created_at = serializers.DateTimeField()


class WebhookWithSecret(WebhookShown):
    secret = serializers.CharField(help_text="Shown only now.")


class DeliveryAttempt(Shown):
    time = serializers.DateTimeField()
    status = serializers.IntegerField(allow_null=True)
    error = serializers.CharField(allow_null=True)


class DeliveryShown(Shown):
    id = serializers.UUIDField(help_text="Sent as webhook-id.")
    event = serializers.CharField()
    payload = serializers.DictField()
    state = serializers.CharField(help_text="pending, delivered or failed.")
    created_at = serializers.DateTimeField()
    next_attempt_at = serializers.DateTimeField(allow_null=True)
    attempts = DeliveryAttempt(many=True)


def _with_secret(webhook: Webhook, secret: str) -> Response:
    return Response(WebhookWithSecret(vars(webhook) | {"secret": secret}).data, 201)


class Webhooks(View):
    @extend_schema(operation_id="webhooks_list", parameters=[PageQuery], responses=listing(WebhookShown))
    def get(self, request: Request) -> Response:
        return self.rows(WebhookShown, webhooks.list_webhooks(self.caller))

    @extend_schema(request=NewWebhook, responses={201: WebhookWithSecret})
    def post(self, request: Request) -> Response:
        """Send events to a URL, signed as Standard Webhooks says."""
        return _with_secret(*webhooks.create_webhook(self.caller, **self.body(NewWebhook)))


class OneWebhook(View):
    guard = "webhook"

    @extend_schema(responses=WebhookShown)
    def get(self, request: Request, name: str) -> Response:
        webhook = webhooks.get_webhook(self.caller, name)
        return Response(headers=etag(row_states.state_of(webhook)), data=WebhookShown(webhook).data)

    @extend_schema(request=WebhookChange, responses=WebhookShown)
    def patch(self, request: Request, name: str) -> Response:
        return Response(WebhookShown(webhooks.change_webhook(self.caller, name, **self.body(WebhookChange))).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        webhooks.delete_webhook(self.caller, name)
        return Response(status=204)


class WebhookSecret(View):
    guard = "webhook"

    @extend_schema(request=None, responses={201: WebhookWithSecret})
    def post(self, request: Request, name: str) -> Response:
        """Replace the secret. Every attempt from now on is signed with the new one."""
        return _with_secret(*webhooks.renew_secret(self.caller, name))


class Deliveries(View):
    @extend_schema(parameters=[DeliveriesQuery, PageQuery], responses=listing(DeliveryShown))
    def get(self, request: Request, name: str) -> Response:
        """The delivery log, newest first."""
        return self.rows(DeliveryShown, webhooks.list_deliveries(self.caller, name, **self.query(DeliveriesQuery)))


class Redeliver(View):
    @extend_schema(request=None, responses={202: DeliveryShown})
    def post(self, request: Request, name: str, id: UUID) -> Response:
        """Make one more attempt now."""
        return Response(DeliveryShown(webhooks.redeliver(self.caller, name, id)).data, 202)


urlpatterns = [
    path("webhooks", Webhooks.as_view()),
    path("webhooks/<str:name>", OneWebhook.as_view()),
    path("webhooks/<str:name>/secret", WebhookSecret.as_view()),
    path("webhooks/<str:name>/deliveries", Deliveries.as_view()),
    path("webhooks/<str:name>/deliveries/<uuid:id>/retry", Redeliver.as_view()),
]
