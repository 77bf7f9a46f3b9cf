"""Maps a column's former name, as in an old URL, to its name in the open version."""

from functools import cached_property

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.lexer import tokenize
from lancegate.core.expressions.quoting import quote_column
from lancegate.core.expressions.tokens import Kind, Token, join_tokens
from lancegate.core.lineage import Lineage
from lancegate.door.access.tables import OpenTable
from lancegate.door.people import lineage


class Renames:
    def __init__(self, table: OpenTable) -> None:
        table.expect(Action.SELECT)
        self._table, self._names = table, {name.casefold(): name for name in table.schema.names}
        self.followed: dict[str, str] = {}

    @cached_property
    def _lineage(self) -> Lineage:
        return lineage.present_view(self._table.record).lineage

    def present_name(self, name: str) -> str | None:
        """The column's name in this version, or None unless that is certain."""
        if name in self._table.schema.names:
            return name
        found = self._lineage.names_for(name.casefold(), ())[0] & self._names.keys()
        if len(found) != 1:
            return None
        return self.followed.setdefault(name, self._names[found.pop()])

    def in_filter(self, where: str) -> str:
        try:
            tokens = tokenize(where)
        except InvalidInput:
            return where
        mended = list(tokens)
        for position, token in enumerate(tokens):
            before, after = (tokens[n].text if 0 <= n < len(tokens) else "" for n in (position - 1, position + 1))
            is_name = token.kind in (Kind.WORD, Kind.BACKTICKED) and before != "." and after != "("
            if is_name and token.value.casefold() not in self._names and (name := self.present_name(token.value)):
                mended[position] = Token(Kind.BACKTICKED, quote_column(name))
        return where if mended == tokens else join_tokens(mended)
