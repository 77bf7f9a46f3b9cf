"""The tables of ``information_schema``. They list only what the caller may use, and open no table needlessly."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import compress
from typing import Any

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import plain_type, primary_key
from lancegate.core.arrow.comments import comment_of
from lancegate.core.arrow.type_names import sql_type_name
from lancegate.core.caller import Caller
from lancegate.core.computed import declaration_of
from lancegate.core.names import join_name
from lancegate.door.access import decisions
from lancegate.door.catalogs import listings, relations
from lancegate.door.catalogs.relations import Kind, Relation
from lancegate.door.sql.memory_sources import Listing, Wanted
from lancegate.records.views import registry
from lancegate.services.sql import relation_columns

NAME = "information_schema"

Row = dict[str, Any]

_NAMES = ("table_catalog", "table_schema", "table_name")
_CONSTRAINT = ("constraint_catalog", "constraint_schema", "constraint_name")
_NUMBERS = ("ordinal_position", "character_maximum_length", "numeric_precision", "numeric_scale", "datetime_precision")
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


class _Reader:
    def __init__(self, caller: Caller, catalog: str | None, view_schema: relation_columns.ViewSchema) -> None:
        self._caller, self._catalog = caller, catalog
        self._described = partial(relation_columns.of, caller, view_schema=view_schema)

    def _relations(self, wanted: Wanted) -> Iterator[tuple[Row, Relation]]:
        found = [each for each in relations.usable(self._caller) if self._catalog in (None, each.ref.catalog)]
        names = [dict(zip(_NAMES, each.names, strict=True)) for each in found]
        return compress(zip(names, found, strict=True), wanted(pa.Table.from_pylist(names, _schema(_NAMES))))

    def schemata(self, needed: list[str], wanted: Wanted) -> Iterator[Row]:
        for ref in listings.list_namespaces(self._caller, None, recursive=True):
            if self._catalog in (None, ref.catalog):
                yield {"catalog_name": ref.catalog, "schema_name": join_name(ref.path)}

    def tables(self, needed: list[str], wanted: Wanted) -> Iterator[Row]:
        for names, each in self._relations(wanted):
            comment = comment_of(self._described(each)[0]) if "comment" in needed else None
            yield names | {"table_type": "BASE TABLE" if each.kind is Kind.TABLE else each.kind, "comment": comment}

    def views(self, needed: list[str], wanted: Wanted) -> Iterator[Row]:
        for names, each in self._relations(wanted):
            if each.view is not None:
                may_read = decisions.may(self._caller, Action.SELECT, each.ref)
                text = registry.definition(each.view) if may_read else None
                yield names | {"view_definition": text, "is_materialized": _yes_or_no(each.view.is_materialized)}

    def columns(self, needed: list[str], wanted: Wanted) -> Iterator[Row]:
        for names, each in self._relations(wanted):
            schema, masks = self._described(each)
            for position, field in enumerate(schema, 1):
                kind, declaration = plain_type(field.type), declaration_of(field)
                yield names | {
                    "column_name": field.name,
                    "ordinal_position": position,
                    "is_nullable": _yes_or_no(field.nullable),
                    "data_type": sql_type_name(field),
                    "numeric_precision": getattr(kind, "precision", None),
                    "numeric_scale": 0 if pa.types.is_integer(kind) else getattr(kind, "scale", None),
                    "datetime_precision": _DIGITS.get(getattr(kind, "unit", "")),
                    "is_generated": "ALWAYS" if declaration else "NEVER",
                    "generation_expression": declaration and declaration.expression,
                    "comment": comment_of(field),
                    "mask": masks.get(field.name),
                }

    def key_column_usage(self, needed: list[str], wanted: Wanted) -> Iterator[Row]:
        for names, each in self._relations(wanted):
            constraint = dict(zip(_CONSTRAINT, (*each.names[:2], relations.key_name(each.ref)), strict=True))
            key = [] if each.kind is Kind.VIEW else primary_key(self._described(each)[0])
            for position, name in enumerate(key, 1):
                yield constraint | names | {"column_name": name, "ordinal_position": position}

    def table_constraints(self, needed: list[str], wanted: Wanted) -> Iterator[Row]:
        for row in self.key_column_usage(needed, wanted):
            if row["ordinal_position"] == 1:
                yield row | {"constraint_type": "PRIMARY KEY"}


_TABLES: dict[str, tuple[Callable[[_Reader, list[str], Wanted], Iterator[Row]], tuple[str, ...]]] = {
    "schemata": (_Reader.schemata, ("catalog_name", "schema_name")),
    "tables": (_Reader.tables, (*_NAMES, "table_type", "comment")),
    "views": (_Reader.views, (*_NAMES, "view_definition", "is_materialized")),
    "columns": (
        _Reader.columns,
        (
            *(*_NAMES, "column_name", "ordinal_position", "column_default", "is_nullable", "data_type"),
            *(*_NUMBERS[1:], "is_generated", "generation_expression", "comment", "mask"),
        ),
    ),
    "key_column_usage": (_Reader.key_column_usage, (*_CONSTRAINT, *_NAMES, "column_name", "ordinal_position")),
    "table_constraints": (_Reader.table_constraints, (*_CONSTRAINT, *_NAMES, "constraint_type")),
}


def _yes_or_no(flag: bool) -> str:
    return "YES" if flag else "NO"


def _schema(names: Iterable[str]) -> pa.Schema:
    return pa.schema((name, pa.int64() if name in _NUMBERS else pa.string()) for name in names)


def find(caller: Caller, parts: tuple[str, ...], view_schema: relation_columns.ViewSchema) -> Listing | None:
    """``information_schema.x`` covers every catalog, and ``catalog.information_schema.x`` that one."""
    if len(parts) not in (2, 3) or parts[-2].lower() != NAME or parts[-1].lower() not in _TABLES:
        return None
    read, names = _TABLES[parts[-1].lower()]
    rows, schema = partial(read, _Reader(caller, parts[0] if len(parts) == 3 else None, view_schema)), _schema(names)
    return Listing(schema, lambda needed, wanted: pa.Table.from_pylist(list(rows(needed, wanted)), schema))
