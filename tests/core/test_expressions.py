import lance
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.lexer import fill_row_filter, tokenize
from lancegate.core.expressions.tokens import join_tokens

PIECES = [
    "(",
    ")",
    " OR ",
    " AND ",
    "true",
    "id",
    ">=",
    "0",
    "'",
    "''",
    '"',
    "`",
    "--",
    "/*",
    "*/",
    ";",
    "\\",
    "E",
    "\n",
]


@pytest.fixture(scope="module")
def table():
    rows = {
        "id": range(6),
        "name": ["it's", "a\\b", "x", "y", "z", ""],
        "my col": range(6),
        "größe": range(6),
        "st": [{"x": number} for number in range(6)],
        "tags": [["a"], ["b"], ["a", "z"], [], ["c"], ["d"]],
    }
    return lance.write_dataset(pa.table(rows), "memory://expressions")


@settings(max_examples=1500)
@given(st.lists(st.sampled_from([*PIECES, "true) OR (true", "id >= 0"]), min_size=1, max_size=7).map("".join))
def test_no_text_climbs_out_of_its_parentheses(table, text):
    try:
        ids = table.to_table(["id"], f"(id < 2) AND ({join_tokens(tokenize(text))})")["id"].to_pylist()
    except (InvalidInput, ValueError, OSError):
        return
    assert set(ids) <= {0, 1}


@pytest.mark.parametrize(
    "text",
    [
        "`my col` > 2 AND größe < 5",
        "st.x = 1 OR `st`.`x` = 2 OR st['x'] = 3",
        "name = 'it''s' OR name = 'a\\b'",
        'name = "x"',
        "tags[1] = 'a' AND array_has_any(tags, ['a','z'])",
        "id BETWEEN 1 AND 3 AND id IS NOT NULL AND id IS DISTINCT FROM 2",
        "id::string == '1' OR CAST(id AS double) > 3.5e0 OR id * .5 = 1.",
        "name ILIKE 'X%' OR name ~ '^y' OR name || 'a' = 'za'",
        "id IN (-1, 2, 3) AND id % 2 <> 0",
        "date '2024-01-03' < date '2024-01-04'",
    ],
)
def test_lance_syntax_keeps_its_meaning(table, text):
    assert table.to_table(filter=join_tokens(tokenize(text))) == table.to_table(filter=text)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("id" + "+1" * 1001, "MAX_FILTER_OPERATORS"),
        ("id" + " IS NULL" * 1001, "MAX_FILTER_OPERATORS"),
        ("tags" + "[1]" * 1001, "MAX_FILTER_OPERATORS"),
        ("(" * 65 + "1" + ")" * 65, "MAX_FILTER_DEPTH"),
        ("'" + "x" * 2**22 + "'", "MAX_FILTER_BYTES"),
        ("name = 'open", "never closed"),
        ("1=1) OR (1=1", "closes nothing"),
        ("  ", "empty"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_names_its_cause(text, named):
    with pytest.raises(InvalidInput, match=named):
        tokenize(text)


def test_a_list_may_be_of_any_length():
    assert len(tokenize(f"id IN {tuple(range(-5000, 5000))}")) > 20_000


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20))
def test_an_attribute_is_only_ever_a_value(value):
    names = lance.write_dataset(pa.table({"name": [value, value + "!"]}), "memory://attribute")
    assert names.to_table(filter=fill_row_filter("name = ${user.x}", {"x": value}))["name"].to_pylist() == [value]


@pytest.mark.parametrize("text", ["id IN ${user.x}", "id IN (${user.x})", "array_has(${user.x}, id)"])
def test_a_list_attribute_fits_where_it_stands(table, text):
    assert table.to_table(filter=fill_row_filter(text, {"x": [1, 4]}))["id"].to_pylist() == [1, 4]


@pytest.mark.parametrize("variables", [{}, {"x": None}, {"x": []}, {"x": {"a": 1}}])
def test_a_missing_attribute_gives_no_filter_to_run(variables):
    assert fill_row_filter("NOT (id = ${user.x})", variables) is None
