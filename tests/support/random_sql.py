"""Random rows, and random expressions and queries over them that mean the same in PostgreSQL's manner in DuckDB."""

import datetime as dt
import math
import random
from decimal import Decimal

import pyarrow as pa

ZONE = "America/New_York"
NOON = dt.datetime.fromisoformat("2025-05-06 12:00")
FLOATS = [0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf, 0.7, 0.1, 1.5, -2.0, 3.0]
PRICES = [Decimal(text) for text in ("0", "0.10", "0.30", "0.70", "2.70", "3", "-1.50", "19.99", "99999.99")]
TIMES = [NOON + dt.timedelta(hours=hours) for hours in (-12, -4, 0, 4, 8)] + [NOON.replace(year=9999)]
FINE_TIMES = [*TIMES, NOON + dt.timedelta(seconds=0.5), NOON + dt.timedelta(microseconds=1)]
COLUMNS = {
    "a": (pa.int64(), [0, 1, 2, 3, 4, -3]),
    "b": (pa.int64(), [1, 2, 3, 7]),
    "small": (pa.int32(), [0, 1, 2, 3, 127]),
    "price": (pa.decimal128(12, 2), PRICES),
    "f": (pa.float64(), FLOATS),
    "g": (pa.float64(), FLOATS),
    "narrow": (pa.float32(), FLOATS),
    "s": (pa.string(), ["", "a", "b", "ab", "B"]),
    "flag": (pa.bool_(), [True, False]),
    "born": (pa.date32(), [dt.date(2025, 5, 5), dt.date(2025, 5, 6), dt.date(2025, 5, 7), dt.date(9999, 12, 31)]),
    "coarse": (pa.timestamp("s"), TIMES),
    "fine": (pa.timestamp("us"), FINE_TIMES),
    "zoned": (pa.timestamp("us", ZONE), [time.replace(tzinfo=dt.UTC) for time in FINE_TIMES if time.year < 9999]),
}
WHOLE = ["0", "1", "2", "3", "4", "7", "-3", "300"]
FRACTIONS = ["0.1", "0.3", "0.7", "0.70", "2.7", "2.701", "2.5", "3.0", "-1.5", "19.99", "99999.99", "99999.989"]
SPECIAL = ["CAST('NaN' AS double)", "CAST('inf' AS double)", "CAST('-inf' AS double)", "-0.0"]
CLOCKS = ["2025-05-06 12:00:00", "2025-05-06 08:00:00", "2025-05-06 12:00:00.5", "2025-05-06 11:59:59.999999"]
DAYS = ["2025-05-06", "2025-05-07", "9999-12-31"]
OFFSETS = ["2025-05-06 12:00:00+00:00", "2025-05-06 14:00:00.5+02:00", "2025-05-06T08:00:00Z", "2025-05-06 08:00:00-04"]
# Columns and literals that can be compared with each other.
FAMILIES = {
    "whole": (["a", "a", "b", "small"], WHOLE + FRACTIONS[4:8]),
    "decimal": (["price", "price", "a"], WHOLE + FRACTIONS),
    "float": (["f", "f", "g"], WHOLE + FRACTIONS[:4] + SPECIAL),
    "narrow": (["narrow"], WHOLE + FRACTIONS[:4]),
    "text": (["s"], ["''", "'a'", "'b'", "'ab'", "'c'"]),
    "date": (["born"], [f"{kind}'{day}'" for day in DAYS for kind in ("", "date ")]),
    "time": (["coarse", "fine", "born"], [f"timestamp '{text}'" for text in CLOCKS + DAYS] + [f"date '{DAYS[0]}'"]),
    "zoned": (["zoned"], [f"{kind}'{text}'" for text in OFFSETS + CLOCKS for kind in ("", "timestamptz ")]),
}
OPERATORS = ["=", "=", "<>", "<", "<=", ">", ">="]


def rows(seed, count=60):
    choose = random.Random(seed).choice
    columns = {
        name: pa.array([choose([*values, None, None]) for _ in range(count)], kind)
        for name, (kind, values) in COLUMNS.items()
    }
    return pa.table({"id": range(count), **columns})


