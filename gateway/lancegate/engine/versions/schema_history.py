"""Finds the versions at which a table's fields changed."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import lance
import pyarrow as pa
from lance import LanceOperation
from lance.file import LanceFileReader

from lancegate.core.arrow.columns import child_fields, is_binary, is_list, is_text, plain_type
from lancegate.core.errors import TableUnreadable
from lancegate.core.lineage import Change, Field, Ids
from lancegate.engine.failures import translated
from lancegate.engine.format import descriptors, paths
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.versions import history

_NESTED = "nested"


class Outline(NamedTuple):
    version: int
    time: float
    fields: tuple[Field, ...]


def outline(snapshot: Snapshot) -> Outline:
    return _outline(snapshot.dataset)


def first_outline(snapshot: Snapshot) -> Outline:
    """The outline of the oldest version left on the snapshot's branch, or the snapshot's own if that is unreadable."""
    try:
        return _outline_at(snapshot, snapshot.versions()[0])
    except TableUnreadable:
        return outline(snapshot)


def fields_as_written(snapshot: Snapshot, version: int) -> tuple[Field, ...] | None:
    """A data file keeps the names that its columns had when it was written, whatever versions have been vacuumed since.

    These are the fields that the version's first file holds, and its structs. None if that file does not tell.
    """
    try:
        with translated(TableUnreadable):
            dataset = snapshot.checkout(version)
            file = next(file for fragment in dataset.get_fragments() for file in fragment.data_files())
            place = snapshot.location / paths.data_file(file.path)
            schema = LanceFileReader(place.lance_uri, place.storage_options).metadata().schema
    except (TableUnreadable, StopIteration):
        return None
    stored = list(_stored_fields(schema, ""))
    if len(stored) != len(file.fields):  # since format 2.1 only leaves have ids
        stored = [each for each in stored if each[2]]
    if len(stored) != len(file.fields):
        return None
    present = {each.id: each for each in _outline(dataset).fields}
    owners = dict(_owners(dataset.lance_schema.fields(), None))
    written = {each.name: each for each in present.values() if each.type == _NESTED}
    for number, (name, kind, is_leaf) in zip(file.fields, stored, strict=True):
        if known := present.get(owners.get(number, number)):
            written[name] = known if known.name == name else known._replace(name=name, long_name=name)
        elif is_leaf:
            written[name] = Field(number, name, name, str(kind), _family(plain_type(kind)))
    return tuple(written.values())


def _stored_fields(fields: Iterable[pa.Field], prefix: str) -> Iterator[tuple[str, pa.DataType, bool]]:
    """In Lance's order, each with its type and whether it is a leaf. A list's item bears the list's name."""
    for field in fields:
        name, kind = prefix + field.name.casefold(), field.type
        while is_list(kind):
            yield name, kind, False
            kind = kind.value_type
        children = child_fields(kind) if pa.types.is_struct(kind) and descriptors.URI not in kind.names else []
        yield name, kind, not children
        yield from _stored_fields(children, f"{name}.")


def _owners(fields: Iterable[Any], list_id: int | None) -> Iterator[tuple[int, int]]:
    """Each field's id with its owner's: the enclosing list for a list's item, and otherwise the field itself."""
    for field in fields:
        owner = field.id() if list_id is None else list_id
        yield field.id(), owner
        yield from _owners(field.children(), owner if is_list(field.to_arrow().type) else None)


def _outline_at(snapshot: Snapshot, version: int) -> Outline:
    with translated(TableUnreadable):
        return _outline(snapshot.checkout(version))


def _outline(dataset: lance.LanceDataset) -> Outline:
    version: Any = dataset.get_version()
    fields = _flattened(dataset.lance_schema.fields(), "", "")
    return Outline(dataset.version, version["timestamp"].timestamp(), tuple(fields))


def _flattened(fields: Iterable[Any], prefix: str, long_prefix: str) -> Iterator[Field]:
    for field in fields:
        name, long_name = prefix + field.name().casefold(), long_prefix + field.name().casefold()
        kind, inner_name = field.to_arrow().type, long_name
        leaf, children = kind, field.children()
        while is_list(leaf) and children:
            inner_name += f".{children[0].name().casefold()}"
            leaf, children = leaf.value_type, children[0].children()
        yield Field(field.id(), name, long_name, _NESTED if children else str(kind), _family(plain_type(leaf)))
        yield from _flattened(children, f"{name}.", f"{inner_name}.")


def _family(kind: pa.DataType) -> str:
    if is_text(kind) or is_binary(kind):
        return "text"
    return "other" if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) else "number"


def changes(start: Outline, end: Snapshot) -> list[Change]:
    """The schema changes from ``start`` to ``end``. It bisects, so a long history costs only a few manifests."""
    try:
        return _changes(start, end)
    except TableUnreadable:  # a version on the way is torn, or has just been vacuumed
        last = outline(end)
        return [Change(last.fields, Ids.UNKNOWN, last.time)]


def _changes(start: Outline, end: Snapshot) -> list[Change]:
    numbers = [number for number in end.versions() if number < end.version] + [end.version]

    @cache
    def at(version: int) -> Outline:
        return outline(end) if version == end.version else _outline_at(end, version)

    def between(versions: list[int]) -> list[Change]:
        first, last = at(versions[0]), at(versions[-1])
        if first.fields == last.fields:
            return []
        if len(versions) == 2:
            return [_change(end, last, follows=last.version == first.version + 1)]
        middle = len(versions) // 2
        return between(versions[: middle + 1]) + between(versions[middle:])

    later = [number for number in numbers if number >= start.version]
    is_same_table = bool(later) and (later[0] > start.version or at(later[0]).fields == start.fields)
    way = later if is_same_table else numbers
    first = at(way[0])
    follows = is_same_table and first.version == start.version + 1
    return [_change(end, first, follows=follows)] * (first.fields != start.fields) + between(way)


def _change(line: Snapshot, made: Outline, *, follows: bool) -> Change:
    commit = history.transaction(line, made.version)
    operation = commit and commit.operation
    if history.PUBLISHED_BRANCH in history.properties(commit):  # one commit for all that the branch did
        ids = Ids.KEPT if follows else Ids.UNKNOWN
    elif isinstance(operation, LanceOperation.Overwrite):
        ids = Ids.RENUMBERED
    elif follows and isinstance(operation, LanceOperation.Project | LanceOperation.Merge):
        ids = Ids.KEPT
    else:
        ids = Ids.UNKNOWN
    return Change(made.fields, ids, made.time)
