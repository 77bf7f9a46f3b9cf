"""Steps through tokens and the groups that their brackets make."""

from collections.abc import Sequence

from lancegate.core.expressions.tokens import Group, Item, Token, flattened, word


class UnreadableError(Exception):
    """The tokens are no expression, or one of a form that is not known here."""


def verbatim(items: Sequence[Item]) -> str:
    return " ".join(token.text for token in flattened(items))


def listed(items: Sequence[Item]) -> list[Sequence[Item]]:
    commas = [place for place, item in enumerate(items) if isinstance(item, Token) and item.text == ","]
    return [items[start + 1 : end] for start, end in zip([-1, *commas], [*commas, len(items)], strict=True)]


class Cursor:
    def __init__(self, items: Sequence[Item]) -> None:
        self.items, self.position = items, 0

    @property
    def next(self) -> Item | None:
        return self.items[self.position] if self.position < len(self.items) else None

    def word(self, ahead: int = 0) -> str:
        return word(self.items[self.position + ahead]) if self.position + ahead < len(self.items) else ""

    def accept(self, *words: str) -> bool:
        if is_there := all(self.word(ahead) == each for ahead, each in enumerate(words)):
            self.position += len(words)
        return is_there

    def expect(self, *words: str) -> None:
        if not self.accept(*words):
            raise UnreadableError

    def take(self) -> Item:
        if (item := self.next) is None:
            raise UnreadableError
        self.position += 1
        return item

    def group(self, brackets: str = "()") -> Group | None:
        if isinstance(item := self.next, Group) and item.brackets == brackets:
            self.position += 1
            return item
        return None
