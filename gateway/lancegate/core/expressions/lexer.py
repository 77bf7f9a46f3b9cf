"""A lexer for Lance's filter and expression text.

Lance ignores whatever follows the first complete expression, so text such as ``true) OR (true`` would climb out of
any parentheses that we put around it. Text is therefore split into tokens, checked, and joined again with spaces:
what Lance then reads is exactly the tokens that were checked.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping

from django.conf import settings

from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.effort import check_effort
from lancegate.core.expressions.quoting import quote_column, quote_string
from lancegate.core.expressions.tokens import Kind, Token, nested

_TOKEN = re.compile(
    r"""
      \s+
    | (?P<bytes>[xX]'[0-9a-fA-F]*')
    | (?P<string>'(?:[^']++|'')*+')
    | (?P<double_quoted>"(?:[^"]++|"")*+")
    | (?P<backticked>`(?:[^`]++|``)++`)
    | (?P<number>(?:[0-9]+\.?[0-9]*|(?<![\w`\])])\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<word>[^\W\d]\w*)
    | (?P<variable>\$\{user\.[\w:./-]+\})
    | (?P<symbol>(?!--|/\*)(?:<=>|!~\*|<=|>=|<>|!=|==|\|\||::|!~|~\*|<<|>>|@>|<@|[-+*/%=<>~&|^,.:()\[\]]))
    """,
    re.VERBOSE,
)
_FORBIDDEN = re.compile(r"[\x00\ud800-\udfff]")
_CLOSERS = {"(": ")", "[": "]"}
_KINDS = {kind.value: kind for kind in Kind}


def tokenize(text: str) -> list[Token]:
    """Split one expression, refusing comments, unbalanced brackets and text past the limits."""
    if len(text.encode(errors="replace")) > settings.MAX_FILTER_BYTES:
        raise InvalidInput(f"The expression is over {settings.MAX_FILTER_BYTES} bytes (LANCEGATE_MAX_FILTER_BYTES).")
    if _FORBIDDEN.search(text):
        raise InvalidInput("The expression holds a NUL or an unpaired surrogate.")
    tokens = _within_limits(scan(text))
    if not tokens:
        raise InvalidInput("The expression is empty.")
    check_effort(nested(tokens))
    return tokens


def scan(text: str) -> Iterator[Token]:
    """The tokens of text that has been checked already."""
    position = 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if not match:
            problem = "a quote that is never closed" if text[position] in "'\"`" else "something unexpected"
            near = text[position : position + 20]
            raise InvalidInput(f"The expression has {problem} at character {position + 1}: {near}")
        position = match.end()
        if match.lastgroup:
            yield Token(_KINDS[match.lastgroup], match[0])


def _within_limits(tokens: Iterable[Token]) -> list[Token]:
    """Lance recurses once for each operator and overflows its stack on long chains. Lists cost it no depth."""
    max_depth, max_operators = settings.MAX_FILTER_DEPTH, settings.MAX_FILTER_OPERATORS
    closers: list[str] = []
    kept: list[Token] = []
    depth, operators, after_value, after_sign = 0, 0, False, False
    for token in tokens:
        kind, text = token
        if text in _CLOSERS:
            closers.append(_CLOSERS[text])
            depth = max(depth, len(closers))
            operators += after_value and text == "["
            after_value = False
        elif text in (")", "]"):
            if not closers or closers.pop() != text:
                raise InvalidInput(f"The expression has a {text} that closes nothing.")
            after_value = True
        elif text == ",":
            if not closers:
                raise InvalidInput("The expression has a comma outside any list.")
            after_value = False
        elif kind is Kind.SYMBOL or (kind is Kind.WORD and after_value):
            operators += after_value or after_sign or text not in "+-"
            after_value = False
        else:
            after_value = True
        after_sign = text in ("+", "-")
        if depth > max_depth:
            raise InvalidInput(f"The expression is nested over {max_depth} levels deep (LANCEGATE_MAX_FILTER_DEPTH).")
        if operators > max_operators:
            raise InvalidInput(f"The expression has over {max_operators} operators (LANCEGATE_MAX_FILTER_OPERATORS).")
        kept.append(token)
    if closers:
        raise InvalidInput(f"The expression lacks a closing {closers[-1]}.")
    return kept


def tokenize_row_filter(text: str) -> list[Token]:
    """As ``tokenize``, and refuse what would quietly turn a policy's rule into a constant."""
    tokens = tokenize(text)
    for token in tokens:
        if token.kind is Kind.DOUBLE_QUOTED:
            raise InvalidInput(
                f"Lance reads {token.text} as a string, not a column. "
                f"Use backticks for a column ({quote_column(token.value)}) and single quotes for a string."
            )
        if token.kind is Kind.STRING and "${user." in token.text:
            raise InvalidInput(f"Write the variable in {token.text} without quotes: it is quoted for you.")
    return tokens


def fill_row_filter(text: str, variables: Mapping[str, object]) -> str | None:
    """Put the user's values into a row filter as typed literals. None if one is missing: it then admits nothing."""
    pieces: list[str] = []
    for token in tokenize_row_filter(text):
        if token.kind is not Kind.VARIABLE:
            pieces.append(token.text)
            continue
        value = variables.get(token.text.removeprefix("${user.").removesuffix("}"))
        literals = [_literal(item) for item in (value if isinstance(value, list) else [value])]
        if not literals or None in literals:
            return None
        joined = ", ".join(map(str, literals))
        before = [piece.upper() for piece in pieces[-2:]]
        if before[-1:] == ["IN"]:
            pieces.append(f"({joined})")
        else:
            pieces.append(f"[{joined}]" if isinstance(value, list) and before != ["IN", "("] else joined)
    return " ".join(pieces)


def _literal(value: object) -> str | None:
    if isinstance(value, str):
        return None if _FORBIDDEN.search(value) else quote_string(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return repr(value)
    return None
