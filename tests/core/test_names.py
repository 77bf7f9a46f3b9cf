import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancegate.core.errors import InvalidInput
from lancegate.core.names import NamePattern, TableRef, check_new_part, join_name, split_name


@given(st.lists(st.text(min_size=1, max_size=12), min_size=1, max_size=5))
def test_any_parts_survive_joining_and_splitting(parts):
    assert split_name(join_name(parts)) == tuple(parts)


@given(st.lists(st.text('ab." ', min_size=1, max_size=4), min_size=1, max_size=4), st.integers(0, 3), st.integers(0, 4))
def test_a_name_starts_with_a_spelling_of_each_prefix_that_matches_it(parts, depth, length):
    *outer, last = parts[: depth + 1]
    pattern = NamePattern((*outer, last[:length]), is_prefix=True)
    assert pattern.matches(tuple(parts))
    assert join_name(parts).startswith(tuple(pattern.spellings()))


@given(st.text(alphabet='ab."/\\\0 *', max_size=14))
def test_a_name_is_refused_or_stays_inside_its_root(text):
    try:
        ref = TableRef.parse(text)
    except InvalidInput:
        return
    assert not any(part in ("", ".", "..") or set(part) & set("/\\\0") for part in ref.parts)
    assert TableRef.parse(str(ref)) == ref


@pytest.mark.parametrize("text", ["docs", "public.docs", "lance.public.docs", '"lance"."public"."docs"'])
def test_every_spelling_of_a_table_is_one_name(text):
    assert str(TableRef.parse(text)) == "lance.public.docs"


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("*", "a.b.c", True),
        ("lance.sales.*", "lance.sales.eu.orders", True),
        ("lance.sales.*", "lance.salesforce.orders", False),
        ("lance.public.v1*", 'lance.public."v1.2"', True),
        ("lance.public.v1.*", 'lance.public."v1.2"', False),
        ('lance."public".docs', "lance.public.docs", True),
        ("lance.public.docs", "lance.public.Docs", False),
    ],
)
def test_patterns_match_by_parts(pattern, name, matches):
    assert NamePattern.parse(pattern).matches(TableRef.parse(name).parts) is matches


@pytest.mark.parametrize("part", ["", "a b", "a$b", "größe", "..", ".hidden", "__manifest", "x" * 201])
def test_a_new_name_that_would_not_work_everywhere_is_refused(part):
    with pytest.raises(InvalidInput):
        check_new_part(part, "table")
