from uuid import UUID

from rest_framework import serializers
from rest_framework.response import Response

from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text, names, related_names
from lancegate.entrances.api.views import View, operation
from lancegate.services.people import api_keys
from lancegate.services.people import users as people


class UserFields(Body):
    attributes = serializers.DictField(required=False, help_text="Values for `${user.ATTRIBUTE}` in row filters.")
    groups = names(help_text="Groups that do not exist yet are made.")
    password = exact_text(required=False, max_length=1000)
    is_admin = serializers.BooleanField(required=False)


class NewUser(UserFields):
    name = serializers.CharField()


class UserChange(UserFields):
    is_active = serializers.BooleanField(required=False, help_text="Disabling ends sessions, and pauses keys.")
    revoke_keys = serializers.BooleanField(required=False, help_text="A new password leaves keys working without this.")


class UserShown(Shown):
    name = serializers.CharField()
    attributes = serializers.DictField()
    groups = related_names()
    is_admin = serializers.BooleanField()
    is_active = serializers.BooleanField()
    created_at = serializers.DateTimeField()
    last_login = serializers.DateTimeField(allow_null=True)


class KeyScope(Body):
    actions = serializers.ListField(child=serializers.CharField(), help_text="As in a policy's statement.")
    resources = serializers.ListField(child=serializers.CharField(), max_length=1000)


class NewKey(Body):
    label = serializers.CharField(required=False, allow_blank=True, max_length=150)
    expires_at = serializers.DateTimeField(required=False, allow_null=True)
    scope = KeyScope(
        required=False, allow_null=True, help_text="The key may do only what its user and this both allow."
    )


class KeyShown(Shown):
    id = serializers.UUIDField()
    label = serializers.CharField()
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField(allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True, help_text="To the minute.")
    scope = KeyScope(allow_null=True)


class KeyIssued(KeyShown):
    secret = serializers.CharField(help_text="Shown only here.")


class GroupChange(Body):
    users = serializers.ListField(child=serializers.CharField())


class NewGroup(Body):
    name = serializers.CharField()
    users = names()


class GroupShown(Shown):
    name = serializers.CharField()
    users = related_names()


class Me(View, path="me"):
    @operation(reply=UserShown)
    def get(self) -> object:
        """The user whose credentials these are."""
        return people.get_user(self.caller, self.caller.user)


class Users(View, path="users"):
    @operation(rows=UserShown, operation_id="users_list")
    def get(self) -> object:
        return people.list_users(self.caller)

    @operation(body=NewUser, reply=UserShown, status=201)
    def post(self, body: Values) -> object:
        return people.create_user(self.caller, **body)


class OneUser(View, path="users/<str:name>"):
    guard = "user"

    @operation(reply=UserShown)
    def get(self, name: str) -> object:
        return self.tagged(people.get_user(self.caller, name))

    @operation(body=UserChange, reply=UserShown)
    def patch(self, name: str, body: Values) -> object:
        return people.change_user(self.caller, name, **body)

    @operation()
    def delete(self, name: str) -> None:
        people.delete_user(self.caller, name)


class Keys(View, path="users/<str:name>/keys"):
    @operation(items=KeyShown)
    def get(self, name: str) -> object:
        return api_keys.list_keys(self.caller, name)

    @operation(body=NewKey, reply=KeyIssued, status=201)
    def post(self, name: str, body: Values) -> Response:
        key, secret = api_keys.create_key(self.caller, name, **body)
        return Response({**KeyShown(key).data, "secret": secret}, 201, headers={"Cache-Control": "no-store"})


class OneKey(View, path="users/<str:name>/keys/<uuid:id>"):
    @operation()
    def delete(self, name: str, id: UUID) -> None:
        api_keys.revoke_key(self.caller, name, id)


class Groups(View, path="groups"):
    @operation(rows=GroupShown, operation_id="groups_list")
    def get(self) -> object:
        return people.list_groups(self.caller)

    @operation(body=NewGroup, reply=GroupShown, status=201)
    def post(self, body: Values) -> object:
        return people.create_group(self.caller, **body)


class OneGroup(View, path="groups/<str:name>"):
    guard = "group"

    @operation(reply=GroupShown)
    def get(self, name: str) -> object:
        return self.tagged(people.get_group(self.caller, name))

    @operation(body=GroupChange, reply=GroupShown)
    def patch(self, name: str, body: Values) -> object:
        return people.change_group(self.caller, name, **body)

    @operation()
    def delete(self, name: str) -> None:
        people.delete_group(self.caller, name)
