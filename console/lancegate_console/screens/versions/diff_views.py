"""What the pages that show a diff have in common."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import pyarrow as pa
from django import forms
from django.http import HttpRequest
from django.urls import reverse

from lancegate.core.diffs import KINDS, SAMPLES, DiffTooLarge, RowChanges, RowPair
from lancegate.door.access.tables import OpenTable
from lancegate.door.versions.diffs import Comparison
from lancegate.services.versions import diffs
from lancegate_console import grid
from lancegate_console.pages import valid_query

ROWS_ON_A_PAGE = 25


class SamplesForm(forms.Form):
    kind = forms.ChoiceField(required=False, choices=[(kind, kind) for kind in KINDS])
    offset = forms.IntegerField(required=False, min_value=0, max_value=SAMPLES)
    job = forms.UUIDField(required=False)


@dataclass(frozen=True)
class ShownCell:
    cell: grid.Cell
    was: grid.Cell | None = None  # only if it changed


def describe(request: HttpRequest, comparison: Comparison) -> dict[str, Any]:
    """The context for ``versions/changes.html``."""
    asked = valid_query(SamplesForm(request.GET))
    query = urlencode(diffs.pinned(comparison.outline), doseq=True)
    address = f"{reverse('table-diff', args=[comparison.after.ref])}?{query}"
    context: dict[str, Any] = {"outline": comparison.outline, "diff_address": address}
    if asked["job"] and not (job := diffs.job_for(comparison, asked["job"])).result:
        return context | {"job": job}
    try:
        rows = diffs.row_changes(comparison, asked["job"])
    except DiffTooLarge:
        return context
    return context | _samples(comparison, rows, asked["kind"], asked["offset"] or 0)


def _samples(comparison: Comparison, rows: RowChanges, kind: str, offset: int) -> dict[str, Any]:
    counts = {each: getattr(rows, each) for each in KINDS}
    kind = kind or next((each for each in ("changed", *KINDS) if counts[each]), "added")
    pairs, end = rows.samples[kind], offset + ROWS_ON_A_PAGE
    if comparison.outline.matched_by == "content":
        del counts["changed"]
    return {
        "changes": rows,
        "counts": counts,
        "kind": kind,
        "rows": _rows(comparison, pairs[offset:end]),
        "first": offset + 1,
        "last": min(end, len(pairs)),
        "count": getattr(rows, kind),
        "previous": str(max(offset - ROWS_ON_A_PAGE, 0)) if offset else None,
        "next": end if end < len(pairs) else None,
    }


def _rows(comparison: Comparison, pairs: list[RowPair]) -> list[list[ShownCell]]:
    samples = comparison.samples(pairs)
    old, new = _drawn(comparison.before, samples.before), _drawn(comparison.after, samples.after)
    if not (old and new):
        return [[ShownCell(cell) for cell in row.values()] for row in old or new]
    return [
        [ShownCell(cell, was[comparison.compared[name]] if name in changed else None) for name, cell in row.items()]
        for was, row, changed in zip(old, new, samples.changed_columns, strict=True)
    ]


def _drawn(table: OpenTable, rows: pa.Table | None) -> list[dict[str, grid.Cell]]:
    drawn = [] if rows is None else grid.draw_rows(table, list(table.schema), rows)
    return [{cell.column.name: cell for cell in row.cells} for row in drawn]
