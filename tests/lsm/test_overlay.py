"""Fresh rows laid over the base must answer as the same rows would from one plain table."""

import math
import random

import lance
import pyarrow as pa
import pytest

from lancegate.core.errors import Unavailable
from lancegate.core.write_specs import Sharding, WriteSpec
from lancegate.engine.failures import EvaluationFailed
from lancegate.engine.lsm import fresh, specs
from lancegate.engine.reads import scans
from tests.support.lsm import FOUR_BUCKETS, KEY, LocalTable, keyed, notes

SCHEMA = pa.schema(
    [
        pa.field("id", pa.int64(), nullable=False, metadata=KEY),
        ("unit price", pa.float64()),
        ("word", pa.string()),
        ("meta", pa.struct([("year", pa.int32())])),
        ("vector", pa.list_(pa.float32(), 4)),
    ]
)


def random_rows(numbers, ids):
    def row(number):
        return {
            "id": number,
            "unit price": numbers.choice([None, math.nan, math.inf, -1.5, 0.5, 2.0]),
            "word": numbers.choice([None, "", "a", "B", "é"]),
            "meta": {"year": numbers.randrange(3)},
            "vector": [numbers.uniform(-1, 1) for _ in range(4)],
        }

    return [row(number) for number in ids]


@pytest.fixture(scope="module", params=[False, True], ids=["addresses", "stable row ids"])
def pair(request, new_root):
    """A table with rows in its base, in generations and in its log, and a plain table of the same rows."""
    folder, numbers = new_root(), random.Random(1)
    model = {row["id"]: row for row in random_rows(numbers, range(300))}
    options = {"enable_stable_row_ids": request.param, "max_rows_per_file": 110}
    table = LocalTable(folder / "layered", pa.Table.from_pylist(list(model.values()), SCHEMA), None, **options)
    dataset = table.snapshot.own_dataset()
    dataset.create_scalar_index("id", "BTREE")
    dataset.create_index("vector", "IVF_FLAT", metric="cosine", num_partitions=1)
    specs.enable(dataset, WriteSpec(Sharding.BUCKET, "id", 3, maintained_indexes=()))
    owner = table.owner()
    for step in range(6):
        rows = random_rows(numbers, numbers.choices(range(360), k=30))
        owner.put(pa.Table.from_pylist(rows, SCHEMA))
        model |= {row["id"]: row for row in rows}
        assert scans.count(table.snapshot, None) == len(model)
        if step in (0, 2):
            owner.seal()
        if step == 0:
            table.compact()
    yield table, LocalTable(folder / "plain", pa.Table.from_pylist(list(model.values()), SCHEMA), None)
    owner.close()


FILTERS = [None, "id < 40", "id IN (3, 305, 999)", "word = 'a'", "`unit price` IS NULL", "meta.year > 0", "false"]


@pytest.mark.parametrize("where", FILTERS)
def test_filters_and_counts_agree(pair, where):
    layered, plain = pair
    assert repr(layered.read(where).sort_by("id").to_pylist()) == repr(plain.read(where).sort_by("id").to_pylist())
    assert scans.count(layered.snapshot, where) == scans.count(plain.snapshot, where)


def test_pages_add_up_to_the_whole(pair):
    layered, _ = pair
    for where in (None, "word = 'a'"):
        whole = layered.read(where, ["id"])["id"].to_pylist()
        for offset, limit in [(0, 0), (0, 7), (30, 200), (len(whole) - 9, 5), (len(whole) - 3, None), (999, 5)]:
            page = layered.read(where, ["id"], offset=offset or None, limit=limit)["id"].to_pylist()
            assert page == whole[offset:][:limit]


def test_a_first_page_fails_on_no_replaced_row_and_marks_a_failure_that_quotes_a_value(tmp_path):
    table = LocalTable(tmp_path, pa.concat_tables([keyed(range(3), "old"), keyed(range(3, 6), "1")]))
    owner = table.owner()
    owner.put(keyed(range(3), "2"))
    owner.close()
    assert table.read(None, {"number": "CAST(note AS INT)"}, limit=4)["number"].to_pylist() == [1, 1, 1, 2]
    with pytest.raises(EvaluationFailed):  # the door keeps only this kind from a filtered user
        table.read("CAST(tenant AS INT) = 1", ["id"], limit=1)


