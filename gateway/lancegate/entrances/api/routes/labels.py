from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.actions import Action
from lancegate.core.names import At, TableRef
from lancegate.core.paging import Page
from lancegate.door.access.tables import open_table
from lancegate.door.people import provenance, tagging
from lancegate.entrances.api.parsing import Body, Shown, exact_text
from lancegate.entrances.api.views import AtQuery, BranchQuery, View, listing, point_in_history


class WhichColumns(BranchQuery):
    column = serializers.ListField(child=exact_text(), allow_empty=False, help_text="Repeat it for each column.")


class WhichTag(WhichColumns):
    tag = serializers.CharField()


class NewColumnTag(Body):
    columns = serializers.ListField(child=exact_text(), allow_empty=False, help_text="A field is `home.street`.")
    tag = serializers.CharField()
    branch = serializers.CharField(required=False, help_text="Where the columns are looked up. The tag holds in all.")


class ColumnTagShown(Shown):
    column = serializers.CharField()
    tag = serializers.CharField()
    is_present = serializers.BooleanField(help_text="False for a column that only other versions have.")


class RelativeShown(Shown):
    table = serializers.CharField()
    how = serializers.CharField()


class ColumnSourceShown(Shown):
    column = serializers.CharField()
    table = serializers.CharField()
    source_column = serializers.CharField()
    inherits_masks = serializers.BooleanField()


class LineageShown(Shown):
    made_from = RelativeShown(many=True)
    made_into = RelativeShown(many=True)
    columns = ColumnSourceShown(many=True)


class ColumnTags(View):
    @extend_schema(parameters=[AtQuery], responses=listing(ColumnTagShown))
    def get(self, request: Request, name: str) -> Response:
        at = point_in_history(self.query(AtQuery))
        table = open_table(self.caller, TableRef.parse(name), Action.SELECT, at, detail="column tags")
        return self.page(ColumnTagShown, Page(tagging.list_tags(table), None))

    @extend_schema(request=NewColumnTag, responses={204: None})
    def post(self, request: Request, name: str) -> Response:
        """Tag columns in every version and branch, and the columns that were made from them."""
        body = self.body(NewColumnTag)
        tagging.set_tag(self.caller, TableRef.parse(name), body["columns"], body["tag"], At(branch=body.get("branch")))
        return Response(status=204)

    @extend_schema(parameters=[WhichTag], responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Take a tag off columns of this table. Their copies keep it."""
        asked = self.query(WhichTag)
        at = At(branch=asked.get("branch"))
        tagging.unset_tag(self.caller, TableRef.parse(name), asked["column"], asked["tag"], at)
        return Response(status=204)


class InheritedMasks(View):
    @extend_schema(parameters=[WhichColumns], responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Free columns from the masks on those that they were made from."""
        asked = self.query(WhichColumns)
        tagging.drop_inherited_masks(self.caller, TableRef.parse(name), asked["column"], At(branch=asked.get("branch")))
        return Response(status=204)


class Lineage(View):
    @extend_schema(responses=LineageShown)
    def get(self, request: Request, name: str) -> Response:
        """What the table was made from, and what was made from it, as far as you may use those."""
        table = open_table(self.caller, TableRef.parse(name), Action.SELECT, detail="lineage")
        return Response(LineageShown(provenance.of(table)).data)


urlpatterns = [
    path("tables/<str:name>/column-tags", ColumnTags.as_view()),
    path("tables/<str:name>/inherited-masks", InheritedMasks.as_view()),
    path("tables/<str:name>/lineage", Lineage.as_view()),
]
