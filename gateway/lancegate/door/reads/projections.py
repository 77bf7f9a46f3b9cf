"""Works out what to read for a query's output columns, so that an alias can neither lift a mask nor inherit one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.column_paths import split_path
from lancegate.core.arrow.columns import contains_blob
from lancegate.core.errors import ColumnNotFound, InvalidInput
from lancegate.core.expressions.lexer import tokenize
from lancegate.core.expressions.quoting import quote_column
from lancegate.core.expressions.tokens import Kind
from lancegate.door.access import predicates
from lancegate.door.access.masks import Path
from lancegate.door.access.tables import OpenTable
from lancegate.engine.reads import scans


@dataclass
class Projection:
    """Columns are read and masked under the table's own names, and expressions under names that no column has.
    Only then do they get the names that the caller asked for."""

    table: OpenTable
    outputs: dict[str, Path] = field(default_factory=dict)  # by output name: a column that is read, then its fields
    expressions: dict[str, str] = field(default_factory=dict)

    def add_expression(self, checked_text: str) -> str:
        name = f"_expression_{len(self.expressions)}"
        while name in self.table.schema.names:
            name += "_"
        self.expressions[name] = checked_text
        return name

    def to_read(self, add: Sequence[str] = (), leave_out: Sequence[str] = ()) -> list[str] | dict[str, str]:
        names = dict.fromkeys([*(path[0] for path in self.outputs.values() if path[0] not in leave_out), *add])
        if not self.expressions:
            return list(names)
        return {name: quote_column(name) for name in names} | self.expressions

    def leaves_as_is(self, schema: pa.Schema) -> bool:
        return list(self.outputs.items()) == [(name, (name,)) for name in schema.names]

    def shape(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Turn a batch that was read and masked into the output columns."""
        if not self.outputs:
            return batch.select([])
        if self.leaves_as_is(batch.schema):
            return batch
        fields, columns = [], []
        for name, (source, *inside) in self.outputs.items():
            try:
                values = pc.struct_field(batch[source], inside) if inside else batch[source]
            except pa.ArrowException as error:
                raise ColumnNotFound(f"There is no column {'.'.join((source, *inside))!r}.") from error
            fields.append(pa.field(name, values.type) if inside else batch.schema.field(source).with_name(name))
            columns.append(values)
        return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields, batch.schema.metadata))


def project(table: OpenTable, columns: Sequence[str] | Mapping[str, str] | None, scores: Sequence[str]) -> Projection:
    """``scores`` are the columns that the search adds."""
    projection, names = Projection(table), table.schema.names
    computed: dict[str, str] = {}
    added = {*scores, *scans.SYSTEM_COLUMNS}
    if isinstance(columns, Mapping):
        wanted = [(name, _reference(table, text, added), text) for name, text in columns.items()]
    else:
        listed = names if columns is None else [each for name in columns for each in (names if name == "*" else [name])]
        paths = {name: split_path(name, names) for name in listed}
        wanted = [(name, path, ".".join(map(quote_column, path))) for name, path in paths.items()]
    for name, path, text in wanted:
        if "\0" in name or not name:
            raise InvalidInput("An output column needs a name, without NUL.")
        if path is None or not _is_read_as_column(table, path, added):
            computed[name] = text
        projection.outputs[name] = path or ()
    if computed:
        checked, _ = predicates.check_expressions(table, computed, scores)
        projection.outputs |= {name: (projection.add_expression(text),) for name, text in checked.items()}
    return projection


def _is_read_as_column(table: OpenTable, path: Path, added: set[str]) -> bool:
    """Whether to read the whole column. Lance reads a struct's field alone, unless the struct has masks or blobs."""
    if len(path) == 1 and path[0] in added:
        return True
    column = table.field(path[0])
    return len(path) == 1 or contains_blob(column) or column.name not in table.clear_schema.names


def _reference(table: OpenTable, text: str, added: set[str]) -> Path | None:
    """The column path, if the expression is only a reference to a column or field. Otherwise None."""
    tokens = tokenize(text)
    parts, dots = tokens[::2], tokens[1::2]
    is_path = len(parts) > len(dots) and all(dot.text == "." for dot in dots)
    if not is_path or any(part.kind not in (Kind.WORD, Kind.BACKTICKED) for part in parts):
        return None
    path = tuple(part.value for part in parts)
    return path if path[0] in table.schema.names or path[0] in added else None