def test_sorting_agrees_on_nulls_nans_and_nested_fields(pair):
    numbers = random.Random(2)
    for _ in range(16):
        names = numbers.sample(["unit price", "word", "meta.year"], k=numbers.randint(1, 2))
        order = [(name, numbers.random() < 0.5, numbers.random() < 0.5) for name in [*names, "id"]]
        options = {"order": order, "offset": numbers.choice([None, 50]), "limit": numbers.choice([None, 60])}
        columns = numbers.choice([["id"], {"twice": "id * 2"}])
        first, second = (each.read(None, columns, batch_size=37, **options) for each in pair)
        assert first == second, order


@pytest.mark.parametrize("where", [None, "word = 'a'"])
def test_vector_search_uses_the_index_metric_on_fresh_rows_too(pair, where):
    layered, plain = pair
    nearest = {"column": "vector", "q": [0.1, 0.9, -0.3, 0.2], "k": 25}
    found = layered.read(where, ["id", "_distance"], nearest=nearest, prefilter=True)
    exact = plain.read(where, ["id", "_distance"], nearest=nearest | {"metric": "cosine"}, prefilter=True)
    assert found["id"] == exact["id"]
    assert found["_distance"].to_pylist() == pytest.approx(exact["_distance"].to_pylist(), abs=1e-5)


def test_a_row_id_finds_the_same_row_in_another_process(pair):
    layered, _ = pair
    rows = layered.read(None, ["id"], with_row_id=True).to_pylist()
    assert len({row["_rowid"] for row in rows}) == len(rows)
    other, chosen = LocalTable(layered.path), [rows[0], rows[-1]]
    row_ids = [row["_rowid"] for row in chosen]
    assert other.read(f"_rowid IN ({row_ids[0]}, {row_ids[1]})", ["id"], with_row_id=True).to_pylist() == chosen
    assert (
        scans.read(other.snapshot, scans.Rows(None, row_ids), ["id"], with_row_id=True).read_all().to_pylist() == chosen
    )
    assert len(scans.read(other.snapshot, scans.Rows(), [], with_row_id=True).read_all()) == len(rows)


def test_what_needs_one_dataset_is_refused_rather_than_answered_wrongly(pair):
    with pytest.raises(Unavailable):
        pair[0].read("_rowoffset IN (1)")


@pytest.mark.parametrize("rows_per_listed_key", [0, 10**6], ids=["looked up", "scanned"])
@pytest.mark.parametrize("mode", [Sharding.IDENTITY, Sharding.BUCKET])
def test_a_compound_key_replaces_only_its_own_row(root, monkeypatch, mode, rows_per_listed_key):
    monkeypatch.setattr(fresh, "_ROWS_PER_LISTED_KEY", rows_per_listed_key)
    key = [pa.field("shop", pa.string(), False, KEY), pa.field("item", pa.int32(), False, KEY)]
    schema = pa.schema([*key, ("note", pa.string())])
    spec = WriteSpec(mode, "shop", 2 if mode is Sharding.BUCKET else None)
    table = LocalTable(root / "t", pa.table([["it's", "it's", "b", "b"], [1, 2, 1, 2], ["old"] * 4], schema), spec)
    owner = table.owner()
    owner.put(pa.table([["it's", "b", "c"], [1, 2, 1], ["new"] * 3], schema))
    wanted = [("b", 1, "old"), ("b", 2, "new"), ("c", 1, "new"), ("it's", 1, "new"), ("it's", 2, "old")]
    assert sorted(tuple(row.values()) for row in table.read().to_pylist()) == wanted
    owner.seal()
    table.compact()
    assert sorted(tuple(row.values()) for row in lance.dataset(table.path).to_table().to_pylist()) == wanted


def test_a_snapshot_keeps_its_rows_and_knows_when_it_is_old(root):
    table = LocalTable(root / "t", keyed(range(3)), FOUR_BUCKETS)
    owner = table.owner()
    owner.put(keyed([1], "first"))
    held = table.snapshot
    assert (scans.count(held, None), table.snapshot is held) == (3, True)
    assert held.is_current() == (held.location.s3 is None)  # which never waits for a store
    owner.put(keyed([7], "second"))
    assert (scans.count(held, None), held.is_current()) == (3, False)
    assert notes(table.read()) == {0: "old", 1: "first", 2: "old", 7: "second"}
    assert scans.count(table.snapshot.base, "note = 'old'") == 3
    owner.close()


def test_a_snapshot_that_outlives_its_generations_fails_rather_than_losing_rows(root):
    table = LocalTable(root / "t", keyed(range(3)))
    owner = table.owner()
    owner.put(keyed([7]))
    within_grace, too_late = LocalTable(table.path).snapshot, LocalTable(table.path).snapshot
    owner.seal()
    table.compact()
    assert scans.count(within_grace, None) == 4
    table.collect()
    with pytest.raises(Unavailable):
        scans.count(too_late, None)
