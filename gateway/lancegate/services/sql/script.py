"""One statement's text as sqlglot's tokens, within the limits, and a cursor over them."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

import sqlglot
from django.conf import settings
from sqlglot import exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokens import Token, TokenType

from lancegate.core.errors import InvalidInput

Item = TypeVar("Item")
Tokens = Sequence[Token]
Patches = dict[int, tuple[int, str]]  # maps a start offset in the text to the end offset and the replacement

OPENERS = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE}
CLOSERS = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE}
_START = 2**16  # this many characters of a long text are checked against the limits first
_QUOTED = {TokenType.STRING, TokenType.IDENTIFIER, TokenType.HEX_STRING, TokenType.NATIONAL_STRING}
_OPERATORS = {"AND", "OR", "NOT", "IS", "IN", "LIKE", "ILIKE", "BETWEEN", "JOIN", "UNION", "INTERSECT", "EXCEPT"}
_SYMBOL = re.compile(r"[-+*/%=<>!~&|^@]+")
_WORD = re.compile(r"[^\W\d]\w*")
_PARAMETER = re.compile(r"\?|\$\{(\w+)\}|\$(\w+)", re.ASCII)
_TOKEN_IN_MESSAGE = re.compile(r" but got <Token.*|: '\w+' missing for <class.*", re.DOTALL)
_UNCLOSED = re.compile(r"""(?:[^'"`/-]|'[^']*'|"[^"]*"|`[^`]*`|--.*|/\*[\s\S]*?\*/|/(?!\*)|-)*+""")


class _Tokenizer(sqlglot.Tokenizer):
    IDENTIFIERS = ['"', "`"]
    HEX_STRINGS = [("x'", "'"), ("X'", "'")]
    COMMANDS = set()  # otherwise sqlglot would read a command's arguments as one string


class _Parser(sqlglot.Parser):
    """A parser that knows no function by name, since DataFusion is what validates functions."""

    FUNCTIONS = {}
    ARRAY_CONSTRUCTORS = {}  # or list[1] and home.array[1] would lose the columns that they name
    FUNCTION_PARSERS = {name: parse for name, parse in sqlglot.Parser.FUNCTION_PARSERS.items() if name != "DECODE"}

    def _parse_bracket(self, this: exp.Expr | None = None) -> exp.Expr | None:
        """Only the bare word ARRAY starts a list."""
        name = this.this if isinstance(this, exp.Column) and not this.table else None
        is_word = isinstance(name, exp.Identifier) and not name.quoted and name.name.upper() == "ARRAY"
        starts_list = is_word and self._match(TokenType.L_BRACKET, advance=False)
        return super()._parse_bracket(None if starts_list else this)


def word_of(token: Token) -> str:
    """A keyword, bare name or symbol in upper case. Whatever is quoted is no word."""
    return "" if token.token_type in _QUOTED or token.token_type is TokenType.PLACEHOLDER else token.text.upper()


def is_name(token: Token) -> bool:
    return token.token_type is TokenType.IDENTIFIER or bool(_WORD.fullmatch(word_of(token)))


def _check_size(tokens: Tokens) -> None:
    depth = operators = 0
    for before, token in itertools.pairwise([*tokens[:1], *tokens]):
        word = word_of(token)
        depth += (token.token_type in OPENERS) - (token.token_type in CLOSERS)
        is_sign = word in ("+", "-") and (before.token_type in OPENERS or before.token_type is TokenType.COMMA)
        operators += not is_sign and (word in _OPERATORS or bool(_SYMBOL.fullmatch(word)))
        if depth > (limit := settings.MAX_FILTER_DEPTH):
            raise InvalidInput(f"The statement is nested over {limit} levels deep (LANCEGATE_MAX_FILTER_DEPTH).")
        if operators > (limit := settings.MAX_FILTER_OPERATORS):
            raise InvalidInput(f"The statement has over {limit} operators (LANCEGATE_MAX_FILTER_OPERATORS).")


class Script:
    """Each parameter is one PLACEHOLDER token whose text is its name, or its position from 1."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            tokens = list(self._with_parameters(_Tokenizer().tokenize(text)))
        except TokenError:
            closed = _UNCLOSED.match(text)
            self.fail("This quote, comment or hex string is not closed properly.", closed.end() if closed else 0)
        while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
            tokens.pop()
        if not tokens:
            raise InvalidInput("The statement is empty.", field="sql")
        self.tokens = tokens

    @classmethod
    def within_limits(cls, text: str) -> "Script":
        """Splitting megabytes takes seconds, so the start of a long text is judged first."""
        if len(text) > _START:
            tokenizer = _Tokenizer()
            with suppress(TokenError):  # the cut may fall inside a quote
                tokenizer.tokenize(text[:_START])
            _check_size(tokenizer.tokens[:-1])
        script = cls(text)
        for token in script.tokens:
            if token.token_type is TokenType.SEMICOLON:
                script.fail("Send one statement at a time.", token.start)
        _check_size(script.tokens)
        return script

    def _with_parameters(self, tokens: list[Token]) -> Iterator[Token]:
        positions, covered = itertools.count(1), 0
        for token in tokens:
            if token.start < covered:
                continue
            if self.text[token.start] in "?$" and (found := _PARAMETER.match(self.text, token.start)):
                name, covered = found[1] or found[2] or str(next(positions)), found.end()
                yield Token(TokenType.PLACEHOLDER, name, token.line, token.col, token.start, covered - 1)
            else:
                yield token

    @property
    def parameters(self) -> list[str]:
        return list(dict.fromkeys(token.text for token in self.tokens if token.token_type is TokenType.PLACEHOLDER))

    def source(self, tokens: Tokens, parameter: Callable[[str], str] = "${} ".format) -> str:
        """The text of these tokens, for use in another statement. ``parameter`` writes each one, given its name."""
        pieces, position = [], tokens[0].start
        for token in tokens:
            if token.token_type is TokenType.PLACEHOLDER:
                pieces += [self.text[position : token.start], parameter(token.text)]
                position = token.end + 1
        return "".join([*pieces, self.text[position : tokens[-1].end + 1]])

    def parse(self, tokens: Tokens) -> exp.Expr:
        """sqlglot's tree for a query or an expression."""
        for token in tokens:
            if token.token_type is TokenType.PIPE_GT:  # sqlglot would make up names that stand nowhere in the text
                self.fail("Pipe syntax (|>) is not supported. Write SELECT … FROM … WHERE … instead.", token.start)
        try:
            tree = _Parser(error_message_context=len(self.text)).parse(list(tokens), self.text)[0]
        except ParseError as error:
            found = error.errors[0]
            problem = _TOKEN_IN_MESSAGE.sub("", found["description"])
            if problem.startswith(("Invalid expression", "Required keyword")):
                problem = "This is not expected here, or something is missing beside it"
            self.fail(f"{problem}.", len(found["start_context"]))
        if tree is None:
            self.fail("This is not expected here.", tokens[0].start)
        return tree

    def fail(self, problem: str, offset: int) -> NoReturn:
        line, column = self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset)
        near = self.text[offset : offset + 30].partition("\n")[0].strip()
        place = f"line {line}, column {column}, " + (f"near {near!r}" if near else "at the end")
        raise InvalidInput(f"Syntax error at {place}: {problem}", field="sql")


