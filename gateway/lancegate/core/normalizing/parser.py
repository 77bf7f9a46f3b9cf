"""Reads an expression, by PostgreSQL's order of operators. What it does not know is left for the engine to judge."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import pyarrow as pa

from lancegate.core.arrow.columns import is_text
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.tokens import Group, Item, Kind, Token, flattened, word
from lancegate.core.normalizing import arithmetic, conditions, functions, literals, tuples
from lancegate.core.normalizing.cursor import Cursor, UnreadableError, listed, verbatim
from lancegate.core.normalizing.functions import Piece, spaced
from lancegate.core.normalizing.terms import Level, Scope, Term

NAMES = (Kind.WORD, Kind.BACKTICKED, Kind.DOUBLE_QUOTED)

_SPELLINGS = {"==": "=", "<>": "!="}
_REGEX = {"~": "!~", "~*": "!~*", "!~": "~", "!~*": "~*"}
_LEVELS = {
    "OR": Level.OR,
    "AND": Level.AND,
    "IS": Level.IS,
    **dict.fromkeys((*conditions.OPPOSITE, *_SPELLINGS, "<=>"), Level.COMPARISON),
    **dict.fromkeys(("IN", "BETWEEN", "LIKE", "ILIKE", "SIMILAR", *_REGEX), Level.MATCH),
    **dict.fromkeys(("|", "&", "#", "^"), Level.OTHER),  # as in PostgreSQL, none binds more tightly than another
    **dict.fromkeys(("||", "<<", ">>", "@>", "<@", "&&", "->", "->>", "~~", "~~*", "!~~", "!~~*"), Level.OTHER),
    **arithmetic.LEVELS,
}
# What can stand before a value in a call or in a clause such as ORDER BY. Any other word there names a column.
_KEYWORDS = {"ALL", "BOTH", "BY", "DISTINCT", "FROM", "LEADING", "TRAILING"}
_IN_ORDERS = ("ASC", "DESC", "NULLS")  # keywords that another keyword may follow
_TYPE_WORDS = {"PRECISION", "VARYING", "UNSIGNED"}
_UNITS = {"YEAR", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND", "NANOSECOND"}
_CASTS = ("CAST", "TRY_CAST", "SAFE_CAST")


def read(scope: Scope, items: Sequence[Item]) -> Term:
    parser = Parser(scope, items)
    term = parser.expression()
    if parser.next is not None:
        raise UnreadableError
    return term


class Parser(Cursor):
    def __init__(self, scope: Scope, items: Sequence[Item]) -> None:
        super().__init__(items)
        self.scope = scope

    def pieces(self, *, is_order: bool = False) -> list[Piece]:
        """Parse all remaining tokens into expressions and the words between them."""
        pieces: list[Piece] = []
        while (item := self.next) is not None:
            current = self.word()
            last = pieces[-1] if pieces else ""
            if is_order and current in ("ROWS", "RANGE", "GROUPS") and last not in ("BY", ","):
                return [*pieces, verbatim(self.items[self.position :])]
            follows_value = isinstance(last, Term) or last in _IN_ORDERS
            is_sign = isinstance(item, Token) and item.kind is Kind.SYMBOL and current not in ("-", "+", "~")
            is_keyword = current in _KEYWORDS and (self.word(1) not in _LEVELS or self.word(1) in ("-", "+", "*"))
            is_keyword = is_keyword and not self.scope.is_lance
            if current and (follows_value or is_sign or is_keyword or self.word(1) in ("BY", "=>")):
                pieces.append(current if current in _KEYWORDS or current in _IN_ORDERS else verbatim([item]))
                self.position += 1
            else:
                pieces.append(conditions.unsigned_zero(self.expression()) if is_order else self.expression())
        return pieces

    def expression(self, lowest: Level = Level.OR) -> Term:
        term = self.scope.finished(self._prefixed())
        while True:
            is_negated = self.word() == "NOT" and _LEVELS.get(self.word(1)) is Level.MATCH
            operator = self.word(is_negated)
            if (level := _LEVELS.get(operator)) is None or level < lowest:
                return term
            if level in (Level.IS, Level.COMPARISON, Level.MATCH):
                self.position += 1 + is_negated
                term = self._test(_SPELLINGS.get(operator, operator), term)
                term = conditions.negated(term) if is_negated else term
            else:
                steps = []
                while _LEVELS.get(operator := self.word()) is level:
                    self.position += 1
                    steps.append((operator, self.expression(Level(level + 1))))
                if level in (Level.OR, Level.AND):
                    term = conditions.joined(level.name, [term, *(each for _, each in steps)])
                else:
                    term = arithmetic.chain(self.scope, term, steps)
            term = self.scope.finished(term)

    def _test(self, operator: str, left: Term) -> Term:
        if operator == "IS":
            is_negated = self.accept("NOT")
            return conditions.negated(self._is(left)) if is_negated else self._is(left)
        if operator == "IN":
            return self._in(left)
        if operator in conditions.OPPOSITE and self.word() in ("ANY", "SOME", "ALL"):
            return self._quantified(operator, left)
        if operator == "SIMILAR":
            self.expect("TO")
            # DataFusion takes the pattern for a regular expression, in which % and _ are plain characters.
            raise InvalidInput("SIMILAR TO is not supported. Use LIKE, or regexp_like(text, pattern).")
        right = self.expression(Level.BIT_OR if _LEVELS.get(operator) is not Level.COMPARISON else Level.MATCH)
        if operator in conditions.OPPOSITE:
            if left.encoded and is_text(left.type) and isinstance(right.constant, str):
                left = left.encoded  # this cannot fail, and is quicker
            compare = tuples.compare if left.fields and right.fields else conditions.compared
            return compare(self.scope, operator, left, right)
        if operator == "<=>":
            return conditions.negated(conditions.distinct(self.scope, left, right))
        if operator == "BETWEEN":
            self.expect("AND")
            return conditions.between(self.scope, left, right, self.expression(Level.BIT_OR))
        subject, pattern = left.operand(), (functions.pattern(right) if operator in _REGEX else right).operand()
        if operator in _REGEX:  # the planner turns ``^(a|b)$`` into an IN list
            return conditions.guarded(f"{subject} {operator} {pattern}", f"{subject} {_REGEX[operator]} {pattern}")
        pattern += f" ESCAPE {verbatim([self.take()])}" if self.accept("ESCAPE") else ""
        return conditions.pair(f"{subject} {operator} {pattern}", f"{subject} NOT {operator} {pattern}", Level.IS)

    def _is(self, left: Term) -> Term:
        if self.accept("DISTINCT", "FROM"):
            return conditions.distinct(self.scope, left, self.expression(Level.COMPARISON))
        state = word(self.take()).replace("UNKNOWN", "NULL")
        if state not in ("NULL", "TRUE", "FALSE"):
            raise UnreadableError
        subject = (left.encoded or left if state == "NULL" else conditions.truth(left)).operand()
        return conditions.pair(f"{subject} IS {state}", f"{subject} IS NOT {state}", Level.IS)

    def _in(self, left: Term) -> Term:
        if (group := self.group()) is None or not group.items:
            raise UnreadableError
        if query := self.scope.subquery(group):
            return conditions.in_query(left, "=", query)
        if left.constant is None and _are_ready(group.items, left.type):
            return conditions.among(left.encoded or left, "".join(token.text for token in flattened(group.items)))
        items = [read(self.scope, each) for each in listed(group.items)]
        return (tuples.within if left.fields else conditions.within)(self.scope, left, items)

    def _quantified(self, operator: str, left: Term) -> Term:
        quantifier = word(self.take())
        if (group := self.group()) is None:
            raise UnreadableError
        if query := self.scope.subquery(group):
            if quantifier == "ALL":
                return conditions.negated(conditions.in_query(left, conditions.OPPOSITE[operator], query))
            return conditions.in_query(left, operator, query)
        match group.items:
            case [*start, Group(items, "[]")] if items and list(map(word, start)) in ([], ["ARRAY"]):
                if (operator, quantifier == "ALL") in (("=", False), ("!=", True)):
                    found = Parser(self.scope, [Group(items)])._in(left)  # noqa: SLF001
                    return found if operator == "=" else conditions.negated(found)
        text = f"{left.operand()} {operator} {quantifier} ({read(self.scope, group.items).text})"
        return Term(conditions.hidden(text), pa.bool_())

    def _prefixed(self) -> Term:
        if self.word() == "NOT":
            count = 0
            while self.accept("NOT"):
                count += 1
            term = self.expression(Level.IS)
            return conditions.negated(term) if count % 2 else conditions.negated(conditions.negated(term))
        signs = []
        while self.word() in ("-", "+", "~"):
            signs.append(word(self.take()))
        term = self._suffixed(self._primary())
        for sign, run in groupby(sign for sign in reversed(signs) if sign != "+"):
            if len(list(run)) % 2:
                term = arithmetic.negative(term) if sign == "-" else Term(f"~{term.operand()}", term.kind, Level.SIGN)
        return term

    def _suffixed(self, term: Term) -> Term:
        while True:
            if self.word() != "." and not (isinstance(self.next, Group) and self.next.brackets == "[]"):
                term = self.scope.decoded(term)
            if self.accept("::"):
                term = functions.cast(self.scope, self.scope.finished(term), self._type_name())
            elif group := self.group("[]"):
                inside = Parser(self.scope, group.items).pieces()
                base = Term(term.operand(), term.kind)
                element = functions.written(self.scope, [base, "[", *inside, "]"])
                term = element if self.scope.is_lance else arithmetic.with_one_nan(element)
            elif self.accept("."):
                term = functions.written(self.scope, [Term(term.operand(), term.kind), ".", verbatim([self.take()])])
            elif self.accept("AT", "TIME", "ZONE"):
                zoned: list[Piece] = [Term(term.operand(), term.kind), "AT TIME ZONE", self._primary()]
                term = functions.written(self.scope, ["(", *zoned, ")"])
            else:
                return term

    def _type_name(self) -> str:
        start = self.position
        self.take()
        while self.word() in _TYPE_WORDS:
            self.take()
        self.group()
        _ = self.accept("UNSIGNED") or self.accept("WITH", "TIME", "ZONE") or self.accept("WITHOUT", "TIME", "ZONE")
        while self.next == Group([], "[]"):
            self.take()
        return verbatim(self.items[start : self.position])

    def _primary(self) -> Term:
        item = self.take()
        if isinstance(item, Group):
            return self._bracketed(item)
        if item.kind is Kind.NUMBER:
            return literals.number(item.text)
        if item.kind is Kind.STRING or (item.kind is Kind.DOUBLE_QUOTED and self.scope.is_lance):
            return literals.string(item.value)
        if item.kind is Kind.VARIABLE:
            return self.scope.variable(item)
        if item.kind is Kind.BYTES:
            return Term(item.text, is_fixed=True)
        if item.kind is Kind.SYMBOL:
            raise UnreadableError
        return self._special(word(item)) or self._named(item)

    def _bracketed(self, group: Group) -> Term:
        if group.brackets == "()" and (query := self.scope.subquery(group)):
            return query
        if group.brackets == "[]" and _is_flat(group):
            return Term(verbatim([group]))
        pieces = Parser(self.scope, group.items).pieces()
        if group.brackets == "()" and len(pieces) == 1 and isinstance(pieces[0], Term):
            return pieces[0]
        term = functions.written(self.scope, [group.brackets[0], *pieces, group.brackets[1]])
        is_tuple = group.brackets == "()" and all(each == "," for each in pieces[1::2])
        return replace(term, fields=[each for each in pieces if isinstance(each, Term)]) if is_tuple else term

    def _special(self, name: str) -> Term | None:
        if name == "NULL":
            return literals.null()
        if name in ("TRUE", "FALSE"):
            return Term(name.lower(), pa.bool_(), is_fixed=True)
        if name == "CURRENT_TIMESTAMP" and not self.scope.is_lance and not isinstance(self.next, Group):
            return functions.instant(Term(name), is_clock=True)
        if name == "CURRENT_DATE" and not self.scope.is_lance and not isinstance(self.next, Group):
            return Term(name, pa.date32())
        if name == "CASE" and self.next is not None and not self.scope.is_lance:
            return self._case()
        if name == "INTERVAL" and isinstance(self.next, Token) and self.next.kind in (Kind.STRING, Kind.NUMBER):
            start = self.position
            self.position += 1 + (self.word(1).removesuffix("S") in _UNITS)
            return Term(f"(INTERVAL {verbatim(self.items[start : self.position])})", pa.month_day_nano_interval())
        if name == "ARRAY" and (group := self.group("[]")):
            return self._bracketed(group)
        if name == "MAP" and (group := self.group("{}")):
            return Term(f"MAP {self._bracketed(group).text}")
        if name in _CASTS and (group := self.group()):
            inner = Parser(self.scope, group.items)
            term = inner.expression()
            inner.expect("AS")
            return functions.cast(self.scope, term, verbatim(group.items[inner.position :]), name)
        return self._typed_string() if name and name not in _KEYWORDS else None

    def _typed_string(self) -> Term | None:
        """Parse a typed literal such as ``timestamp(3) '2024-01-02 03:04:05'``. None if there is none here."""
        start = self.position
        self.position -= 1
        type_name = self._type_name()
        if isinstance(text := self.next, Token) and text.kind is Kind.STRING:
            self.position += 1
            term = functions.cast(self.scope, literals.string(text.value), type_name)
            is_rewritten = not term.text.endswith((f"AS {type_name})", f"::{type_name}"))
            return term if is_rewritten else Term(f"{type_name} {text.text}", term.kind, is_fixed=True)
        self.position = start
        return None

    def _case(self) -> Term:
        subject = None if self.word() == "WHEN" else self.expression()
        tests, values = [], []
        while self.accept("WHEN"):
            test = self.expression()
            if subject:
                subject.repeatable()
                test = conditions.compared(self.scope, "=", subject, test)
            tests.append(conditions.as_filter(conditions.truth(test)))
            self.expect("THEN")
            values.append(self.expression())
        values += [self.expression()] if self.accept("ELSE") else []
        self.expect("END")
        starts = [*(f"WHEN {test} THEN" for test in tests), "ELSE"]

        def build(terms: Sequence[Term]) -> str:
            return f"CASE {' '.join(f'{start} {term.text}' for start, term in zip(starts, terms, strict=False))} END"

        choose = partial(functions.chosen, self.scope, build=build)
        return replace(choose(values), choices=(values, choose))

    def _named(self, first: Token) -> Term:
        path = [first]
        while self.word() == "." and self.position + 1 < len(self.items):
            if not isinstance(name := self.items[self.position + 1], Token) or name.kind not in NAMES:
                break
            path.append(name)
            self.position += 2
        text = ".".join(token.text for token in path)
        if (group := self.group()) is None:
            return self.scope.reference(Term(text, self.scope.column(path), column=path[-1].text), path)
        if query := self.scope.subquery(group):
            return Term(f"{text} {query.text}", pa.bool_() if word(first) == "EXISTS" else pa.null())
        if word(first) == "POSITION" and "IN" in map(word, group.items):
            inner = Parser(self.scope, group.items)
            inside: list[Piece] = [inner.expression(Level.BIT_OR), verbatim([inner.take()]), *inner.pieces()]
        elif word(first) == "EXTRACT":
            inside = [verbatim(group.items[:1]), *Parser(self.scope, group.items[1:]).pieces()]
        else:
            inside = Parser(self.scope, group.items).pieces()
        return functions.call(self.scope, text, inside, self._after_call())

    def _after_call(self) -> list[str]:
        after: list[str] = []
        while True:
            start = self.position
            if self.accept("IGNORE", "NULLS") or self.accept("RESPECT", "NULLS"):
                after.append(verbatim(self.items[start : self.position]))
            elif self.accept("FILTER") and (group := self.group()):
                after.append(f"FILTER (WHERE {conditions.as_filter(read(self.scope, group.items[1:]))})")
            elif self.position == start and self.accept("WITHIN", "GROUP"):
                after += ["WITHIN GROUP", self.window(is_order=False)]
            elif self.position == start and self.accept("OVER"):
                after += ["OVER", self.window()]
            else:
                self.position = start
                return after

    def window(self, *, is_order: bool = True) -> str:
        if (group := self.group()) is None:
            return verbatim([self.take()])
        return spaced(["(", *Parser(self.scope, group.items).pieces(is_order=is_order), ")"])


def _is_flat(group: Group) -> bool:
    """Whether it holds only literals, as a vector does."""
    plain = (Kind.NUMBER, Kind.STRING)
    return all(isinstance(item, Token) and (item.kind in plain or item.text in ",-") for item in group.items)


def _are_ready(items: Sequence[Item], kind: pa.DataType) -> bool:
    """Whether a list holds only literals that need no cast. Such a list may be very long."""
    values = [item for item in items[::2] if isinstance(item, Token)]
    if 2 * len(values) != len(items) + 1 or any(word(item) != "," for item in items[1::2]):
        return False
    if is_text(kind):
        return all(value.kind is Kind.STRING for value in values)
    if pa.types.is_float64(kind):
        return all(value.kind is Kind.NUMBER and 0 < float(value.text) < math.inf for value in values)
    if not pa.types.is_integer(kind):
        return False
    longest = len(str(literals.step_range(kind).stop)) - 1
    return all(value.text.isdigit() and len(value.text) <= longest for value in values)
