"""Makes blobs comparable. A descriptor changes when its blob is only moved, and may stay when it is replaced."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import contains_blob, is_blob
from lancegate.engine import fragments
from lancegate.engine.failures import translated
from lancegate.engine.format.descriptors import Kind
from lancegate.engine.fragments import OFFSET_BITS, Numbers
from lancegate.engine.snapshots import Snapshot


class BlobColumn:
    """One blob column of one version."""

    def __init__(self, snapshot: Snapshot, name: str) -> None:
        self._snapshot, self._name = snapshot, name
        number = next(each.id() for each in snapshot.dataset.lance_schema.fields() if each.name() == name)
        plain = [each for each in fragments.of(snapshot) if not each.overlays]
        self._fragments = {path: each for each in plain if (path := fragments.places(each).get(number))}
        self._paths = {each.id: path for path, each in self._fragments.items()}
        self._live: tuple[str, Numbers] | None = None

    def contents(
        self,
        descriptors: pa.Array,
        addresses: pa.Array,
        worth_reading: set[int],
        far: "BlobColumn | None",
        about_to_read: Callable[[int], None],
    ) -> pa.Array:
        """Bytes that are equal for equal blobs, found with as little reading as possible.

        A blob that the ``far`` side holds in the same place is represented by that place, as is an external one.
        One whose size is not in ``worth_reading``, because no blob on the other side has it, is represented by size.
        """
        contents: list[Any] = []
        unread = {}
        for position, (cell, address) in enumerate(zip(descriptors.to_pylist(), addresses.to_pylist(), strict=True)):
            fragment_id, offset = divmod(address, 2**OFFSET_BITS)
            if cell is None or cell.get("kind") == Kind.EXTERNAL:
                contents.append(cell and repr(cell).encode())
            elif far is not None and far.holds(path := self._paths.get(fragment_id), offset):
                contents.append(f"{path} {offset}".encode())
            else:
                contents.append(b"%d " % cell["size"])
                if cell["size"] and cell["size"] in worth_reading:
                    unread[position] = address
                    about_to_read(cell["size"])
        with translated():
            files: Any = self._snapshot.dataset.take_blobs(self._name, addresses=[*unread.values()]) if unread else []
            for position in reversed(unread):
                with files.pop() as file:  # each has a buffer, which must go before the next is read
                    contents[position] += hashlib.file_digest(file, "sha256").digest()
        return pa.array(contents, pa.large_binary())

    def holds(self, path: str | None, offset: int) -> bool:
        if path is None or (fragment := self._fragments.get(path)) is None:
            return False
        if self._live is None or self._live[0] != path:
            self._live = path, fragments.live_offsets(self._snapshot, fragment)
        live = self._live[1]
        position = int(np.searchsorted(live, np.uint64(offset)))
        return position < len(live) and bool(live[position] == offset)


def sizes(descriptors: pa.Array) -> set[int]:
    return set(pc.struct_field(descriptors, "size").drop_null().unique().to_pylist())


def as_sizes(column: pa.Field, values: pa.Array) -> pa.Array:
    """A blob inside a struct or a list is compared by its size alone."""
    if not contains_blob(column):
        return values
    if is_blob(column):
        return pc.struct_field(values, "size")
    if pa.types.is_struct(column.type):
        children = [as_sizes(child, each) for child, each in zip(column.type, values.flatten(), strict=True)]
        return pa.StructArray.from_arrays(children, column.type.names, mask=values.is_null())
    items = as_sizes(column.type.field(0), values.values)
    return pa.LargeListArray.from_arrays(np.asarray(values.offsets, np.int64), items, mask=values.is_null())
