"""A table of texts with vectors and metadata: what the LangChain and LlamaIndex stores have in common."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import pyarrow as pa

from lancegate.client import document_filters
from lancegate.client.document_filters import Filter, literal
from lancegate.client.errors import ServerError
from lancegate.client.session import Session
from lancegate.client.values import given, plain

_TABLE_NOT_FOUND, _TABLE_EXISTS = 4, 5  # Lance Namespace error codes
_PRIMARY_KEY = {"lance-schema:unenforced-primary-key": "true"}
_SCORES = {"vector": "_distance", "text": "_score", "hybrid": "_relevance_score"}
_NAME_PART = re.compile(r'"(?:[^"]|"")+"|([\w-]+)')


@dataclass
class Stored:
    id: str | None
    text: str
    metadata: dict[str, Any]
    vector: Sequence[float] | None = None
    score: float = 0  # higher is better


@dataclass
class Documents:
    """The table is made by the first ``add``, and until then holds no document.

    A key of the metadata is kept in the column of its name if the table has one, where row filters, masks and indexes
    can use it. ``metadata_columns`` gives a new table such columns. Other keys go into one JSON column.
    """

    session: Session
    table: str
    _: KW_ONLY
    id_column: str = "id"
    text_column: str = "text"
    vector_column: str = "vector"
    json_column: str = "metadata"
    metadata_columns: Mapping[str, pa.DataType] = field(default_factory=dict)
    metric: str = "cosine"
    _schema: pa.Schema | None = field(default=None, init=False, repr=False)

    @property
    def _sql_name(self) -> str:
        if _NAME_PART.sub("", self.table).strip("."):
            raise ValueError(f"{self.table!r} is not a table's name.")
        return _NAME_PART.sub(lambda part: _quoted(part[1]) if part[1] else part[0], self.table)

    def _find_schema(self) -> pa.Schema | None:
        try:
            if self._schema is None:
                self._schema = self.session.sql(f"SELECT * FROM {self._sql_name} LIMIT 0").schema
        except ServerError as error:
            if error.code != _TABLE_NOT_FOUND:
                raise
        return self._schema

    def _own_columns(self, schema: pa.Schema) -> dict[str, pa.Field]:
        """The columns that each hold one metadata key."""
        taken = (self.id_column, self.text_column, self.vector_column, self.json_column)
        bulky = (pa.types.is_fixed_size_list, pa.types.is_binary, pa.types.is_large_binary, pa.types.is_struct)
        return {f.name: f for f in schema if f.name not in taken and not any(test(f.type) for test in bulky)}

    def add(self, documents: Sequence[Stored]) -> None:
        """Upsert the documents by id, in one commit."""
        latest = list({each.id: each for each in documents}.values())
        if not latest:
            return
        if self._find_schema() is None:
            try:
                self.session.write(self.table, self._rows(latest, self._new_schema(latest[0])), mode="create")
                return
            except ServerError as error:
                if error.code != _TABLE_EXISTS:  # if the table exists, another writer has just created it
                    raise
        self.session.write(self.table, self._rows(latest, self._find_schema()), mode="upsert", on=self.id_column)

    def _new_schema(self, first: Stored) -> pa.Schema:
        if first.vector is None:
            raise ValueError(f"There is no table {self.table}. To make it, the documents need embeddings.")
        return pa.schema(
            [
                pa.field(self.id_column, pa.string(), nullable=False, metadata=_PRIMARY_KEY),
                (self.text_column, pa.string()),
                (self.vector_column, pa.list_(pa.float32(), len(first.vector))),
                *self.metadata_columns.items(),
                (self.json_column, pa.json_()),
            ]
        )

    def _rows(self, documents: list[Stored], schema: pa.Schema) -> pa.Table:
        own, keys = self._own_columns(schema), {key for each in documents for key in each.metadata}
        columns = {
            self.id_column: pa.array([each.id for each in documents], pa.string()),
            self.text_column: pa.array([each.text for each in documents], pa.string()),
        }
        if any(each.vector is not None for each in documents):
            columns[self.vector_column] = pa.array([each.vector for each in documents], pa.list_(pa.float32()))
        for name in own:
            if name in keys or name in self.metadata_columns:
                columns[name] = pa.array([each.metadata.get(name) for each in documents])
        if self.json_column in schema.names:
            rest = ({key: value for key, value in each.metadata.items() if key not in own} for each in documents)
            columns[self.json_column] = pa.array(map(_as_json, rest), pa.string())
        elif homeless := keys - own.keys():
            raise ValueError(f"{self.table} has no column {min(homeless)!r}, and no JSON column {self.json_column!r}.")
        return pa.table(columns).cast(pa.schema(map(schema.field, columns)))

    def search(
        self,
        kind: str,
        k: int,
        *,
        words: str | None = None,
        vector: Sequence[float] | None = None,
        filter: Filter | None = None,
        with_vectors: bool = False,
    ) -> list[Stored]:
        """The best matches first. ``kind`` is ``vector``, ``text`` or ``hybrid``.

        With no ``vector``, the server embeds ``words``.
        """
        if (schema := self._find_schema()) is None or k < 1:
            return []
        near = given(vector=None if vector is None else list(map(float, vector)), metric=self.metric)
        function, arguments = {
            "vector": (
                "vector_search",
                {"column": self.vector_column, **near, "text": words if vector is None else None},
            ),
            "text": ("match", {"column": self.text_column, "query": words}),
            "hybrid": (
                "hybrid_search",
                {"vector_column": self.vector_column, "text_column": self.text_column, "query": words, **near},
            ),
        }[kind]
        arguments = given(table=self.table, k=k, filter=self._where(filter, schema), **arguments)
        call, score = f"{function}({', '.join(f'{name} => ${name}' for name in arguments)})", _SCORES[kind]
        listed = ", ".join(map(_quoted, [*self._to_read(schema, with_vectors), score]))
        order = "ASC" if kind == "vector" else "DESC"
        found = []
        for row in self.session.sql(f"SELECT {listed} FROM {call} ORDER BY {score} {order}", arguments).to_pylist():
            value = row.pop(score)
            if kind == "vector":
                value = 1 / (1 + value) if self.metric in ("l2", "hamming") else 1 - value
            found.append(self._document(row, value))
        return found

    def get(self, ids: Sequence[str] | None = None, filter: Filter | None = None) -> list[Stored]:
        """The documents that have one of these ids and pass the filter. None leaves either test out."""
        if (schema := self._find_schema()) is None:
            return []
        return [self._document(row) for row in self._select(schema, self._to_read(schema, False), ids, filter)]

    def delete(self, ids: Sequence[str] | None = None, filter: Filter | None = None) -> None:
        """Delete the documents that ``get`` would return, in one commit."""
        if (schema := self._find_schema()) is None:
            return
        if filter:
            ids = [row[self.id_column] for row in self._select(schema, [self.id_column], ids, filter)]
        if ids is None or ids:
            self.session.execute(f"DELETE FROM {self._sql_name} WHERE {self._among(ids, _quoted(self.id_column))}")

    def among(self, ids: Iterable[str]) -> str:
        """A filter for these ids."""
        return self._among(ids, document_filters.quoted(self.id_column))

    def _among(self, ids: Iterable[str] | None, column: str) -> str:
        listed = ", ".join(map(literal, ids or ()))
        return "true" if ids is None else f"{column} IN ({listed})" if listed else "false"

    def _select(
        self, schema: pa.Schema, columns: list[str], ids: Sequence[str] | None, filter: Filter | None
    ) -> list[dict[str, Any]]:
        """The matching rows. SQL lacks Lance's JSON functions, so a filtered read uses a loader instead."""
        if not filter:
            listed, where = ", ".join(map(_quoted, columns)), self._among(ids, _quoted(self.id_column))
            return list(self.session.sql(f"SELECT {listed} FROM {self._sql_name} WHERE {where}").to_pylist())
        both = {"$and": [filter, *([] if ids is None else [self.among(ids)])]}
        with self.session.loader(self.table, columns, filter=self._where(both, schema), shuffle=False) as loader:
            return [row for batch in loader for row in batch.to_pylist()]

    def _where(self, wanted: Filter | None, schema: pa.Schema) -> str | None:
        json_column = self.json_column if self.json_column in schema.names else None
        return document_filters.translate(wanted, self._own_columns(schema), json_column) if wanted else None

    def _to_read(self, schema: pa.Schema, with_vectors: bool) -> list[str]:
        present = [name for name in (self.id_column, self.json_column) if name in schema.names]
        return [*present, self.text_column, *self._own_columns(schema), *[self.vector_column] * with_vectors]

    def _document(self, row: dict[str, Any], score: float = 0) -> Stored:
        key, text = row.pop(self.id_column, None), row.pop(self.text_column)
        vector, metadata = row.pop(self.vector_column, None), {}
        with suppress(ValueError, TypeError):  # the JSON column may be null or masked
            metadata = dict(json.loads(row.pop(self.json_column, None)))
        metadata |= {name: value for name, value in row.items() if value is not None}
        return Stored(None if key is None else str(key), text or "", metadata, vector, score)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _as_json(metadata: dict[str, Any]) -> str:
    def convert(value: Any) -> Any:
        if (converted := plain(value)) is value:
            raise TypeError(f"Metadata cannot hold a {type(value).__name__}.")
        return converted

    return json.dumps(metadata, ensure_ascii=False, allow_nan=False, default=convert)
