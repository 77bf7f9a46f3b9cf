"""A search under a row filter rests on Lance heeding an allowlist in place of the filter, on every path.

The filter's own side has an indexed and an unindexed part, which Lance alone gets wrong in a text query of two parts.
"""

import random
from functools import partial
from itertools import product

import lance
import numpy as np
import pyarrow as pa
import pytest

from lancegate.core.names import LATEST
from lancegate.core.searches import Boolean, Boost, Match, MultiMatch, Phrase
from lancegate.engine.format import allowlists, internals
from lancegate.engine.reads import held_columns, passing_rows, scans, text_search
from lancegate.engine.snapshots import Snapshots
from lancegate.engine.storage.locations import Location
from tests.support.server import wait_until

RULE = "tenant = 'north'"
RED, FOX = Match("red", "text"), Match("fox", "text")
TEXTS = [
    RED,
    Match("rad", "text", fuzziness=1),
    Phrase("red fox", "text"),
    Boolean(should=[RED], must_not=[FOX]),
    Boolean(should=[RED, FOX]),
    Boost(RED, FOX),
    MultiMatch([RED, Match("red", "title")]),
]


def rows(chance, first, count=300):
    def vectors(number):
        return [[chance.random() for _ in range(8)] for _ in range(number)]

    vector = pa.list_(pa.float32(), 8)
    texts = [" ".join(chance.choices(["red", "fox", "blue", "sky"], k=3)) for _ in range(count)]
    return pa.table(
        {
            "id": range(first, first + count),
            "tenant": chance.choices(["north", "south", None], k=count),
            "other": chance.choices(["north", "south"], k=count),
            "text": texts,
            "title": texts[::-1],
            "vector": pa.array(vectors(count), vector),
            "several": pa.array([vectors(2) for _ in range(count)], pa.list_(vector)),
        }
    )


def searches(snapshot):
    query = np.full(8, 0.5, np.float32)
    for extra in ({}, {"use_index": False}, {"refine_factor": 2}, {"column": "several", "q": [query, query]}):
        yield snapshot, {"nearest": {"column": "vector", "q": query, "k": 2000, "nprobes": 2} | extra}
    for each in TEXTS:
        yield text_search.prepare(snapshot, each, lambda _: {})


@pytest.mark.parametrize("row_ids", [[], [0], [5, 2**32 + 1, 2**40, 7], range(0, 200_000, 3)])
def test_an_allowlist_has_the_bytes_that_lance_would_give_it(row_ids):
    halves = {}, {}
    allowlists.add(halves[0], np.array(row_ids[::2], np.uint64))
    allowlists.add(halves[1], np.array(row_ids[1::2], np.uint64))
    assert allowlists.serialized(halves) == internals.serialize_row_addrs(list(row_ids))
    assert allowlists.parsed(allowlists.serialized(halves)).tolist() == sorted(row_ids)


@pytest.mark.parametrize("stable_row_ids", [False, True])
def test_a_search_finds_the_same_rows_by_bitmap_as_by_filter_whatever_was_committed(tmp_path, stable_row_ids):
    chance, snapshots = random.Random(0), Snapshots(2**26, 2**26)
    table = lance.write_dataset(rows(chance, 0), tmp_path, max_rows_per_file=150, enable_stable_row_ids=stable_row_ids)

    def index():
        table.create_index("vector", "IVF_FLAT", num_partitions=2)
        table.create_scalar_index("text", "INVERTED", with_position=True)
        table.create_scalar_index("tenant", "BITMAP")
        table.create_scalar_index("title", "INVERTED")

    def swap_names():
        for old, new in (("tenant", "spare"), ("other", "tenant"), ("spare", "other")):
            table.alter_columns({"path": old, "name": new})

    def move_rows_in_place():
        moved = pa.table({"id": range(0, 400, 3), "tenant": ["south"] * 134})
        table.merge_insert("id").when_matched_update_all().execute(moved)

    steps = [
        lambda: None,
        index,
        lambda: table.insert(rows(chance, 300, 100)),
        lambda: table.update({"tenant": "'south'"}, "id % 7 = 0"),
        move_rows_in_place,
        lambda: table.delete("id % 5 = 0"),
        swap_names,
        lambda: table.optimize.compact_files(),
        lambda: table.update({"tenant": "'south'"}),
    ]
    for step in steps:
        step()
        snapshot = snapshots.get(Location(str(tmp_path)), LATEST)
        allowlist = passing_rows.of(snapshot, RULE).allowlist
        for (searched, options), (own, is_fast) in product(searches(snapshot), [(None, 0), ("id > 9", 0), (None, 1)]):
            if is_fast and not table.has_index:
                continue
            by_bitmap, by_filter = (
                scans.read(searched, each, ["id"], prefilter=True, fast_search=bool(is_fast), **options).read_all()
                for each in (scans.Rows(own, allowlist=allowlist), scans.Rows(f"{RULE} AND {own or 'true'}"))
            )
            assert sorted(by_bitmap["id"].to_pylist()) == sorted(by_filter["id"].to_pylist()), (step, options, own)
            assert len(by_filter) or is_fast or step is steps[-1]


@pytest.mark.parametrize("stable_row_ids", [False, True])
def test_a_search_or_a_scan_gives_the_same_from_held_columns_as_from_lance(tmp_path, monkeypatch, stable_row_ids):
    monkeypatch.setattr(held_columns, "_entries", None)
    held_columns.set_size(2**24)
    chance, snapshots = random.Random(1), Snapshots(2**26, 2**26)
    data = rows(chance, 0).replace_schema_metadata({"a": "b"})
    table = lance.write_dataset(data, tmp_path, max_rows_per_file=70, enable_stable_row_ids=stable_row_ids)
    for step in (lambda: table.delete("id % 5 = 0"), lambda: table.update({"other": "'west'"}, "id % 3 = 0")):
        step()
        snapshot = snapshots.get(Location(str(tmp_path)), LATEST)
        for (searched, asked), with_row_id, where in product(searches(snapshot), [False, True], [RULE, "id < 0"]):
            columns = ["several", "other", "_distance" if "nearest" in asked else "_score", "id"]
            options = asked | {"limit": 250, "prefilter": True, "with_row_id": with_row_id, "order": ()}
            options |= {"nearest": asked["nearest"] | {"k": 250}} if "nearest" in asked else {}
            held = wait_until(partial(held_columns.read, searched, scans.Rows(where), columns, options)).read_all()
            read = scans.read(searched, scans.Rows(where), columns, **options).read_all()
            assert held.sort_by("id").equals(read.sort_by("id"), check_metadata=True), options
        for with_row_id, where, offset in product([False, True], [None, RULE, "id < 0"], [None, 1, 70, 239, 2**62]):
            wanted = scans.Rows(where, passing=where and passing_rows.of(snapshot, where).allowlist)
            options = {"offset": offset, "limit": None, "with_row_id": with_row_id, "order": ()}
            held = wait_until(partial(held_columns.read, snapshot, wanted, ["several", "id"], options)).read_all()
            read = scans.read(snapshot, scans.Rows(where), ["several", "id"], **options).read_all()
            assert held.equals(read, check_metadata=True), (where, options)
        assert held_columns.read(snapshot, scans.Rows(RULE), ["several", "id"], options) is None
