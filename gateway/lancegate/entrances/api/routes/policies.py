from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.actions import Action
from lancegate.entrances.api.parsing import Body, Query, Shown, names, related_names
from lancegate.entrances.api.views import PageQuery, View, etag, listing
from lancegate.records import row_states
from lancegate.services.people import policies

_STATEMENTS = "Each has `effect`, `actions` and `resources`. An allow or a restrict may add `row_filter` and `masks`."


class PolicyChange(Body):
    statements = serializers.ListField(child=serializers.DictField(), required=False, help_text=_STATEMENTS)
    users = names()
    groups = names(help_text="`*` is every user but the admins.")
    except_groups = names(help_text="The policy does not apply to their members.")


class NewPolicy(PolicyChange):
    name = serializers.CharField()
    statements = serializers.ListField(child=serializers.DictField(), help_text=_STATEMENTS)


class PolicyShown(Shown):
    name = serializers.CharField()
    statements = serializers.ListField(child=serializers.DictField())
    users = related_names()
    groups = names(source="group_names")
    except_groups = related_names()
    updated_at = serializers.DateTimeField()


class Question(Query):
    user = serializers.CharField()
    action = serializers.ChoiceField(list(map(str, Action)))
    resource = serializers.CharField(default="*", help_text="A table or a namespace, as the action needs.")


class DecisionShown(Shown):
    allowed = serializers.BooleanField()
    reason = serializers.CharField()
    row_filters = serializers.ListField(child=names(), help_text="A row must pass one filter of every list.")
    masks = serializers.DictField(child=serializers.CharField())


class Policies(View):
    @extend_schema(operation_id="policies_list", parameters=[PageQuery], responses=listing(PolicyShown))
    def get(self, request: Request) -> Response:
        return self.rows(PolicyShown, policies.list_policies(self.caller))

    @extend_schema(request=NewPolicy, responses={201: PolicyShown})
    def post(self, request: Request) -> Response:
        return Response(PolicyShown(policies.create_policy(self.caller, **self.body(NewPolicy))).data, 201)


class OnePolicy(View):
    guard = "policy"

    @extend_schema(responses=PolicyShown)
    def get(self, request: Request, name: str) -> Response:
        policy = policies.get_policy(self.caller, name)
        return Response(headers=etag(row_states.state_of(policy)), data=PolicyShown(policy).data)

    @extend_schema(request=PolicyChange, responses=PolicyShown)
    def patch(self, request: Request, name: str) -> Response:
        return Response(PolicyShown(policies.change_policy(self.caller, name, **self.body(PolicyChange))).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        policies.delete_policy(self.caller, name)
        return Response(status=204)


class Decisions(View):
    @extend_schema(parameters=[Question], responses=DecisionShown)
    def get(self, request: Request) -> Response:
        """May this user do this, and why?"""
        asked = self.query(Question)
        decision = policies.explain(self.caller, asked["user"], Action(asked["action"]), asked["resource"])
        return Response(DecisionShown(decision).data)


urlpatterns = [
    path("policies", Policies.as_view()),
    path("policies/<str:name>", OnePolicy.as_view()),
    path("decision", Decisions.as_view()),
]
