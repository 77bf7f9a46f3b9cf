"""``chunks`` gives a row for each piece of a text."""

import random

import pyarrow as pa
import pytest

from lancegate.engine.derived.chunks import Splitter
from tests.support.server import grant
from tests.support.sql import refusal, rows, values

TEXT = "# Boats\n\nA boat floats. It has oars.\n\n# Ovens\n\nAn oven bakes."


@pytest.fixture(scope="module")
def docs(server):
    return server.put(pa.table({"Id": [1, 2, 3, 4], "text": [TEXT, "Short.", " ", None]}))


def test_text_is_split_at_the_largest_boundary_that_fits(admin, docs):
    query = f"SELECT id, position, c.text FROM {docs}, chunks({docs}.text, size => 40) AS c ORDER BY 1, 2"
    assert [tuple(row.values()) for row in rows(admin, query)] == [
        (1, 0, "# Boats\n\nA boat floats. It has oars."),
        (1, 1, "# Ovens\n\nAn oven bakes."),
        (2, 0, "Short."),
    ]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT * FROM chunks('Short.')", {"position": 0, "text": "Short."}),
        (
            "SELECT c.* FROM {} d CROSS JOIN LATERAL chunks(upper(text)) c WHERE id = 2",
            {"position": 0, "text": "SHORT."},
        ),
        ("SELECT d.* FROM {} AS d, chunks(d.text) AS c WHERE c.text = 'Short.'", {"Id": 2, "text": "Short."}),
        (
            "SELECT n, piece FROM (SELECT text FROM {} WHERE id = 2) d, chunks(text) c(n, piece)",
            {"n": 0, "piece": "Short."},
        ),
        ("SELECT count(*) AS n FROM {0} a, {0} b, chunks(b.text) c WHERE a.id = 1", {"n": 2}),
        ("SELECT c.text FROM {0} a, chunks(a.text) c JOIN {0} b ON b.text = c.text AND b.id = 2", {"text": "Short."}),
    ],
)
def test_it_joins_as_a_table_does(admin, docs, query, expected):
    assert rows(admin, query.format(docs)) == [expected]


@pytest.mark.parametrize("size", [20, 300])
def test_no_word_of_a_long_text_is_lost_cut_or_repeated(size):
    chance = random.Random(size)
    text = "".join(
        chance.choice(["é𐐷", "boat", "a", "星"]) + chance.choice(" " * 9 + "\n") * chance.randint(1, 2)
        for _ in range(9000)
    )
    chunks = [each["text"] for each in Splitter(size, 0)(pa.array([text]))[0].as_py()]
    assert max(map(len, chunks)) <= size
    assert " ".join(chunks).split() == text.split()


def test_it_sees_only_what_its_caller_does(server, docs):
    reader = server.person(grant(docs, row_filter="`Id` = 1", masks={"text": "redact"}))
    assert values(reader, f"SELECT c.text FROM {docs} d, chunks(d.text) c") == ["***"]


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("d, chunks(d.text, size => 0) c", "from 1 to"),
        ("d, chunks(d.text, size => 10, overlap => 9) c", "overlap"),
        ("d, chunks(d.text, colour => 1) c", "model, size, overlap"),
        ("d LEFT JOIN chunks(d.text) c ON true", "comma or CROSS JOIN"),
        ("d, chunks(d.text) c WHERE text = ''", "ambiguous"),
    ],
)
def test_a_call_that_cannot_work_says_why(admin, docs, rest, reason):
    assert reason in refusal(admin, f"SELECT c.position FROM {docs} {rest}")
