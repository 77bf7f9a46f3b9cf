"""Deep and long filters keep their meaning, and those that would stall Lance never reach it."""

import itertools
import random

import lance
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.lexer import tokenize
from lancegate.core.expressions.quoting import any_of
from lancegate.engine.reads import filters

SCHEMA = pa.schema(
    {"a": pa.bool_(), "b": pa.bool_(), "n": pa.int64(), "f": pa.float64(), "s": pa.string()}
    | {"st": pa.struct({"or": pa.bool_()})}
)
TESTS = [
    *("a", "b", "NOT a", "a IS NULL", "a IS NOT TRUE", "a = b", "(a) = ((b))", "st.or", "(a IS DISTINCT FROM b)"),
    *("n BETWEEN 1 AND 2", "n NOT BETWEEN 1 AND 1", "n NOT IN (1, NULL)", "n IN ((2))", "coalesce(a OR b, NOT a)"),
]
CONDITIONS = st.recursive(
    st.sampled_from(TESTS),
    lambda inner: st.builds(
        str.format, st.sampled_from(["{} AND {}", "{} OR {}", "({})", "NOT ({})", "NOT {}", "({} OR {})"]), inner, inner
    ),
    max_leaves=12,
)


@pytest.fixture(scope="module")
def table():
    truths = [True, False, None]
    cases = itertools.product(truths, truths, [1, 2, None])
    rows = [{"a": a, "b": b, "n": n, "f": 1e16, "s": "x", "st": {"or": b}} for a, b, n in cases]
    return lance.write_dataset(pa.Table.from_pylist(rows, SCHEMA), "memory://normalizing")


def evaluated(table, text):
    return table.to_table({"value": f"({text})", "n": "n"})["value"].to_pylist()


def checked(text):
    return filters.value_text(SCHEMA, tokenize(text))


def runnable_row_filter(text):
    return filters.filter_text(SCHEMA, tokenize(text))


@given(CONDITIONS)
def test_a_normalized_condition_has_the_same_value_on_every_row(table, text):
    assert evaluated(table, checked(text)) == evaluated(table, text)


@pytest.mark.parametrize(
    "levels",
    [["({})"], ["NOT ({})"], ["({}) AND n < 9"], ["n = 0 OR ({})", "n > 0 AND ({})"], ["n = 0 OR NOT ({})"]],
    ids=str,
)
def test_conditions_may_be_nested_as_deep_as_the_limit_says(table, levels):
    text = "n = 1"
    for level in itertools.islice(itertools.cycle(levels), 64):
        text = level.format(text)
    assert table.count_rows(f"((({runnable_row_filter(text)})))") == table.count_rows("n = 1")


@pytest.mark.parametrize("seed", range(4))
def test_a_long_sum_keeps_its_value(table, seed):
    choose = random.Random(seed).choice
    terms = ["n", "3", "-2", "n * 2", "7 / 2", "n % 2", "abs(n - 5)", "(n - 1)", "n::int"]
    text = "n" + "".join(f" {choose('+-')} {choose(terms)}" for _ in range(70))
    assert checked(text).count("(") > text.count("(") + 30
    assert evaluated(table, checked(text)) == evaluated(table, text)


def test_a_long_sum_of_floats_is_added_from_left_to_right_or_refused(table):
    assert set(evaluated(table, checked("f" + " + 1" * 200))) == {1e16}
    with pytest.raises(InvalidInput, match="in order"):
        checked("f" + " + 1" * 900)


@pytest.mark.parametrize("text", ["n" + " - 1" * 999 + " = -998", "n" + " * 1" * 999 + " = 1"], ids=["-", "*"])
def test_a_chain_may_be_as_long_as_the_limit_says(table, text):
    assert table.count_rows(checked(text)) == table.count_rows("n = 1")


def test_thousands_of_allows_make_no_long_chain(table):
    assert table.count_rows(any_of(f"n = {number}" for number in range(2, 5000))) == table.count_rows("n = 2")


@pytest.mark.parametrize(
    "level",
    ["CAST({} AS int)", "position({})", "floor({})", "coalesce({}, 1)", "`nvl`({}, 1)", "({} BETWEEN a AND b)"],
)
def test_what_lance_would_go_through_twice_at_each_level_is_refused(level):
    text = "n"
    for depth in range(30):
        text = level.format(text)
        if depth == 5:
            tokenize(text)
    with pytest.raises(InvalidInput, match="too long to plan"):
        tokenize(text)


