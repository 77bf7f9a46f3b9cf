"""Sets of row ids as Lance's scanner takes them, for more rows than a Python list should hold."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import numpy.typing as npt
from pyroaring import BitMap

RowIds = dict[int, BitMap]  # the lower 32 bits of each id, by the upper


def add(row_ids: RowIds, more: npt.NDArray[np.uint64]) -> None:
    uppers = more >> 32
    for upper in np.unique(uppers).tolist():
        row_ids.setdefault(upper, BitMap()).update(array("I", more[uppers == upper].astype(np.uint32).tobytes()))


def serialized(sets: Iterable[RowIds]) -> bytes:
    """The union of the sets, in Lance's format. Lance checks little: it reads a bitmap of length 0 as every row."""
    by_upper = defaultdict(list)
    for each in sets:
        for upper, lowers in each.items():
            by_upper[upper].append(lowers)
    parts = [struct.pack("<I", len(by_upper))]
    for upper, bitmaps in sorted(by_upper.items()):
        data = BitMap().union(*bitmaps).serialize()
        parts += struct.pack("<II", upper, len(data)), data
    return b"".join(parts)


def parsed(allowlist: bytes) -> npt.NDArray[np.uint64]:
    """The row ids that ``serialized`` was given, in order."""
    parts, at = [np.empty(0, np.uint64)], 4
    while at < len(allowlist):
        upper, size = struct.unpack_from("<II", allowlist, at)
        lowers = BitMap.deserialize(allowlist[at + 8 : (at := at + 8 + size)]).to_array()
        parts.append(np.asarray(lowers, np.uint64) | np.uint64(upper << 32))
    return np.concatenate(parts)
