"""The tokens of a Lance expression, and the tree that its brackets make."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from lancegate.core.expressions.quoting import quote_string


class Kind(StrEnum):
    STRING = "string"
    BYTES = "bytes"
    DOUBLE_QUOTED = "double_quoted"
    BACKTICKED = "backticked"
    NUMBER = "number"
    WORD = "word"
    VARIABLE = "variable"
    SYMBOL = "symbol"


class Token(NamedTuple):
    kind: Kind
    text: str

    @property
    def value(self) -> str:
        """The text without its quotes."""
        if self.kind not in (Kind.STRING, Kind.DOUBLE_QUOTED, Kind.BACKTICKED):
            return self.text
        quote = self.text[0]
        return self.text[1:-1].replace(quote * 2, quote)


class Group(NamedTuple):
    """What stands between two brackets."""

    items: list["Token | Group"]
    brackets: str = "()"


Item = Token | Group

_PAIRS = {")": "()", "]": "[]", "}": "{}"}


def nested(tokens: Iterable[Token]) -> list[Item]:
    """Group tokens into a tree by their brackets, which must be balanced."""
    levels: list[list[Item]] = [[]]
    for token in tokens:
        if token.text in ("(", "[", "{"):
            levels.append([])
        elif token.text in _PAIRS:
            group = Group(levels.pop(), _PAIRS[token.text])
            levels[-1].append(group)
        else:
            levels[-1].append(token)
    return levels[0]


def flattened(items: Iterable[Item]) -> Iterator[Token]:
    for item in items:
        if isinstance(item, Group):
            yield Token(Kind.SYMBOL, item.brackets[0])
            yield from flattened(item.items)
            yield Token(Kind.SYMBOL, item.brackets[1])
        else:
            yield item


def join_tokens(tokens: Iterable[Token]) -> str:
    return " ".join(quote_string(token.value) if token.kind is Kind.DOUBLE_QUOTED else token.text for token in tokens)


def word(item: Item) -> str:
    """A keyword, bare name or symbol in upper case, or an empty string for any other item."""
    return item.text.upper() if isinstance(item, Token) and item.kind in (Kind.WORD, Kind.SYMBOL) else ""


def split(items: Iterable[Item], *separators: str) -> list[list[Item]]:
    """Split the items at these words. A field name after a dot and the AND of a BETWEEN are never separators."""
    runs: list[list[Item]] = [[]]
    before, open_betweens = "", 0
    for item in items:
        current = word(item) if before != "." else ""
        open_betweens += current == "BETWEEN"
        if current == "AND" and open_betweens:
            open_betweens -= 1
            runs[-1].append(item)
        elif current in separators:
            runs.append([])
        else:
            runs[-1].append(item)
        before = current
    return runs