class Cursor:
    """Reads the parts of a statement that are Lancegate's own. Queries and expressions go to sqlglot."""

    def __init__(self, script: Script, tokens: Tokens | None = None, position: int = 0) -> None:
        self.script, self.position = script, position
        self.tokens = script.tokens if tokens is None else tokens

    @property
    def next(self) -> Token | None:
        return self.tokens[self.position] if self.position < len(self.tokens) else None

    def ahead(self, skipping: int = 0) -> "Cursor":
        """A copy, with which to read on without moving this one."""
        return Cursor(self.script, self.tokens, self.position + skipping)

    def fail(self, expected: str) -> NoReturn:
        self.script.fail(f"Expected {expected}.", self.next.start if self.next else self.tokens[-1].end + 1)

    def sees(self, *words: str) -> bool:
        return tuple(map(word_of, self.tokens[self.position : self.position + len(words)])) == words

    def accept(self, *words: str) -> bool:
        """Step over these words, if they all come next."""
        if is_there := self.sees(*words):
            self.position += len(words)
        return is_there

    def accept_any(self, *phrases: str) -> str | None:
        return next((phrase for phrase in phrases if self.accept(*phrase.split())), None)

    def expect(self, *words: str) -> None:
        if not self.accept(*words):
            self.fail(" ".join(words))

    def end(self) -> None:
        if self.next is not None:
            self.fail("the end of the statement")

    def take(self, kind: TokenType) -> Token | None:
        token = self.next
        if token is None or token.token_type is not kind:
            return None
        self.position += 1
        return token

    def name(self, what: str = "a name") -> str:
        token = self.next
        if token is None or not is_name(token):
            self.fail(what)
        self.position += 1
        return token.text if token.token_type is TokenType.IDENTIFIER else self.script.source([token])

    def dotted_name(self, what: str = "a name") -> tuple[str, ...]:
        parts = [self.name(what)]
        while self.accept("."):
            parts.append(self.name(what))
        return tuple(parts)

    def separated(self, item: Callable[[], Item]) -> list[Item]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def bracketed(self, item: Callable[[], Item]) -> list[Item]:
        self.expect("(")
        items = self.separated(item)
        self.expect(")")
        return items

    def until(self, *words: str, what: str = "an expression") -> Tokens:
        """The tokens before the first of these words, or closing bracket, that is not inside brackets or a CASE."""
        start, depth = self.position, 0
        while (token := self.next) is not None:
            word = word_of(token)
            is_field = self.position > start and word_of(self.tokens[self.position - 1]) in (".", "DISTINCT")
            if not depth and ((word in words and not is_field) or token.token_type in CLOSERS):
                break
            depth += token.token_type in OPENERS or (word == "CASE" and not is_field)
            depth -= token.token_type in CLOSERS or (word == "END" and depth > 0 and not is_field)
            self.position += 1
        if self.position == start:
            self.fail(what)
        return self.tokens[start : self.position]

    def expression(self, *stop_words: str) -> Tokens:
        """An expression, once it is known to parse."""
        tokens = self.until(*stop_words)
        self.script.parse(without_extensions(self.script, tokens).tokens)
        return tokens

    def rest(self, what: str = "a query") -> Tokens:
        if self.next is None:
            self.fail(what)
        tokens, self.position = self.tokens[self.position :], len(self.tokens)
        return tokens


