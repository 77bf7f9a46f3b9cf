"""Changes a table's columns and metadata. Each function makes one commit and returns its version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from lancegate.core.arrow.column_paths import join_path
from lancegate.engine.failures import translated
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes.primary_keys import Key, comparable
from lancegate.engine.writes.transactions import commit_by
from lancegate.engine.writes.unique_keys import NewKeys


@dataclass(frozen=True)
class Alteration:
    path: str  # a column, or a field inside one, with dots between
    rename: str | None = None
    data_type: pa.DataType | None = None
    nullable: bool | None = None


def add_columns(snapshot: Snapshot, columns: dict[str, str] | pa.Schema) -> int:
    return commit_by(snapshot, lambda dataset: dataset.add_columns(columns))


def alter_columns(snapshot: Snapshot, alterations: Sequence[Alteration], spool_folder: Path) -> int:
    wanted = (
        {"path": each.path, "name": each.rename, "data_type": each.data_type, "nullable": each.nullable}
        for each in alterations
    )
    given: list[Any] = [{key: value for key, value in each.items() if value is not None} for each in wanted]
    _check_cast_key(snapshot, alterations, spool_folder)
    return commit_by(snapshot, lambda dataset: dataset.alter_columns(*given))


def _check_cast_key(snapshot: Snapshot, alterations: Sequence[Alteration], spool_folder: Path) -> None:
    """Raises if a cast would make two primary keys equal, such as 1.2 and 1.4, or '1' and '01'."""
    with NewKeys(snapshot.schema, spool_folder) as keys:
        types = {each.path: each.data_type for each in alterations}
        wanted = [types.get(join_path(path)) for path in keys.key.parts]
        if all(kind is None for kind in wanted):
            return
        for piece in keys.key.read(snapshot.dataset):
            with translated():
                cast = [
                    old if kind is None else old.cast(kind, safe=False)
                    for old, kind in zip(piece.columns, wanted, strict=False)
                ]
            keys.add(pa.table(list(map(comparable, cast)), piece.column_names[: len(cast)]))
        keys.check()


def drop_columns(snapshot: Snapshot, paths: Sequence[str]) -> int:
    return commit_by(snapshot, lambda dataset: dataset.drop_columns(list(paths)))


def update_field_metadata(snapshot: Snapshot, updates: dict[str, dict[str, str | None]], spool_folder: Path) -> int:
    """A primary key is only set on columns in which no value repeats."""
    if not Key(snapshot.schema):
        with NewKeys(pa.schema(_marked(field, (), updates) for field in snapshot.schema), spool_folder) as keys:
            for piece in keys.key.read(snapshot.dataset) if keys.key else ():
                keys.add(piece.drop_columns(ADDRESS))
            keys.check()
    return commit_by(snapshot, lambda dataset: dataset.update_field_metadata(updates))


def _marked(field: pa.Field, outer: tuple[str, ...], updates: Mapping[str, Mapping[str, str | None]]) -> pa.Field:
    path = (*outer, field.name)
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct([_marked(child, path, updates) for child in field.type]))
    return field.with_metadata({name: text for name, text in updates.get(join_path(path), {}).items() if text})


def update_schema_metadata(snapshot: Snapshot, values: Mapping[str, str | None], *, replace: bool) -> int:
    return commit_by(snapshot, lambda dataset: dataset.update_schema_metadata(dict(values), replace=replace))