@pytest.mark.parametrize(
    "text",
    [
        "repeat(s, 2000000000)",
        "repeat(repeat(s, 1000), 1000)",
        "`repeat`(s, n)",
        "lpad(s, 1000 * 1000 * 1000)",
        "rpad(s, -1, s)",
        "array_length(range(0, 1e12))",
        "generate_series(-99999999999, 0)",
        "array_resize([1], 99999999999)",
        "replace(" * 9 + "s" + ", 'x', 'xxxxxxxxxx')" * 9,
        "replace(repeat(s, 9999), s, repeat(s, 9999))",
    ],
    ids=lambda text: text[:24],
)
def test_no_expression_makes_a_value_of_any_size(text):
    with pytest.raises(InvalidInput, match="SQL statement"):
        tokenize(text)


def test_everyday_uses_of_those_functions_pass(table):
    text = "lpad(replace(replace(repeat(s, 2), '&', '&amp;'), '<', '&lt;'), 4, '0')"
    assert set(evaluated(table, checked(text))) == {"00xx"}


@given(CONDITIONS)
def test_a_row_filter_admits_what_its_condition_does(table, text):
    admitted = [value is True for value in evaluated(table, text)]
    assert [value is True for value in evaluated(table, runnable_row_filter(text))] == admitted


@pytest.mark.parametrize(
    ("joined", "row_filters", "admitted"),
    [
        ("{} OR {}", ["n NOT IN (1, 3)", "n NOT IN (2, 4)"], {1, 2}),
        ("{}", ["NOT (n IN (1, 3) AND n IN (2, 4))"], {1, 2}),
        ("{}", ["NOT (n = 1 OR n = 3) OR (n = 2 OR n = 4) = false"], {1, 2}),
        ("{} AND n IN (1, 2)", ["n NOT IN (1, NULL)"], set()),
        ("{} AND n IN (1, 2)", ["n NOT IN (length(s) + n - n, 9)"], {2}),
        ("{} AND n IN (1, 2)", ["n IN (length(s) + n - n, 9)"], {1}),
    ],
)
def test_a_row_filters_list_is_never_merged_with_another(table, joined, row_filters, admitted):
    text = joined.format(*(f"({runnable_row_filter(each)})" for each in row_filters))
    assert set(table.to_table(["n"], text)["n"].to_pylist()) == admitted


def test_a_row_filters_plain_list_still_uses_an_index():
    indexed = lance.write_dataset(pa.table({"n": range(9)}), "memory://indexed")
    indexed.create_scalar_index("n", "BTREE")
    text = runnable_row_filter("n IN (1, -2, 3, 4) AND NOT n IN (3, 5)")
    assert "ScalarIndexQuery" in indexed.scanner(filter=text).explain_plan()


@pytest.mark.parametrize(
    "text",
    [
        *("raw IN (X'00', X'01', X'02', X'03')", "n IN (CAST('1' AS bigint), arrow_cast(2, 'Int64'), 3, 4)"),
        *("array_has_any(tags, ['a', 'b'])", "array_has(tags, 'a')", "NOT (n = 1 OR n BETWEEN 3 AND 4)"),
    ],
)
def test_other_everyday_filters_still_use_their_index(text):
    data = pa.table({"n": range(9), "raw": [bytes([n]) for n in range(9)], "tags": [["a"]] * 9})
    indexed = lance.write_dataset(data, "memory://everyday", mode="overwrite")
    for column, kind in (("n", "BTREE"), ("raw", "BTREE"), ("tags", "LABEL_LIST")):
        indexed.create_scalar_index(column, kind)
    assert "ScalarIndexQuery" in indexed.scanner(filter=filters.filter_text(data.schema, tokenize(text))).explain_plan()


def test_no_rewriting_makes_an_expression_that_would_stall_lance(table):
    assert table.count_rows(checked("n" + "::int" * 400 + " = 1")) == table.count_rows("n = 1")
    for text in ("n" + "::float::int" * 200, "n" + " IS NULL" * 400, "(" * 40 + "a" + ") IN (true, b)" * 40):
        with pytest.raises(InvalidInput):
            checked(text)