SEARCHES = ("MATCH", "VECTOR_SEARCH", "HYBRID_SEARCH")


class Plain:
    """A query without the syntax that sqlglot would misread: a search becomes a quoted name, and AS OF is removed."""

    def __init__(self) -> None:
        self.tokens: list[Token] = []
        # Each search's function and arguments, by the offset of its call.
        self.searches: dict[int, tuple[str, list[Tokens]]] = {}
        self.versions: dict[int, Tokens] = {}  # each AS OF clause, by the offset of the token before it


_POINT_STARTS = ("FOR", "VERSION", "TIMESTAMP")
_UNITS = ("YEAR", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND")


def point_clause(cursor: Cursor) -> Tokens:
    """Steps over a VERSION AS OF or a TIMESTAMP AS OF, if one comes next, and gives its tokens."""
    start = cursor.position
    cursor.accept("FOR")
    if cursor.accept("VERSION", "AS", "OF"):
        if not any(map(cursor.take, (TokenType.NUMBER, TokenType.STRING, TokenType.PLACEHOLDER))):
            cursor.fail("a version number, or the name of a tag or branch in single quotes")
    elif cursor.accept_any("TIMESTAMP AS OF", "SYSTEM_TIME AS OF"):
        _skip_time(cursor)
        while cursor.accept_any("+", "-"):
            _skip_time(cursor)
    else:
        cursor.position = start
    return cursor.tokens[start : cursor.position]


def _skip_time(cursor: Cursor) -> None:
    """A literal, a parameter, a call or anything in brackets."""
    kind = cursor.accept_any("TIMESTAMP", "TIMESTAMPTZ", "DATE", "INTERVAL")
    if cursor.take(TokenType.STRING) or cursor.take(TokenType.PLACEHOLDER):
        cursor.accept_any(*_UNITS * (kind == "INTERVAL"))
        return
    if cursor.ahead(1).sees("(") and is_name(cursor.tokens[cursor.position]):
        cursor.name()
    if cursor.accept("("):
        _ = cursor.sees(")") or cursor.until()
        cursor.expect(")")
    elif not cursor.accept_any("CURRENT_TIMESTAMP", "CURRENT_DATE"):
        cursor.fail("a time, such as '2026-01-31 12:00:00' or now() - INTERVAL '1 hour'")


def without_extensions(script: Script, tokens: Tokens) -> Plain:
    plain, cursor = Plain(), Cursor(script, tokens)
    while (token := cursor.next) is not None:
        word, start = word_of(token), cursor.position
        if word in SEARCHES and cursor.sees(word, "("):
            cursor.expect(word)
            plain.searches[token.start] = word.lower(), cursor.bracketed(lambda: cursor.until(",", what="an argument"))
            end = tokens[cursor.position - 1].end
            plain.tokens.append(Token(TokenType.IDENTIFIER, word.lower(), token.line, token.col, token.start, end))
        elif word in _POINT_STARTS and plain.tokens and point_clause(cursor):
            plain.versions[plain.tokens[-1].start] = tokens[start : cursor.position]
        else:
            plain.tokens.append(token)
            cursor.position += 1
    return plain
