"""Chooses the fragments that are worth rewriting while nothing vacuums, when every rewrite stays on disk."""

from collections.abc import Mapping, Sequence
from typing import Any

from lancegate.engine.fragments import size

GROWTH = 4  # a merge puts each row in a fragment at least this many times the size of its previous one
LARGE_BYTES = 64 * 2**20  # merging fragments this large saves a reader too little


def left_alone(neighbours: Sequence[Any], blob_bytes: Mapping[int, int]) -> list[int]:
    """Of fragments that Lance would merge, the ids of those that are too large beside the others."""
    kept, runs = [], [list(neighbours)]
    while runs:
        run = runs.pop()
        large = [place for place, each in enumerate(run) if size(each) + blob_bytes.get(each.id, 0) >= LARGE_BYTES]
        total = sum(map(_rows, run))
        outsized = large or [place for place, each in enumerate(run) if _rows(each) * GROWTH > total]
        kept += [run[place] for place in outsized]
        if outsized:
            ends = zip([-1, *outsized], [*outsized, len(run)], strict=True)
            runs += [run[before + 1 : end] for before, end in ends]
    # Rewriting one that is half deleted frees as much as it writes.
    return [each.id for each in kept if _rows(each) * 2 > each.physical_rows]


def _rows(fragment: Any) -> int:
    return int((fragment.physical_rows or 0) - (fragment.num_deletions or 0))
