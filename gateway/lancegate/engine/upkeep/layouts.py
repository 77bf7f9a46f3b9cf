"""How a version's rows are laid out in fragments, from its manifest."""

from collections.abc import Sequence
from dataclasses import dataclass

from lancegate.engine.failures import translated
from lancegate.engine.format.sizes import blobs_by_fragment
from lancegate.engine.snapshots import Snapshot


@dataclass(frozen=True)
class Layout:
    fragment_rows: Sequence[int] = ()  # deleted rows included
    deleted_rows: int = 0
    size: int = 0  # of the data, blob and index files. Old releases recorded no sizes.


def layout(snapshot: Snapshot) -> Layout:
    with translated():
        fragments = snapshot.dataset.get_fragments()
        sizes = [file.file_size_bytes for fragment in fragments for file in fragment.data_files()]
        sizes += [index.total_size_bytes for index in snapshot.dataset.describe_indices()]
        sizes += blobs_by_fragment(snapshot).values()
        deleted = sum(fragment.num_deletions for fragment in fragments)
        return Layout([fragment.physical_rows for fragment in fragments], deleted, sum(filter(None, sizes)))
