"""Spares Lance a walk over the table's row ids when a publish keeps those of updated rows.

To give a rewritten row the version that created it, the commit of an Update looks up each id of every fragment that
may have held the row, and it ignores versions that are filled in beforehand. The branch's fragments know them already.
So the commit is made through a stand-in for main's manifest, which exists only in memory: the fragments that the Update
replaces have no ids in it, except that one lists the rewritten rows. None of that reaches the new version, as an Update
takes those fragments as they are given. The transaction is whole and true, so if Lance has to read the real manifest
after all, the result is the same and only slower.
"""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from lance import LanceOperation
from lance.fragment import FragmentMetadata, RowIdSequence

from lancegate.core.protobuf import Message
from lancegate.engine import fragments
from lancegate.engine.fragments import Numbers
from lancegate.engine.snapshots import Snapshot

# Fields in Lance's table.proto and rowids.proto.
_FRAGMENTS = 2  # of Manifest
_ID, _PHYSICAL_ROWS, _ROW_IDS, _CREATED_AT = 1, 4, 5, 9  # of DataFragment
_SEGMENTS = 1  # of RowIdSequence
_RANGES = (1, 2, 3)  # the kinds of U64Segment that have a start and an end
_START, _END = 1, 2

_NEVER_GIVEN = 2**62  # row ids from here on match no row
_WORTH_HIDING = 10_000  # rows in a fragment


@dataclass(frozen=True)
class Rewritten:
    """A fragment of the branch, and the ids that its leading rows keep on main."""

    fragment: FragmentMetadata
    ids: Numbers


def shortcut(
    main: Snapshot, update: LanceOperation.Update, rewritten: Sequence[Rewritten]
) -> tuple[lance.LanceDataset, LanceOperation.Update] | None:
    """The dataset to commit through, and what to commit, for the same version that ``update`` would make."""
    replaced = {*update.removed_fragment_ids, *(each.id for each in update.updated_fragments)}
    if not (rewritten and replaced) or any(each.fragment.created_at_version_meta is None for each in rewritten):
        return None
    manifest = Message(main.dataset._ds.serialized_manifest())  # noqa: SLF001
    listed = {each.integer(_ID): each for each in manifest.messages(_FRAGMENTS)}
    if not replaced <= listed.keys():
        return None
    # With a rewritten column, indexes would stop covering every fragment that the Update names.
    if not update.fields_modified and (passed := _in_the_way(listed, update, rewritten) - replaced):
        update = copy.copy(update)
        update.updated_fragments = [*update.updated_fragments, *(f for f in fragments.of(main) if f.id in passed)]
        replaced |= passed
    for number in replaced:
        listed[number].set_messages(_ROW_IDS, [Message(b"")])
    # Messages that are joined end to end read as one, with their repeated fields in order.
    listed[min(replaced)].set_messages(_ROW_IDS, [Message(b"".join(map(_row_ids, rewritten)))])
    listed[min(replaced)].set_messages(_CREATED_AT, [Message(b"".join(map(_created_at, rewritten)))])
    manifest.set_messages(_FRAGMENTS, list(listed.values()))
    # A session of its own, so that nothing of the stand-in gets into the caches that readers use.
    stand_in = lance.LanceDataset(
        main.location.lance_uri,
        main.version,
        storage_options=main.location.storage_options,
        serialized_manifest=bytes(manifest),
        session=lance.Session(),
    )
    return stand_in, update


def _in_the_way(listed: dict[int, Message], update: LanceOperation.Update, rewritten: Sequence[Rewritten]) -> set[int]:
    """The large fragments with ids between the lowest and the highest that are written, which Lance walks as well."""
    lowest, highest = min(int(each.ids.min()) for each in rewritten), max(int(each.ids.max()) for each in rewritten)
    if sum(each.physical_rows for each in update.new_fragments) > sum(len(each.ids) for each in rewritten):
        highest = _NEVER_GIVEN  # the other rows get ids above all of main's
    found = set()
    for number, fragment in listed.items():
        if fragment.integer(_PHYSICAL_ROWS) >= _WORTH_HIDING:
            segments = fragment.message(_ROW_IDS).messages(_SEGMENTS)
            ranges = [each for segment in segments for kind in _RANGES for each in segment.messages(kind)]
            start = min((each.integer(_START) for each in ranges), default=0)
            end = max((each.integer(_END) for each in ranges), default=_NEVER_GIVEN)
            if start <= highest and lowest < end:
                found.add(number)
    return found


def _row_ids(rewritten: Rewritten) -> bytes:
    """One for each row of the fragment, to line up with its versions."""
    padding = np.arange(rewritten.fragment.physical_rows - len(rewritten.ids), dtype=np.uint64) + _NEVER_GIVEN
    parts: list[Any] = [
        RowIdSequence(pa.array(ids)).to_inline_metadata() for ids in (rewritten.ids, padding) if len(ids)
    ]
    return b"".join(bytes(part.asdict()["Inline"]) for part in parts)


def _created_at(rewritten: Rewritten) -> bytes:
    versions = rewritten.fragment.created_at_version_meta
    assert versions is not None, "a table with stable row ids records them"
    return bytes(json.loads(versions.json())["inline"])
