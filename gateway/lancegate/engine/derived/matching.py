"""Matches two collections of rows by value, one to one, in bounded memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lancegate.engine.fragments import NO_ROWS, Numbers
from lancegate.engine.versions import fingerprints
from lancegate.engine.versions.fingerprints import DIGEST, Piles

Numbered = Iterable[tuple[pa.RecordBatch, Numbers]]  # rows, with a number for each

_RECORD = np.dtype([("content", DIGEST), ("number", np.uint64), ("is_right", np.bool_)])


class Matches(NamedTuple):
    """The numbers of the rows that are on one side only, and of the right side's rows that have a match."""

    left_only: Numbers
    right_only: Numbers
    right_matched: Numbers


def match(left: Numbered, right: Numbered, at_most: int, folder: Path) -> Iterator[Matches]:
    """Yields the result in parts, so a caller need keep only what it wants. ``at_most`` counts both sides' rows."""
    with Piles(at_most, _RECORD, lambda records: records["content"], str(folder)) as piles:
        for is_right, side in enumerate((left, right)):
            for batch, numbers in side:
                records = np.zeros(len(batch), _RECORD)
                records["content"] = fingerprints.digests(batch.columns, len(batch))
                records["number"], records["is_right"] = numbers, is_right
                piles.add(records)
        for left_only, right_only, _, right_matched in piles.matched("is_right"):
            yield Matches(left_only["number"], right_only["number"], right_matched["number"])


def joined(parts: Iterable[Numbers]) -> Numbers:
    return np.sort(np.concatenate([NO_ROWS, *parts]))
