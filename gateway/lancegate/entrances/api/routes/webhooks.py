from uuid import UUID

from rest_framework import serializers

from lancegate.entrances.api.parsing import Body, Query, Shown, Values, names
from lancegate.entrances.api.views import View, operation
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


def _with_secret(webhook: Webhook, secret: str) -> object:
    return vars(webhook) | {"secret": secret}


class Webhooks(View, path="webhooks"):
    @operation(rows=WebhookShown, operation_id="webhooks_list")
    def get(self) -> object:
        return webhooks.list_webhooks(self.caller)

    @operation(body=NewWebhook, reply=WebhookWithSecret, status=201)
    def post(self, body: Values) -> object:
        """Send events to a URL, signed as Standard Webhooks says."""
        return _with_secret(*webhooks.create_webhook(self.caller, **body))


class OneWebhook(View, path="webhooks/<str:name>"):
    guard = "webhook"

    @operation(reply=WebhookShown)
    def get(self, name: str) -> object:
        return self.tagged(webhooks.get_webhook(self.caller, name))

    @operation(body=WebhookChange, reply=WebhookShown)
    def patch(self, name: str, body: Values) -> object:
        return webhooks.change_webhook(self.caller, name, **body)

    @operation()
    def delete(self, name: str) -> None:
        webhooks.delete_webhook(self.caller, name)


class WebhookSecret(View, path="webhooks/<str:name>/secret"):
    guard = "webhook"

    @operation(reply=WebhookWithSecret, status=201)
    def post(self, name: str) -> object:
        """Replace the secret. Every attempt from now on is signed with the new one."""
        return _with_secret(*webhooks.renew_secret(self.caller, name))


class Deliveries(View, path="webhooks/<str:name>/deliveries"):
    @operation(query=DeliveriesQuery, rows=DeliveryShown)
    def get(self, name: str, query: Values) -> object:
        """The delivery log, newest first."""
        return webhooks.list_deliveries(self.caller, name, **query)


class Redeliver(View, path="webhooks/<str:name>/deliveries/<uuid:id>/retry"):
    @operation(reply=DeliveryShown, status=202)
    def post(self, name: str, id: UUID) -> object:
        """Make one more attempt now."""
        return webhooks.redeliver(self.caller, name, id)
