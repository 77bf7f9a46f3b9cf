"""The one way from the tokens of a filter or an expression to the text that Lance is given."""

import functools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

import pyarrow as pa

from lancegate.core.arrow.dictionaries import has_dictionary
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_column
from lancegate.core.expressions.tokens import Token, join_tokens, nested
from lancegate.core.normalizing import conditions, literals, parser
from lancegate.core.normalizing.cursor import UnreadableError
from lancegate.core.normalizing.terms import Scope, Term, field_path, field_type, without_dictionaries
from lancegate.engine.reads import scans

TOO_DEEP = "Lance's parser cannot follow calls or arithmetic that are nested this deep."

_DEEPEST = 50  # levels of brackets. Lance would give up too, but can take a long time to do so.
_BRACKETS = {"(": 1, ")": -1}
_QUOTED_OR_BRACKET = re.compile(r"'[^']*'|`[^`]*`|[()]")
_MOST_CALLS = 1000  # distinct calls in one expression. Lance takes a millisecond to find the type of each.


class _Columns(Scope):
    is_lance = True

    def __init__(self, schema: pa.Schema) -> None:
        self._asked: set[object] = set()
        self._has_met_dictionaries = False
        self._row = pa.struct([*schema, *((name, pa.uint64()) for name in scans.SYSTEM_COLUMNS - set(schema.names))])

    def column(self, path: Sequence[Token]) -> pa.DataType:
        return field_type(self._row, [token.value for token in path])

    def reference(self, column: Term, path: Sequence[Token]) -> Term:
        if not has_dictionary(column.stored_type):
            return column
        self._has_met_dictionaries = True
        fields = field_path(self._row, [token.value for token in path])  # inside a cast, Lance minds letter case
        return replace(column, text=".".join(quote_column(field.name) for field in fields))

    def decoded(self, term: Term) -> Term:
        """A cast or a function would run on all of a dictionary's values, and could fail on that of a hidden row."""
        is_encoded = self._has_met_dictionaries and has_dictionary(term.stored_type)
        return without_dictionaries(term) if is_encoded and not term.encoded else term

    def result_type(self, call: str, arguments: Sequence[pa.DataType]) -> pa.DataType:
        self._asked.add(question := (call, tuple(arguments)))
        if len(self._asked) > _MOST_CALLS:
            raise InvalidInput(
                f"The expression would take too long to plan. It has over {_MOST_CALLS} different calls."
            )
        return _result_type(*question)


@functools.lru_cache(maxsize=1024)
def _result_type(call: str, arguments: tuple[pa.DataType, ...]) -> pa.DataType:
    with suppress(InvalidInput):
        schema = pa.schema((f"c{number}", kind) for number, kind in enumerate(arguments))
        return scans.plan_expressions(schema, {"value": call}).types[0]
    return pa.null()


def _normalized(schema: pa.Schema, tokens: Sequence[Token], finish: Callable[[Term], str]) -> str:
    try:
        text = f"({finish(parser.read(_Columns(schema), nested(tokens)))})"
    except RecursionError:
        raise InvalidInput(TOO_DEEP) from None
    except UnreadableError:
        scans.plan_expressions(schema, {"value": f"({join_tokens(tokens)})"})  # Lance can say more of what is wrong
        raise InvalidInput("The expression has a form that is not supported here. Use a SQL statement.") from None
    if max(accumulate(_BRACKETS.get(each, 0) for each in _QUOTED_OR_BRACKET.findall(text))) > _DEEPEST:
        raise InvalidInput(TOO_DEEP)
    return text


def filter_text(schema: pa.Schema, tokens: Sequence[Token]) -> str:
    """A Lance filter that is true for the rows that pass. It can be joined with AND and OR, but not negated."""
    return _normalized(schema, tokens, lambda term: conditions.as_filter(conditions.truth(term)))


def planned_filter(schema: pa.Schema, tokens: Sequence[Token]) -> str:
    """As ``filter_text``, and raise unless it is a condition on these columns."""
    text = filter_text(schema, tokens)
    scans.plan_filter(schema, text)
    return text


def value_text(schema: pa.Schema, tokens: Sequence[Token], stored_as: pa.DataType | None = None) -> str:
    def finish(term: Term) -> str:
        return (literals.stored(term, stored_as) if stored_as and not term.encoded else term.encoded or term).text

    return _normalized(schema, tokens, finish)
