"""Compares two versions, tags or branches."""

from itertools import zip_longest
from typing import Any
from urllib.parse import urlencode

import pyarrow as pa
from rest_framework import serializers
from rest_framework.response import Response

from lancegate.core.arrow.cells import json_rows
from lancegate.core.arrow.columns import is_binary
from lancegate.core.diffs import KINDS, SAMPLES, DiffTooLarge
from lancegate.core.names import TableRef
from lancegate.door.versions.diffs import Comparison, open_comparison
from lancegate.entrances.api.parsing import Query, Shown, Values, names
from lancegate.entrances.api.routes.versions import PointShown
from lancegate.entrances.api.views import View, operation
from lancegate.services.versions import diffs
from lancegate.services.versions.job_kinds import DiffOptions


class DiffQuery(DiffOptions, Query):
    job = serializers.UUIDField(required=False, help_text="Take the rows from this finished job of the kind diff.")


class DiffRowsQuery(DiffQuery):
    kind = serializers.RegexField(f"^({'|'.join(KINDS)})$", error_messages={"invalid": f"Use {', '.join(KINDS)}."})
    offset = serializers.IntegerField(min_value=0, max_value=SAMPLES, default=0)
    limit = serializers.IntegerField(min_value=1, max_value=200, default=50)


class ColumnShapeShown(Shown):
    name = serializers.CharField()
    type = serializers.CharField()
    nullable = serializers.BooleanField()


class ColumnChangeShown(Shown):
    before = ColumnShapeShown(allow_null=True)
    after = ColumnShapeShown(allow_null=True)


class IndexShapeShown(Shown):
    name = serializers.CharField()
    type = serializers.CharField()
    columns = names()


class RowCountsShown(Shown):
    added = serializers.IntegerField()
    changed = serializers.IntegerField()
    removed = serializers.IntegerField()


class DiffShown(Shown):
    before = PointShown()
    after = PointShown()
    columns = ColumnChangeShown(many=True)
    metadata_changed = serializers.BooleanField()
    added_indexes = IndexShapeShown(many=True)
    removed_indexes = IndexShapeShown(many=True)
    matched_by = serializers.CharField(
        help_text="key, row_id or content. With content, an updated row counts as one removed and one added."
    )
    key = names()
    rows = RowCountsShown(allow_null=True, help_text="Null if it takes a job of the kind diff to count them.")


class RowChangeShown(Shown):
    before = serializers.DictField(allow_null=True)
    after = serializers.DictField(allow_null=True)
    changed_columns = names()


def _values(rows: pa.Table | None) -> list[dict[str, Any]]:
    """As for a page of rows, plain binary columns are left out."""
    return (
        [] if rows is None else json_rows(rows.select([each.name for each in rows.schema if not is_binary(each.type)]))
    )


class _DiffView(View):
    def comparison(self, name: str, query: Values) -> Comparison:
        return open_comparison(self.caller, TableRef.parse(name), *diffs.sides(query), query.get("key", ()))


class Diff(_DiffView, path="tables/<str:name>/diff"):
    @operation(query=DiffQuery, reply=DiffShown)
    def get(self, name: str, query: Values) -> object:
        """Compare schemas, indexes and the rows that you may see. Each side is main's latest version by default."""
        comparison = self.comparison(name, query)
        try:
            rows = diffs.row_changes(comparison, query.get("job"))
        except DiffTooLarge:
            rows = None
        return {**vars(comparison.outline), "rows": rows}


class DiffRows(_DiffView, path="tables/<str:name>/diff/rows"):
    @operation(query=DiffRowsQuery, items=RowChangeShown)
    def get(self, name: str, query: Values) -> Response:
        """Page through the first 1,000 rows of one kind. `next` stays on the same two versions."""
        comparison = self.comparison(name, query)
        pairs = diffs.row_changes(comparison, query.get("job")).samples[query["kind"]]
        end = query["offset"] + query["limit"]
        samples = comparison.samples(pairs[query["offset"] : end])
        results = [
            {"before": before, "after": after, "changed_columns": changed or []}
            for before, after, changed in zip_longest(
                _values(samples.before), _values(samples.after), samples.changed_columns
            )
        ]
        kept = {each: query[each] for each in ("kind", "limit", "job") if each in query}
        following = urlencode(diffs.pinned(comparison.outline) | kept | {"offset": end}, doseq=True)
        return Response(
            {"results": results, "next": self.request.build_absolute_uri(f"?{following}") if end < len(pairs) else None}
        )
