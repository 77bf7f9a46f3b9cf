from uuid import UUID

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.paging import Page
from lancegate.entrances.api.parsing import Body, Shown, exact_text, names, related_names
from lancegate.entrances.api.views import PageQuery, View, etag, listing
from lancegate.records import row_states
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


class Me(View):
    @extend_schema(responses=UserShown)
    def get(self, request: Request) -> Response:
        """The user whose credentials these are."""
        return Response(UserShown(people.get_user(self.caller, self.caller.user)).data)


class Users(View):
    @extend_schema(operation_id="users_list", parameters=[PageQuery], responses=listing(UserShown))
    def get(self, request: Request) -> Response:
        return self.rows(UserShown, people.list_users(self.caller))

    @extend_schema(request=NewUser, responses={201: UserShown})
    def post(self, request: Request) -> Response:
        return Response(UserShown(people.create_user(self.caller, **self.body(NewUser))).data, 201)


class OneUser(View):
    guard = "user"

    @extend_schema(responses=UserShown)
    def get(self, request: Request, name: str) -> Response:
        user = people.get_user(self.caller, name)
        return Response(headers=etag(row_states.state_of(user)), data=UserShown(user).data)

    @extend_schema(request=UserChange, responses=UserShown)
    def patch(self, request: Request, name: str) -> Response:
        return Response(UserShown(people.change_user(self.caller, name, **self.body(UserChange))).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        people.delete_user(self.caller, name)
        return Response(status=204)


class Keys(View):
    @extend_schema(responses=listing(KeyShown))
    def get(self, request: Request, name: str) -> Response:
        return self.page(KeyShown, Page(list(api_keys.list_keys(self.caller, name)), None))

    @extend_schema(request=NewKey, responses={201: KeyIssued})
    def post(self, request: Request, name: str) -> Response:
        key, secret = api_keys.create_key(self.caller, name, **self.body(NewKey))
        return Response({**KeyShown(key).data, "secret": secret}, 201, headers={"Cache-Control": "no-store"})


class OneKey(View):
    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str, id: UUID) -> Response:
        api_keys.revoke_key(self.caller, name, id)
        return Response(status=204)


class Groups(View):
    @extend_schema(operation_id="groups_list", parameters=[PageQuery], responses=listing(GroupShown))
    def get(self, request: Request) -> Response:
        return self.rows(GroupShown, people.list_groups(self.caller))

    @extend_schema(request=NewGroup, responses={201: GroupShown})
    def post(self, request: Request) -> Response:
        return Response(GroupShown(people.create_group(self.caller, **self.body(NewGroup))).data, 201)


class OneGroup(View):
    guard = "group"

    @extend_schema(responses=GroupShown)
    def get(self, request: Request, name: str) -> Response:
        group = people.get_group(self.caller, name)
        return Response(headers=etag(row_states.state_of(group)), data=GroupShown(group).data)

    @extend_schema(request=GroupChange, responses=GroupShown)
    def patch(self, request: Request, name: str) -> Response:
        return Response(GroupShown(people.change_group(self.caller, name, **self.body(GroupChange))).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        people.delete_group(self.caller, name)
        return Response(status=204)


urlpatterns = [
    path("me", Me.as_view()),
    path("users", Users.as_view()),
    path("users/<str:name>", OneUser.as_view()),
    path("users/<str:name>/keys", Keys.as_view()),
    path("users/<str:name>/keys/<uuid:id>", OneKey.as_view()),
    path("groups", Groups.as_view()),
    path("groups/<str:name>", OneGroup.as_view()),
]
