from rest_framework import serializers

from lancegate.core.names import At, TableRef
from lancegate.door.people import provenance, tagging
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text
from lancegate.entrances.api.views import AtQuery, BranchQuery, View, operation, point_in_history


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


class ColumnTags(View, path="tables/<str:name>/column-tags"):
    @operation(query=AtQuery, items=ColumnTagShown)
    def get(self, name: str, query: Values) -> object:
        table = self.open(name, "column tags", point_in_history(query))
        return tagging.list_tags(table)

    @operation(body=NewColumnTag)
    def post(self, name: str, body: Values) -> None:
        """Tag columns in every version and branch, and the columns that were made from them."""
        tagging.set_tag(self.caller, TableRef.parse(name), body["columns"], body["tag"], At(branch=body.get("branch")))

    @operation(query=WhichTag)
    def delete(self, name: str, query: Values) -> None:
        """Take a tag off columns of this table. Their copies keep it."""
        at = At(branch=query.get("branch"))
        tagging.unset_tag(self.caller, TableRef.parse(name), query["column"], query["tag"], at)


class InheritedMasks(View, path="tables/<str:name>/inherited-masks"):
    @operation(query=WhichColumns)
    def delete(self, name: str, query: Values) -> None:
        """Free columns from the masks on those that they were made from."""
        tagging.drop_inherited_masks(self.caller, TableRef.parse(name), query["column"], At(branch=query.get("branch")))


class Lineage(View, path="tables/<str:name>/lineage"):
    @operation(reply=LineageShown)
    def get(self, name: str) -> object:
        """What the table was made from, and what was made from it, as far as you may use those."""
        table = self.open(name, "lineage")
        return provenance.of(table)
