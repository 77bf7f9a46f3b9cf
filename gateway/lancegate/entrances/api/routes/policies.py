from rest_framework import serializers

from lancegate.core.actions import Action
from lancegate.entrances.api.parsing import Body, Query, Shown, Values, names, related_names
from lancegate.entrances.api.views import View, operation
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


class Policies(View, path="policies"):
    @operation(rows=PolicyShown, operation_id="policies_list")
    def get(self) -> object:
        return policies.list_policies(self.caller)

    @operation(body=NewPolicy, reply=PolicyShown, status=201)
    def post(self, body: Values) -> object:
        return policies.create_policy(self.caller, **body)


class OnePolicy(View, path="policies/<str:name>"):
    guard = "policy"

    @operation(reply=PolicyShown)
    def get(self, name: str) -> object:
        return self.tagged(policies.get_policy(self.caller, name))

    @operation(body=PolicyChange, reply=PolicyShown)
    def patch(self, name: str, body: Values) -> object:
        return policies.change_policy(self.caller, name, **body)

    @operation()
    def delete(self, name: str) -> None:
        policies.delete_policy(self.caller, name)


class Decisions(View, path="decision"):
    @operation(query=Question, reply=DecisionShown)
    def get(self, query: Values) -> object:
        """May this user do this, and why?"""
        return policies.explain(self.caller, query["user"], Action(query["action"]), query["resource"])
