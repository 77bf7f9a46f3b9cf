"""Sets of version numbers as short text, such as ``1-31,40``."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import groupby

PATTERN = r"^([0-9]{1,19}(-[0-9]{1,19})?(,(?!$)|$))*$"


def spell(versions: Sequence[int]) -> str:
    """Write sorted version numbers as ranges."""
    runs = ([each for _, each in run] for _, run in groupby(enumerate(versions), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def among(versions: Sequence[int], text: str) -> list[int]:
    """Those of the ordered ``versions`` that the text names."""
    ends = [[int(end) for end in part.split("-")] for part in text.split(",") if part]
    found, position = list[int](), 0
    for first, last in sorted((each[0], each[-1]) for each in ends):
        start = bisect_left(versions, first, position)
        position = bisect_right(versions, last, start)
        found += versions[start:position]
    return found
