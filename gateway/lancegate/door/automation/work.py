"""What long work needs of the job that runs it, and how it is cut into partitions for several workers."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypedDict
from uuid import UUID

from django.conf import settings

from lancegate.core.errors import ConcurrentModification, NotFound
from lancegate.core.names import At
from lancegate.door.access import metadata, snapshots, whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.engine.format import leftovers
from lancegate.engine.snapshots import Snapshot
from lancegate.records.catalog.models import Table

Plan = dict[str, Any]  # must be JSON, like everything that passes between workers


class Piece(NamedTuple):
    rows: int
    input: Any


class Output(TypedDict):
    """What a partition has made, and the files that hold it."""

    value: Any
    data_files: list[str]
    indexes: list[str]


class Partitions(Protocol):
    def resume(self) -> Plan | None:
        """Return the plan of a split that an earlier attempt left unfinished. Its partitions can still be gathered."""

    def split(self, plan: Plan, pieces: Sequence[Piece], into: OpenTable | None, *, is_filtered: bool) -> None:
        """Offer one partition for each piece. ``into`` is where they write, unless that table is yet to be made."""

    def gather(self, stage: str, start: float, end: float) -> list[Output]:
        """Work until every partition is done. Returns the outputs in order; the caller then owns their files."""


class Work(Protocol):
    notes: Any

    @property
    def partitions(self) -> Partitions: ...

    def progress(self, stage: str, fraction: float) -> None: ...

    def log(self, text: str) -> None: ...

    def remember(self, **notes: Any) -> None: ...

    def about_to_commit(self) -> None: ...

    def point_of_no_return(self) -> None: ...


def gave_up(what: str) -> ConcurrentModification:
    return ConcurrentModification(
        f"The {what} lost to other writers {settings.UPKEEP_PLANS} times, the limit set by UPKEEP_PLANS. "
        "Their changes stand. Run it again when the table is quieter."
    )


def is_large(rows: int) -> bool:
    return bool(0 < settings.SPLIT_MIN_ROWS <= rows)


def not_split(work: Work, reason: str) -> None:
    work.log(f"It runs on one worker: {reason}")


def grouped(pieces: Sequence[Piece], at_most: int | None = None) -> list[Piece]:
    """Merge adjacent pieces into groups of about one partition's size. A group's input lists its pieces' inputs."""
    total = sum(piece.rows for piece in pieces) or 1
    count = min(math.ceil(total / max(settings.SPLIT_SHARE_ROWS, 1)), settings.SPLIT_MAX_SHARES, at_most or total)
    groups: dict[int, list[Piece]] = {}
    number = 0
    for piece, end in zip(pieces, itertools.accumulate(piece.rows for piece in pieces), strict=True):
        if piece.rows or not groups:  # an empty piece joins its neighbour
            # The group that contains the piece's midpoint.
            number = (2 * end - piece.rows) * max(count, 1) // (2 * total)
        groups.setdefault(number, []).append(piece)
    return [Piece(sum(each.rows for each in group), [each.input for each in group]) for group in groups.values()]


def by_fragments(table: OpenTable, at_most: int | None = None) -> list[Piece]:
    """Split the table into pieces, each with a list of fragment ids as its input."""
    return grouped(
        [Piece(rows, number) for number, rows in metadata.fragment_rows_for_planning(table).items()], at_most
    )


def as_of(table: OpenTable, version: int) -> Snapshot:
    """An earlier version on the same branch: the one that a split was planned on."""
    return whole_table.for_upkeep(table.moved_to(At(version, branch=table.branch)))


def discard(table_id: UUID | None, branch: str | None, outputs: Iterable[Output]) -> None:
    """Delete the outputs' data files and index segments. Call it only when no commit can refer to them."""
    record = table_id and Table.objects.filter(id=table_id).first()
    if not record:
        return
    try:
        snapshot = snapshots.snapshot_of(record, At(branch=branch))
    except NotFound:  # the files went with their table or branch
        return
    for output in outputs:
        leftovers.remove_data_files(snapshot, output["data_files"])
        for segment_id in output["indexes"]:
            leftovers.remove_index(snapshot, segment_id)
