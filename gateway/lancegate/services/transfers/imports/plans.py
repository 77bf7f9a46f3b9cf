"""From files to Arrow rows: matches their columns to the table's, infers the types, and converts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from lancegate.core.arrow.columns import is_binary, is_blob, is_text
from lancegate.core.arrow.type_names import parse_import_type
from lancegate.core.errors import InvalidInput, SchemaMismatch
from lancegate.services.transfers.imports import readers
from lancegate.services.transfers.imports.chunks import MAX_COLUMNS, Chunk, name_key
from lancegate.services.transfers.imports.conversion import Column, convert
from lancegate.services.transfers.imports.inference import Inference
from lancegate.services.transfers.imports.options import SKIP, ReadOptions
from lancegate.services.transfers.imports.surveys import Survey


@dataclass(frozen=True)
class Plan:
    options: ReadOptions
    columns: dict[str, Column]  # by the table's name for each
    names: dict[str, str | None]  # from a file's name for a column to the table's; None leaves it out
    notes: list[str]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([column.field for column in self.columns.values()])

    def batch(self, chunk: Chunk) -> pa.RecordBatch:
        given = {self.names[name]: name for name in chunk.columns}
        arrays = []
        for name, column in self.columns.items():
            if name in given:
                arrays.append(convert(chunk, given[name], column, self.options))
            elif column.field.nullable:
                arrays.append(pa.nulls(len(chunk.positions), column.field.type))
            else:
                raise SchemaMismatch(f"{chunk.place(0)}: there is no column {name!r}, which needs a value.")
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def batches(self, chunks: Iterable[Chunk]) -> Iterator[pa.RecordBatch]:
        return (self.batch(chunk) for chunk in chunks if chunk.positions)


class Planner:
    """Give it every chunk, then ask for the plan. ``target`` is the schema of the table, if rows are added to one."""

    def __init__(self, options: ReadOptions, target: pa.Schema | None) -> None:
        self._options, self._target = options, target
        self.notes: list[str] = []
        self.names: dict[str, str | None] = {}
        self._surveys: dict[str, Survey] = {}
        self._wanted: dict[str, pa.Field] = {}
        self._headers: dict[frozenset[str], str] = {}

    def add(self, chunk: Chunk) -> None:
        taken: set[str] = set()
        for name in chunk.columns:
            if name not in self.names:
                self.names[name] = self._place(chunk, name)
            if (column := self.names[name]) is None:
                continue
            if column in taken:
                raise InvalidInput(f"{chunk.file.name} has two columns that would both be {column!r}.")
            taken.add(column)
            wanted = self._wanted.get(column)
            if wanted is None or not is_text(wanted.type):
                self._surveys[column].add(chunk, name, needs_type=wanted is None)
        if chunk.separator or chunk.schema is not None:
            self._headers.setdefault(frozenset(taken), chunk.file.name)

    def _place(self, chunk: Chunk, name: str) -> str | None:
        asked = self._options.types.get(_find(name, self._options.types) or name)
        if asked == SKIP:
            return None
        if asked and chunk.schema is not None and is_blob(chunk.schema.field(name)):
            raise InvalidInput(f"The blob column {name!r} cannot take another type.", field="types")
        if self._target is not None:
            column = _find(name, self._target.names)
            if chunk.schema is readers.FILES_SCHEMA:
                if name == "blob":
                    column = _column_for_files(self._target)
                elif column is None:
                    self.notes.append(f"The table has no column {name!r}, so each file's {name} is not kept.")
                    return None
            if column is None:
                raise SchemaMismatch(
                    f"{chunk.file.name} has a column {name!r}, and the table does not. Its columns are "
                    f"{', '.join(self._target.names[:30])}. Rename it, or choose the type {SKIP} to leave it out.",
                    field="types",
                )
            self._wanted[column] = self._target.field(column)
            if asked and parse_import_type(asked) != self._wanted[column].type:
                raise SchemaMismatch(f"An import cannot change the type of the column {column!r}.", field="types")
        else:
            # Another file's spelling of a column that is already known, unless this file has both.
            known = [each for each in self._surveys if each not in map(self.names.get, chunk.columns)]
            column = _find(name, known) or self._new_name(name)
            if asked:
                self._wanted[column] = pa.field(column, parse_import_type(asked))
        self._surveys.setdefault(column, Survey(column, self._options))
        if len(self._surveys) > MAX_COLUMNS:
            raise InvalidInput(f"{chunk.file.name} has over {MAX_COLUMNS:,} columns.")
        return column

    def _new_name(self, name: str) -> str:
        usable = name.replace(".", "_").replace("`", "'") or "unnamed"
        if usable != name:
            self.notes.append(f"The column {name!r} is named {usable!r}, as Lance does not allow the other name.")
        return usable

    def plan(self, *, saw_everything: bool = True) -> Plan:
        if saw_everything and (unknown := [name for name in self._options.types if not _find(name, self.names)]):
            raise InvalidInput(f"A type is given for {unknown[0]!r}, but no file has that column.", field="types")
        if not self._surveys:
            raise InvalidInput("The files have no columns to import.")
        notes = list(self.notes)
        inference = Inference(list(self._surveys.values()), self._options, notes)
        columns = {name: inference.column(survey, self._wanted.get(name)) for name, survey in self._surveys.items()}
        if self._target is not None:
            if absent := [name for name in self._target.names if name not in columns]:
                notes.append(f"The files have no {', '.join(map(repr, absent))}, so the new rows hold null there.")
            columns = {field.name: columns.get(field.name, Column(field)) for field in self._target}
        for header, file in self._headers.items():
            if absent := [name for name in self._surveys if name not in header]:
                notes.append(f"{file} has no {', '.join(map(repr, absent))}, so its rows hold null there.")
        return Plan(self._options, columns, self.names, list(dict.fromkeys(notes)))


def _column_for_files(target: pa.Schema) -> str:
    names: list[str] = [field.name for field in target if is_blob(field) and not is_binary(field.type)]
    if len(names) != 1 and "blob" not in names:
        raise SchemaMismatch("To take files, a table needs just one Blob V2 column, or one that is named blob.")
    return "blob" if "blob" in names else names[0]


def _find(name: str, among: Iterable[str]) -> str | None:
    """The same name, or else the only one that differs from it just in letter case or spacing."""
    names = list(among)
    if name in names:
        return name
    alike = [each for each in names if name_key(each) == name_key(name)]
    return alike[0] if len(alike) == 1 else None
