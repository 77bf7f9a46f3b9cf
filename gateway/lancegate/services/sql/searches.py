"""The table functions ``match``, ``vector_search`` and ``hybrid_search``."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from lancegate.core.errors import InvalidInput
from lancegate.core.names import split_name
from lancegate.core.searches import METRICS, Nearest, Query, plain_text_query
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import meaning, models
from lancegate.door.sql import table_sources
from lancegate.services.sql.context import Context
from lancegate.services.sql.script import Cursor, Script, Tokens

DEFAULT_K = 10

_POSITIONAL = {
    "match": ("table", "column", "query"),
    "vector_search": ("table", "column", "vector"),
    "hybrid_search": ("table", "vector_column", "vector", "text_column", "query"),
}
_REQUIRED = {"match": _POSITIONAL["match"], "vector_search": ("table",), "hybrid_search": ("table", "query")}
TUNING = ("nprobes", "refine_factor", "ef")


def argument_at(function: str, position: int) -> str | None:
    return dict(enumerate((*_POSITIONAL[function], "k"))).get(position)


class Call:
    """Arguments are constants or parameters, given by position or as ``name => value``."""

    def __init__(self, context: Context, script: Script, function: str, arguments: list[Tokens]) -> None:
        self._context, self._function = context, function
        required, positional = _REQUIRED[function], (*_POSITIONAL[function], "k")
        known = (*positional, "filter", "rerank", *(("metric", *TUNING) if "vector" in positional else ()))
        known += ("text", "text_column") if function == "vector_search" else ()
        self._usage = f"{function}({', '.join(_POSITIONAL[function])} [, k])"
        self._arguments: dict[str, Cursor] = {}
        for position, tokens in enumerate(arguments):
            cursor = Cursor(script, tokens)
            if cursor.ahead(1).sees("=>"):
                name = cursor.name().lower()
                cursor.expect("=>")
            elif position < len(positional):
                name = positional[position]
            else:
                raise InvalidInput(f"There are too many arguments for {self._usage}.")
            if name not in known or name in self._arguments:
                raise InvalidInput(f"{function} takes each of {', '.join(known)} once, and not this {name!r}.")
            self._arguments[name] = cursor
        if missing := [name for name in required if name not in self._arguments]:
            raise InvalidInput(f"{self._usage} lacks its {missing[0]}.")
        if function == "vector_search" and ("vector" in self._arguments) == ("text" in self._arguments):
            raise InvalidInput(f"{self._usage} lacks its vector, or else text => 'words'. Give one of the two.")
        self.ref = context.table_ref(split_name(self._text("table")))

    @property
    def needs_base_rows(self) -> bool:
        """Whether the search needs the table's fresh LSM rows merged into the base table first."""
        return "query" in self._arguments or "_row" in str(self._value("filter")).lower()

    def _value(self, name: str) -> Any:
        if name not in self._arguments:
            return None
        cursor = self._arguments[name].ahead()
        value = self._context.read_constant(cursor, f"a constant or a parameter as the {name} of {self._function}")
        if cursor.next is not None:
            cursor.fail(f"only a constant or a parameter as the {name} of {self._function}")
        return value

    def _text(self, name: str) -> str:
        if not isinstance(value := self._value(name), str):
            raise InvalidInput(f"The {name} of {self._usage} must be text.")
        return value

    def _count(self, name: str) -> int | None:
        value = self._value(name)
        if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 11:
            value = int(value)
        if value is not None and (type(value) is not int or not 0 < value < 2**31):
            raise InvalidInput(f"The {name} of {self._function} must be a whole number from 1 to {2**31 - 1}.")
        return value

    def _optional(self, *names: str) -> str | None:
        return next((self._text(name) for name in names if self._value(name) is not None), None)

    def _vector(self) -> list[float]:
        cursor, constant = self._arguments["vector"].ahead(), self._context.read_constant
        if cursor.accept("EMBED"):
            texts = cursor.bracketed(lambda: constant(cursor, "a constant or a parameter"))
            cursor.end()
            if len(texts) != 2 or not all(isinstance(each, str) for each in texts):
                raise InvalidInput("Write embed('model', 'words').")
            meaning.check_words(texts[1])
            return list(
                models.embed(models.for_caller(self._context.caller, texts[0]), texts[1:], as_query=True)[0].tolist()
            )
        given = self._value("vector")
        try:
            items = given.strip().removeprefix("[").removesuffix("]").split(",") if isinstance(given, str) else given
            return [float(item) for item in items]
        except (TypeError, ValueError):
            raise InvalidInput("Give the vector as an array of numbers, or as text such as '0.1,0.2,0.3'.") from None

    def _nearest(self, table: OpenTable, words: str | None) -> Nearest:
        metric = None if self._value("metric") is None else self._text("metric").lower()
        if metric not in (None, *METRICS):
            raise InvalidInput(f"The metric must be one of {', '.join(METRICS)}.")
        tuning: dict[str, Any] = {name: self._count(name) for name in TUNING}
        column = self._optional("column", "vector_column")
        if "vector" in self._arguments:
            return Nearest([self._vector()], column, metric, **tuning)
        return meaning.nearest(table, words or "", column, metric, **tuning)

    def hits(self, table: OpenTable, blob_bytes: Collection[str], **options: bool) -> table_sources.Hits:
        query, given = Query(where=self._optional("filter"), limit=self._count("k") or DEFAULT_K), self._arguments
        words = next((self._text(name) for name in ("query", "text") if name in given), None)
        text_column = self._text("column") if self._function == "match" else self._optional("text_column")
        if self._function != "match":
            query = replace(query, nearest=self._nearest(table, words))
        if "query" in given:
            text_column = text_column or meaning.text_column(table, query.nearest and query.nearest.column)
            query = replace(query, text=plain_text_query(self._text("query"), text_column))
        model = self._optional("rerank")
        rerank = None if model is None else meaning.rerank_with(table, model, words, query, text_column)
        return table_sources.Hits(table, blob_bytes, query, rerank, **options)