class Writer(random.Random):
    """``table`` is what subqueries read. Without one, it keeps to what a filter can hold."""

    def __init__(self, seed, table=None):
        super().__init__(seed)
        self.table = table

    def family(self):
        return self.choice(["whole", *FAMILIES])

    def column(self, family):
        return self.choice(FAMILIES[family][0])

    def literal(self, family):
        return "NULL" if self.random() < 0.06 else self.choice(FAMILIES[family][1])

    def value(self, family, depth=1):
        if not depth or self.random() < 0.6:
            return self.column(family)
        inner = self.value(family, depth - 1)
        other = self.choice([self.column(family), self.choice(FAMILIES[family][1])])
        forms = [f"coalesce({inner}, {other})", f"nullif({inner}, {other})"]
        if self.table:
            forms.append(f"CASE WHEN {self.condition(0)} THEN {inner} ELSE {other} END")
        if family in ("whole", "decimal", "float"):
            forms += [f"({inner} {operator} {other})" for operator in "+-*"] + [f"(-{inner})", f"abs({inner})"]
        if family in ("whole", "decimal"):
            forms.append(f"CAST({inner} AS bigint)")
        return self.choice(forms)

    def side(self, family):
        return self.value(family) if self.random() < 0.25 else self.literal(family)

    def membership(self, family, subject):
        items = (self.side(family) if self.random() < 0.2 else self.literal(family) for _ in range(self.randint(1, 5)))
        return f"{subject} {self.choice(['IN', 'NOT IN'])} ({', '.join(items)})"

    def test(self):
        family, no = self.family(), self.choice(["", "NOT "])
        subject, operator = self.value(family, 2), self.choice(OPERATORS)
        match self.randrange(11):
            case 0 | 1:
                return f"{subject} {operator} {self.side(family)}"
            case 2:
                return f"{self.literal(family)} {operator} {subject}"
            case 3:
                return self.membership(family, subject)
            case 4 | 5:
                lists = (self.membership(family, subject) for _ in range(2))
                return f"({self.choice([' AND ', ' OR ']).join(lists)})"
            case 6:
                chains = (" OR ".join(f"{subject} = {self.literal(family)}" for _ in range(count)) for count in (2, 4))
                return f"(({') AND ('.join(chains)}))"
            case 7:
                return f"{subject} {no}BETWEEN {self.side(family)} AND {self.side(family)}"
            case 8:
                return f"{subject} IS {no}DISTINCT FROM {self.side(family)}"
            case 9:
                return f"{subject} IS {no}NULL"
        return self.choice(["flag", "flag = true", f"s {no}LIKE 'a%'", f"s {no}LIKE '%'", "regexp_like(s, '.*')"])

    def subquery_test(self):
        family = self.family()
        subject, where = self.column(family), self.choice([self.condition(0), "id < 0", "id < 4"])
        if self.random() < 0.3:
            where += f" AND u.b {self.choice(['=', '=', '<'])} t.b"
        query = f"(SELECT {self.column(family)} FROM {self.table} u WHERE {where})"
        operator = self.choice(["IN", "NOT IN", "NOT IN", f"{self.choice(OPERATORS)} {self.choice(['ANY', 'ALL'])}"])
        return f"{subject} {operator} {query}"

    def condition(self, depth=2, *, subqueries=False):
        if not depth or self.random() < 0.2:
            return self.subquery_test() if subqueries and self.random() < 0.5 else self.test()
        one, other = (self.condition(depth - 1, subqueries=subqueries) for _ in range(2))
        return self.choice(
            [
                *(f"({one} AND {other})", f"({one} OR {other})", f"({one} OR {other})", f"NOT ({one})"),
                *(f"NOT ({one} AND {other})", f"({one}) IS {self.choice(['NULL', 'NOT TRUE', 'FALSE'])}"),
                f"coalesce({one}, {self.choice(['true', 'false'])})",
            ]
        )

    def query(self):
        """Its text, and whether the order of its rows is fixed."""
        table, family, where = f"{self.table} t", self.family(), self.condition(1)
        value, key = self.value(family, 2), self.value(self.family())
        match self.randrange(12):
            case 0:
                return f"SELECT id, {value} AS v, {self.condition()} AS c FROM {table}", False
            case 1:
                totals = f"min({value}) AS low, max({value}) AS high, count(DISTINCT {value}) AS n"
                return f"SELECT {key} AS k, {totals} FROM {table} GROUP BY {self.choice(['1', key])}", False
            case 2:
                return f"SELECT min({value}) AS low, max({value}) AS high FROM {table} WHERE {where}", False
            case 3:
                order = f"{self.choice(['v', '2', value])} {self.choice(['ASC NULLS LAST', 'DESC NULLS FIRST'])}, id"
                return f"SELECT id, {value} AS v FROM {table} ORDER BY {order} LIMIT {self.choice([7, 99])}", True
            case 4 | 5:
                extra = self.choice(["", ", flag"])
                first, *others = (
                    f"SELECT {self.column(family)} AS v{extra} FROM {table} WHERE {self.condition(0)} OR id % {n} = 0"
                    for n in range(1, self.randint(3, 4))
                )
                operators = ["EXCEPT ALL", "INTERSECT ALL"] * 2 + ["EXCEPT", "INTERSECT", "UNION", "UNION ALL"]
                return first + "".join(f" {self.choice(operators)} {other}" for other in others), False
            case 6:
                on = f"t.{self.column(family)} {self.choice(OPERATORS)} u.v"
                other = f"(SELECT id, {value} AS v FROM {table} WHERE id < 9) u"
                return f"SELECT t.id, u.id AS other FROM {table} LEFT JOIN {other} ON {on}", False
            case 7:
                frame = f"OVER (PARTITION BY {key} ORDER BY {value} NULLS LAST)"
                return f"SELECT id, rank() {frame} AS place, min({value}) {frame} AS low FROM {table}", False
            case 8:
                number = self.value(self.choice(["whole", "decimal", "float"]))
                return f"SELECT b, sum({number}), max({value}) FROM {table} GROUP BY b ORDER BY 2 NULLS LAST, 1", True
            case 9:
                frame = "OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND CURRENT ROW)"
                number = self.choice(["a", "price", "floor(f)"])
                return f"SELECT id, sum({number}) {frame}, min({value}) {frame}, max(f) {frame} FROM {table}", False
        inner = f"SELECT id, {self.test()} AS p, {self.test()} AS q, {value} AS v FROM {table}"
        test = f"NOT (p AND q) OR v {self.choice(OPERATORS)} {self.literal(family)}"
        return f"WITH w AS ({inner}) SELECT id FROM w WHERE {test}", False

    def assignment(self):
        family = self.choice(["decimal", "float", "time", "zoned", "narrow"])
        target = {"decimal": "price", "float": "f", "time": "fine"}.get(family, family)
        return target, self.choice([self.literal(family), self.value(family, 2)])
