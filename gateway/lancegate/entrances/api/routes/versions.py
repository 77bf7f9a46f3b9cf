"""History, restore, tags and branches."""

from rest_framework import serializers

from lancegate.core.errors import InvalidInput
from lancegate.core.names import At, TableRef
from lancegate.core.versions import Point
from lancegate.door.versions import history, references
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text, names
from lancegate.entrances.api.views import BranchQuery, PageQuery, View, operation, point_in_history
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


class Versions(View, path="tables/<str:name>/versions"):
    @operation(query=VersionsQuery, items=VersionShown, operation_id="versions_list")
    def get(self, name: str, query: Values) -> object:
        """List the versions of main or of a branch, newest first."""
        table = self.open(name, "list versions", point_in_history(query))
        return history.list_versions(table, after=query["after"], limit=query["limit"])


class OneVersion(View, path="tables/<str:name>/versions/<int:version>"):
    @operation(query=BranchQuery, reply=VersionShown)
    def get(self, name: str, version: int, query: Values) -> object:
        table = self.open(name, "describe version", At(version, None, query.get("branch")))
        return history.describe_version(table)


class Restore(View, path="tables/<str:name>/restore"):
    guard = "version"

    @operation(body=RestoreBody, reply=PointShown)
    def post(self, name: str, body: Values) -> object:
        """Commit an earlier version as a new one. A diff from the latest version to it shows what will change."""
        if ("version" in body) == ("tag" in body):
            raise InvalidInput("Give the version or the tag to restore.", field="version")
        earlier = At(body.get("version"), body.get("tag"))
        return versioning.restore(self.caller, TableRef.parse(name), body.get("branch"), earlier)


class Tags(View, path="tables/<str:name>/tags"):
    @operation(items=TagShown, operation_id="tags_list")
    def get(self, name: str) -> object:
        return references.list_tags(self.open(name, "list tags"))

    @operation(body=NewReferenceBody, reply=TagShown, status=201)
    def post(self, name: str, body: Values) -> object:
        return versioning.create_tag(self.caller, TableRef.parse(name), body["name"], point_in_history(body))


class OneTag(View, path="tables/<str:name>/tags/<str:tag>"):
    guard = "tag"

    @operation(reply=TagShown)
    def get(self, name: str, tag: str) -> object:
        found = references.get_tag(table := self.open(name, "read tag"), tag)
        return self.tagged(found, references.tag_state(table, found))

    @operation(body=MoveTagBody, reply=TagShown)
    def patch(self, name: str, tag: str, body: Values) -> object:
        """Move the tag. The version must pass the table's saved checks."""
        if not body.keys() - {"expected"}:
            raise InvalidInput("Give the version, branch or tag to move it to.", field="version")
        expected = expected_point(body.get("expected"))
        return versioning.move_tag(self.caller, TableRef.parse(name), tag, point_in_history(body), expected)

    @operation()
    def delete(self, name: str, tag: str) -> None:
        versioning.delete_tag(self.caller, TableRef.parse(name), tag)


class Branches(View, path="tables/<str:name>/branches"):
    @operation(items=BranchShown, operation_id="branches_list")
    def get(self, name: str) -> object:
        return references.list_branches(self.open(name, "list branches"))

    @operation(body=NewReferenceBody, reply=BranchShown, status=201)
    def post(self, name: str, body: Values) -> object:
        """Start a branch at a version, a tag or the latest version of main or of another branch."""
        return versioning.create_branch(self.caller, TableRef.parse(name), body["name"], point_in_history(body))


# A name may hold slashes. The route that ends in /publish is gathered before this one.
class OneBranch(View, path="tables/<str:name>/branches/<path:branch>"):
    guard = "branch"

    @operation(reply=BranchShown)
    def get(self, name: str, branch: str) -> object:
        found = references.get_branch(table := self.open(name, "read branch"), branch)
        return self.tagged(found, references.branch_state(table, found))

    @operation()
    def delete(self, name: str, branch: str) -> None:
        """Delete the branch and its files. It is refused while a tag, another branch or a clone needs it."""
        versioning.delete_branch(self.caller, TableRef.parse(name), branch)
