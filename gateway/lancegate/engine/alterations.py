"""Changes a table's columns and metadata. Each function makes one commit and returns its version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lancegate.engine.snapshots import Snapshot
from lancegate.engine.transactions import writing


@dataclass(frozen=True)
class Alteration:
    path: str  # a column, or a field inside one, with dots between
    rename: str | None = None
    data_type: pa.DataType | None = None
    nullable: bool | None = None


def add_columns(snapshot: Snapshot, columns: dict[str, str] | pa.Schema) -> int:
    dataset = snapshot.own_dataset()
    with writing():
        dataset.add_columns(columns)
    return dataset.version


def alter_columns(snapshot: Snapshot, alterations: Sequence[Alteration]) -> int:
    dataset = snapshot.own_dataset()
    wanted = (
        {"path": each.path, "name": each.rename, "data_type": each.data_type, "nullable": each.nullable}
        for each in alterations
    )
    given: list[Any] = [{key: value for key, value in each.items() if value is not None} for each in wanted]
    with writing():
        dataset.alter_columns(*given)
    return dataset.version


def drop_columns(snapshot: Snapshot, paths: Sequence[str]) -> int:
    dataset = snapshot.own_dataset()
    with writing():
        dataset.drop_columns(list(paths))
    return dataset.version


def update_field_metadata(snapshot: Snapshot, updates: dict[str, dict[str, str | None]]) -> int:
    dataset = snapshot.own_dataset()
    with writing():
        dataset.update_field_metadata(updates)
    return dataset.version


def update_schema_metadata(snapshot: Snapshot, values: Mapping[str, str | None], *, replace: bool) -> int:
    dataset = snapshot.own_dataset()
    with writing():
        dataset.update_schema_metadata(dict(values), replace=replace)
    return dataset.version
