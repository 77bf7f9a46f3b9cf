"""A read that no index serves goes through a large table in parts, and must give what Lance gives in one piece."""

import random
from itertools import product

import lance
import pyarrow as pa
import pytest

from lancegate.core.names import LATEST
from lancegate.core.processes import visits
from lancegate.engine.reads import parts, passing_rows, scans
from lancegate.engine.snapshots import Snapshots
from lancegate.engine.storage.locations import Location

NEAREST = {"column": "vector", "q": [2.0, 1.0], "k": 7}
SEARCHES = [
    {"nearest": NEAREST},
    {"nearest": NEAREST | {"k": 900, "metric": "cosine"}},
    {"nearest": NEAREST | {"k": 900, "metric": "dot"}},
    {"nearest": NEAREST | {"distance_range": (1, 3)}},
    {"nearest": NEAREST | {"column": "several", "q": [[2.0, 1.0], [0.5, 1.0]]}},
]


class Leaving:
    """A client that leaves once it has been looked for so many times."""

    def __init__(self, looks):
        self.looks = looks

    def is_set(self):
        self.looks -= 1
        return self.looks < 0


def in_request(client, work):
    token = visits.current.set(visits.Visit(lambda _: None, client))
    try:
        return work()
    finally:
        visits.current.reset(token)


@pytest.fixture(params=[False, True], ids=["addresses", "stable row ids"])
def table(request, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "ROWS_A_PART", 100)
    chance, vector = random.Random(0), pa.list_(pa.float32(), 2)
    points = [[chance.randrange(1, 9), chance.randrange(1, 9)] for _ in range(500)]  # with many ties
    points[::50] = [[0, 0]] * 10  # which has no cosine
    rows = {
        "number": range(500),
        "media": lance.blob_array([b"%d" % number if number % 3 else None for number in range(500)]),
        "label": pa.array(["a", None] * 250, pa.string_view()),
        "tenant": chance.choices(["north", "south", None], k=500),
        "vector": pa.array([None if chance.random() < 0.1 else each for each in points], vector),
        "several": pa.array([[[1, x], [y, 1]] for x, y in points], pa.list_(vector)),
    }
    dataset = lance.write_dataset(
        pa.table(rows, metadata={"a": "b"}), tmp_path, max_rows_per_file=60, enable_stable_row_ids=request.param
    )
    dataset.delete("number % 7 = 0")
    dataset.update({"tenant": "'north'"}, "number % 11 = 0")
    return dataset


def opened(table):
    return Snapshots(2**24, 2**24).get(Location(table.uri), LATEST)


def reads(snapshot):
    north = passing_rows.of(snapshot, "tenant = 'north'").allowlist
    for where in ("tenant = 'north'", "number > 480", "number < 0"):
        yield lambda where=where: scans.count(snapshot, where)
        asked = [
            (scans.Rows(where), ["number", "_rowoffset", "_rowaddr"], {"limit": limit}) for limit in (None, 0, 5, 90)
        ]
        for rows, options in product([scans.Rows(where), scans.Rows(where, allowlist=north)], SEARCHES):
            asked.append((rows, ["number", "_distance"], options | {"prefilter": True}))
            asked.append((rows, ["media", "label", "_distance"], options | {"prefilter": True, "with_row_id": True}))
        for rows, columns, options in asked:
            yield lambda r=rows, c=columns, o=options: scans.read(snapshot, r, c, **o).read_all()


def test_a_read_in_parts_gives_what_lance_gives_in_one_piece(table):
    for read in reads(opened(table)):
        whole, split = read(), in_request(client := Leaving(1000), read)
        assert client.looks < 1000
        assert split == whole if isinstance(whole, int) else split.equals(whole, check_metadata=True)


def test_a_read_that_has_no_rows_to_give_yet_stops_when_its_client_leaves(table):
    snapshot, nothing = opened(table), scans.Rows("number < 0")
    for read in (
        lambda: scans.count(snapshot, nothing.filter),
        lambda: scans.read(snapshot, nothing, ["number"], limit=5).read_all(),
        lambda: scans.read(snapshot, scans.Rows(), ["_distance"], nearest=NEAREST, prefilter=True).read_all(),
    ):
        with pytest.raises(visits.ClientLeft):
            in_request(Leaving(1), read)


def test_a_read_that_an_index_serves_is_made_in_one_piece(table):
    table.create_scalar_index("number", "BTREE")
    snapshot = opened(table)
    assert in_request(Leaving(0), lambda: scans.count(snapshot, "number BETWEEN 1 AND 6")) == 6


def test_an_index_on_a_column_of_a_like_name_does_not_keep_a_read_from_stopping(table):
    table.add_columns({"num": "number"})
    table.create_scalar_index("num", "BTREE")
    with pytest.raises(visits.ClientLeft):
        in_request(Leaving(1), lambda: scans.count(opened(table), "number < 0"))


def test_a_search_computes_expressions_only_for_its_own_hits_and_gives_one_batch(table):
    def search(columns):
        return scans.read(opened(table), scans.Rows(), columns, nearest=NEAREST, prefilter=True).read_all()

    hits = in_request(Leaving(1000), lambda: search(["number", "_distance"]))
    assert hits["number"].num_chunks == 1
    numbers = ", ".join(map(str, hits["number"].to_pylist()))
    only_for_hits = {"one": f"1 / CAST(number IN ({numbers}) AS int)", "_distance": "_distance"}
    assert in_request(Leaving(1000), lambda: search(only_for_hits))["one"].to_pylist() == [1] * NEAREST["k"]
