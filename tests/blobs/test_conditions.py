import re
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancegate.entrances.blobs.conditions import select
from lancegate.entrances.blobs.queries import content_disposition

TAG = b'"abc"'
WHOLE = (200, 0, 10)


@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        (b"bytes=0-0", (206, 0, 1)),
        (b"BYTES=2-999", (206, 2, 10)),
        (b"bytes=2-" + b"9" * 5000, (206, 2, 10)),
        (b"bytes=-3", (206, 7, 10)),
        (b"bytes=-30", (206, 0, 10)),
        (b"bytes=0-3, 2-5,", (206, 0, 6)),
        (b"bytes=50-, 1-2", (206, 1, 3)),
        (b"bytes=10-", (416, 0, 0)),
        (b"bytes=-0", (416, 0, 0)),
        (b"bytes=0-1,5-6", WHOLE),
        (b"bytes=5-2", WHOLE),
        (b"bytes=+1-2", WHOLE),
        (b"items=1-2", WHOLE),
    ],
    ids=lambda value: str(value[:16]),
)
def test_ranges_are_inclusive_and_clamped(asked, answer):
    assert select({}, asked, 10, TAG) == answer


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({b"if-match": b'"other", "abc"'}, 206),
        ({b"if-match": b'W/"abc"'}, 412),
        ({b"if-match": b'"other"', b"if-none-match": TAG}, 412),
        ({b"if-none-match": b'"other", W/"abc"'}, 304),
        ({b"if-none-match": b"*"}, 304),
        ({b"if-range": TAG}, 206),
        ({b"if-range": b"Mon, 01 Jan 2024 00:00:00 GMT"}, 200),
    ],
)
def test_conditions_are_weighed_in_the_order_of_the_rfc(headers, status):
    assert select(headers, b"bytes=1-", 10, TAG).status == status


@given(st.text("0123456789-, x", max_size=16), st.integers(0, 40))
def test_no_range_reaches_outside_the_blob(specs, size):
    status, start, stop = select({}, b"bytes=" + specs.encode(), size, TAG)
    assert 0 <= start <= stop <= size
    assert status != 206 or start < stop


@given(st.text(min_size=1, max_size=40))
def test_any_file_name_makes_a_safe_header(name):
    pattern = r"""attachment; filename="[ !#-\[\]-~]*"; filename\*=UTF-8''([\w.~%-]+)"""
    match = re.fullmatch(pattern, content_disposition(name).decode("ascii"))
    assert match
    assert not name.isalnum() or unquote(match[1]) == name
