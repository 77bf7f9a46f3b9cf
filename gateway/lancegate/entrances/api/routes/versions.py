"""History, restore, tags and branches."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.paging import Page
from lancegate.core.versions import Point
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.versions import history, references
from lancegate.entrances.api.parsing import Body, Shown, exact_text, names
from lancegate.entrances.api.views import BranchQuery, PageQuery, View, etag, listing, point_in_history
from lancegate.services.versions import versioning


class VersionsQuery(BranchQuery, PageQuery):
    pass


class PointBody(Body):
    version = serializers.IntegerField(min_value=0, max_value=2**63 - 1)
    branch = serializers.CharField(required=False, allow_null=True, help_text="The default is main.")


class TargetBody(Body):
    version = serializers.IntegerField(min_value=0, required=False, help_text="The default is the latest.")
    branch = serializers.CharField(required=False, allow_null=True, help_text="The default is main.")
    tag = serializers.CharField(required=False, help_text="Instead of a version and a branch.")


class NewReferenceBody(TargetBody):
    name = exact_text()


class MoveTagBody(TargetBody):
    expected = PointBody(required=False, help_text="Move it only if it still points here.")


class RestoreBody(Body):
    version = serializers.IntegerField(min_value=0, required=False)
    tag = serializers.CharField(required=False, help_text="Instead of a version.")
    branch = serializers.CharField(required=False, allow_null=True, help_text="What to change. The default is main.")


class PointShown(Shown):
    branch = serializers.CharField(allow_null=True, help_text="Null for main.")
    version = serializers.IntegerField()


class VersionShown(PointShown):
    written_at = serializers.DateTimeField()
    operation = serializers.CharField()
    author = serializers.CharField(allow_null=True)
    source = PointShown(allow_null=True, help_text="What was restored or published.")
    rows = serializers.IntegerField(allow_null=True, help_text="Null under a row filter.")
    row_change = serializers.IntegerField(allow_null=True, help_text="Also null if the version before it is gone.")
    tags = names()
    branches = names(help_text="Those that start here.")


class TagShown(PointShown):
    name = serializers.CharField()
    updated_at = serializers.DateTimeField(allow_null=True)
    erasure = serializers.CharField(allow_null=True, help_text="The id of an erasure that took rows from it.")


class BranchShown(Shown):
    name = serializers.CharField()
    parent_branch = serializers.CharField(allow_null=True, help_text="Null for main.")
    parent_version = serializers.IntegerField()
    created_at = serializers.DateTimeField()


def expected_point(values: dict[str, str | int] | None) -> Point | None:
    if values is None:
        return None
    return Point(point_in_history(values).branch, int(values["version"]))


class _TableView(View):
    def open(self, name: str, detail: str, at: At = LATEST) -> OpenTable:
        return open_table(self.caller, TableRef.parse(name), Action.SELECT, at, detail=detail)


class Versions(_TableView):
    @extend_schema(operation_id="versions_list", parameters=[VersionsQuery], responses=listing(VersionShown))
    def get(self, request: Request, name: str) -> Response:
        """List the versions of main or of a branch, newest first."""
        query = self.query(VersionsQuery)
        table = self.open(name, "list versions", point_in_history(query))
        return self.page(VersionShown, history.list_versions(table, after=query["after"], limit=query["limit"]))


class OneVersion(_TableView):
    @extend_schema(parameters=[BranchQuery], responses=VersionShown)
    def get(self, request: Request, name: str, version: int) -> Response:
        table = self.open(name, "describe version", At(version, None, self.query(BranchQuery).get("branch")))
        return Response(VersionShown(history.describe_version(table)).data)


class Restore(View):
    guard = "version"

    @extend_schema(request=RestoreBody, responses=PointShown)
    def post(self, request: Request, name: str) -> Response:
        """Commit an earlier version as a new one. A diff from the latest version to it shows what will change."""
        body = self.body(RestoreBody)
        if ("version" in body) == ("tag" in body):
            raise InvalidInput("Give the version or the tag to restore.", field="version")
        earlier = At(body.get("version"), body.get("tag"))
        return Response(
            PointShown(versioning.restore(self.caller, TableRef.parse(name), body.get("branch"), earlier)).data
        )


class Tags(_TableView):
    @extend_schema(operation_id="tags_list", responses=listing(TagShown))
    def get(self, request: Request, name: str) -> Response:
        return self.page(TagShown, Page(references.list_tags(self.open(name, "list tags")), None))

    @extend_schema(request=NewReferenceBody, responses={201: TagShown})
    def post(self, request: Request, name: str) -> Response:
        body = self.body(NewReferenceBody)
        tag = versioning.create_tag(self.caller, TableRef.parse(name), body["name"], point_in_history(body))
        return Response(TagShown(tag).data, 201)


class OneTag(_TableView):
    guard = "tag"

    @extend_schema(responses=TagShown)
    def get(self, request: Request, name: str, tag: str) -> Response:
        found = references.get_tag(table := self.open(name, "read tag"), tag)
        return Response(TagShown(found).data, headers=etag(references.tag_state(table, found)))

    @extend_schema(request=MoveTagBody, responses=TagShown)
    def patch(self, request: Request, name: str, tag: str) -> Response:
        """Move the tag. The version must pass the table's saved checks."""
        body = self.body(MoveTagBody)
        if not body.keys() - {"expected"}:
            raise InvalidInput("Give the version, branch or tag to move it to.", field="version")
        expected = expected_point(body.get("expected"))
        moved = versioning.move_tag(self.caller, TableRef.parse(name), tag, point_in_history(body), expected)
        return Response(TagShown(moved).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str, tag: str) -> Response:
        versioning.delete_tag(self.caller, TableRef.parse(name), tag)
        return Response(status=204)


class Branches(_TableView):
    @extend_schema(operation_id="branches_list", responses=listing(BranchShown))
    def get(self, request: Request, name: str) -> Response:
        branches = references.list_branches(self.open(name, "list branches"))
        return self.page(BranchShown, Page(branches, None))

    @extend_schema(request=NewReferenceBody, responses={201: BranchShown})
    def post(self, request: Request, name: str) -> Response:
        """Start a branch at a version, a tag or the latest version of main or of another branch."""
        body = self.body(NewReferenceBody)
        branch = versioning.create_branch(self.caller, TableRef.parse(name), body["name"], point_in_history(body))
        return Response(BranchShown(branch).data, 201)


class OneBranch(_TableView):
    guard = "branch"

    @extend_schema(responses=BranchShown)
    def get(self, request: Request, name: str, branch: str) -> Response:
        found = references.get_branch(table := self.open(name, "read branch"), branch)
        return Response(BranchShown(found).data, headers=etag(references.branch_state(table, found)))

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str, branch: str) -> Response:
        """Delete the branch and its files. It is refused while a tag, another branch or a clone needs it."""
        versioning.delete_branch(self.caller, TableRef.parse(name), branch)
        return Response(status=204)


urlpatterns = [
    path("tables/<str:name>/versions", Versions.as_view()),
    path("tables/<str:name>/versions/<int:version>", OneVersion.as_view()),
    path("tables/<str:name>/restore", Restore.as_view()),
    path("tables/<str:name>/tags", Tags.as_view()),
    path("tables/<str:name>/tags/<str:tag>", OneTag.as_view()),
    path("tables/<str:name>/branches", Branches.as_view()),
    # A name may hold slashes. The route that ends in /publish is gathered before this one.
    path("tables/<str:name>/branches/<path:branch>", OneBranch.as_view()),
]
