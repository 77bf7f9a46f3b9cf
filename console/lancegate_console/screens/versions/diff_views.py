"""What the pages that show a diff have in common."""

import json
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import urlencode

import pyarrow as pa
from django import forms
from django.http import HttpRequest
from django.urls import reverse

from lancegate.core.arrow.cells import json_values
from lancegate.core.diffs import KINDS, SAMPLES, DiffTooLarge, RowChanges, RowPair
from lancegate.door.access.tables import OpenTable
from lancegate.door.versions.diffs import Comparison
from lancegate.services.versions import diffs
from lancegate_console import grid
from lancegate_console.pages import valid_query
from lancegate_console.screens.versions import changed_words

ROWS_ON_A_PAGE = 25

_SHOWN_LENGTH = 120
_WIDE_CONTEXT = 1000


class SamplesForm(forms.Form):
    kind = forms.ChoiceField(required=False, choices=[(kind, kind) for kind in KINDS])
    offset = forms.IntegerField(required=False, min_value=0, max_value=SAMPLES)
    job = forms.UUIDField(required=False)


@dataclass(frozen=True)
class ShownCell:
    cell: grid.Cell
    was: grid.Cell | None = None  # only if it changed

    @property
    def wholes(self) -> list[grid.Cell]:
        """The full values shown when the cell is opened: current, then earlier. Empty if neither can be truncated."""
        cells = [self.cell, *filter(None, [self.was])]
        return [each.whole or each for each in cells] if any(each.whole for each in cells) else []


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
    """The key comes first, then the columns that have changed in any of these rows."""
    samples = comparison.samples(pairs)
    old, new = _drawn(comparison.before, samples.before), _drawn(comparison.after, samples.after)
    if not (old and new):
        return [[ShownCell(each.cell) for each in row.values()] for row in old or new]
    key, changed_anywhere = comparison.outline.key, {name for names in samples.changed_columns for name in names}
    order = sorted(new[0], key=lambda name: (name not in key, name not in changed_anywhere))
    return [
        [
            _changed(was[comparison.compared[name]], row[name]) if name in changed else ShownCell(row[name].cell)
            for name in order
        ]
        for was, row, changed in zip(old, new, samples.changed_columns, strict=True)
    ]


class _Drawn(NamedTuple):
    cell: grid.Cell
    value: Any


def _drawn(table: OpenTable, rows: pa.Table | None) -> list[dict[str, _Drawn]]:
    if rows is None:
        return []
    drawn: list[dict[str, _Drawn]] = [{} for _ in range(len(rows))]
    grid_rows = grid.draw_rows(table, list(table.schema), rows)
    for position, field in enumerate(table.schema):
        values = [None] * len(rows) if grid.is_drawn_unread(field) else json_values(rows[field.name])
        for cells, row, value in zip(drawn, grid_rows, values, strict=True):
            cells[field.name] = _Drawn(grid.openable(row.cells[position], field, value), value)
    return drawn


def _changed(old: _Drawn, new: _Drawn) -> ShownCell:
    if not all(each.cell.kind in ("text", "nested") for each in (old, new)):
        return ShownCell(new.cell, old.cell)
    texts = (
        each.value if isinstance(each.value, str) else json.dumps(each.value, ensure_ascii=False) for each in (old, new)
    )
    before, after = changed_words.compare(*texts)
    can_open = bool(old.cell.whole or new.cell.whole)

    def marked(cell: grid.Cell, pieces: changed_words.Pieces) -> grid.Cell:
        def within(context: int, length: int) -> changed_words.Pieces:
            fits = sum(len(text) for text, _ in pieces) <= length
            return [each for each in pieces if each[0]] if fits else changed_words.shortened(pieces, context, length)

        whole = replace(cell, pieces=within(_WIDE_CONTEXT, grid.FULL_TEXT_LENGTH)) if can_open else None
        return replace(cell, pieces=within(grid.CONTEXT_BEFORE_MATCH, _SHOWN_LENGTH), whole=whole)

    return ShownCell(marked(new.cell, after), marked(old.cell, before))
