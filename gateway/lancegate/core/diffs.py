"""How two versions of a table differ."""

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from lancegate.core.errors import TooLarge
from lancegate.core.versions import Point

KINDS = ("added", "changed", "removed")
SAMPLES = 1000  # the most sample rows for each of ``KINDS``

RowPair = tuple[int | None, int | None]  # a row's id before and after


class DiffTooLarge(TooLarge):
    """The rows can only be compared by a job."""


@dataclass(frozen=True)
class RowChanges:
    added: int
    changed: int
    removed: int
    samples: dict[str, list[RowPair]]

    @property
    def total(self) -> int:
        return self.added + self.changed + self.removed


@dataclass(frozen=True)
class ColumnShape:
    name: str
    type: str
    nullable: bool


@dataclass(frozen=True)
class ColumnChange:
    """An added column has no ``before``, and a removed one no ``after``."""

    before: ColumnShape | None
    after: ColumnShape | None


@dataclass(frozen=True)
class IndexShape:
    name: str
    type: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Outline:
    """How two manifests differ, and how rows are matched. Rows matched by content never count as changed."""

    before: Point
    after: Point
    columns: list[ColumnChange]
    metadata_changed: bool
    added_indexes: list[IndexShape]
    removed_indexes: list[IndexShape]
    matched_by: Literal["key", "row_id", "content"]
    key: tuple[str, ...]


@dataclass(frozen=True)
class Samples:
    """Rows of one kind, with their row ids. Changed rows are on both sides, in the same order."""

    before: pa.Table | None
    after: pa.Table | None
    changed_columns: list[list[str]]  # for each changed row, the columns that differ, by their later names
