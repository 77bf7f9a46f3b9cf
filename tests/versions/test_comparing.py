from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancegate.core.diffs import DiffTooLarge
from lancegate.core.names import LATEST, At
from lancegate.engine.versions import differences, fingerprints
from tests.support.branches import STAGE
from tests.support.data import clips, customers, noise


def optional(values):
    return st.none() | values


TEXT = optional(st.text("a:1-", max_size=2))
NUMBER = optional(st.sampled_from([0.0, 1.0]))
TYPES = [
    (pa.list_(pa.string()), st.lists(TEXT, max_size=2)),
    (pa.list_(pa.float32(), 2), st.lists(NUMBER, min_size=2, max_size=2)),
    (pa.large_list(pa.list_(pa.float64())), st.lists(optional(st.lists(NUMBER, max_size=2)), max_size=2)),
    (
        pa.struct([("a", pa.string()), ("b", pa.bool_())]),
        st.fixed_dictionaries({"a": TEXT, "b": optional(st.booleans())}),
    ),
    (pa.map_(pa.string(), pa.int8()), st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 1)), max_size=2)),
    (pa.dictionary(pa.int8(), pa.string()), TEXT),
    (pa.decimal128(5, 2), st.integers(0, 2).map(Decimal)),
    (pa.timestamp("ns", "UTC"), st.integers(0, 2)),
    (pa.binary(1), st.sampled_from([b"\0", b"-"])),
    (pa.string_view(), TEXT),
]


@given(st.data())
def test_digests_are_equal_exactly_when_values_are(data):
    kind, cells = data.draw(st.sampled_from(TYPES))
    values = data.draw(st.lists(optional(cells), min_size=2, max_size=8))
    array = pa.array(values, kind)
    together = list(fingerprints.digests([array], len(array)))
    assert together == [fingerprints.digests([array[at : at + 1]], 1)[0] for at in range(len(array))]
    assert [together.index(each) for each in together] == [values.index(each) for each in values]


def edited(staging, **options):
    table = staging(customers(), max_rows_per_file=5, **options)
    table.branch.update({"code": "'new'"}, "id IN (3, 12)")
    table.branch.delete("id = 7")
    table.branch.insert(customers(3, 50))
    return table


def test_rows_are_matched_by_row_id_or_key_and_otherwise_only_counted(staging):
    stable, plain = edited(staging, enable_stable_row_ids=True), edited(staging)
    assert (stable.compare().outline.matched_by, stable.counts()) == ("row_id", (3, 2, 1))
    assert (plain.compare().outline.matched_by, plain.counts()) == ("content", (5, 0, 3))
    assert (plain.counts(key=["id"]), plain.counts(STAGE, LATEST, key=["id"])) == ((3, 2, 1), (1, 2, 3))
    comparison = stable.compare()
    samples = comparison.samples(comparison.rows().samples["changed"])
    assert (samples.before["code"].to_pylist(), samples.after["code"].to_pylist()) == (["secret-3", "12"], ["new"] * 2)
    assert samples.changed_columns == [["code"], ["code"]]


def test_row_ids_given_out_after_a_fork_are_not_confused(staging):
    table = staging(customers(), enable_stable_row_ids=True)
    table.branch.insert(customers(2, 50))
    table.main.insert(customers(2, 60))
    assert table.counts() == (2, 0, 2)


@pytest.mark.parametrize("stable", [False, True])
def test_a_compaction_is_no_change_even_for_blobs(staging, stable):
    table = staging(clips([noise(100_000, 1), None, b"a", b"b"]), max_rows_per_file=2, enable_stable_row_ids=stable)
    table.branch.optimize.compact_files()
    assert table.counts() == (0, 0, 0)
    table.branch.merge_insert("id").when_matched_update_all().execute(clips([b"c"], first=2))
    comparison = table.compare(key=["id"])
    assert comparison.samples(comparison.rows().samples["changed"]).changed_columns == [["media"]]


def test_blobs_beside_a_rewritten_column_are_not_read(staging, settings):
    settings.DIFF_MAX_BLOB_BYTES = 0
    table = staging(clips([b"a", b"b"]))
    patch = table.branch.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns")
    patch.execute(pa.table({"id": [1], "tenant": ["west"]}))
    assert table.counts(key=["id"]) == (0, 1, 0)


def test_schema_and_index_changes_are_not_row_changes(staging):
    table = staging(customers(), index="id")
    table.branch.add_columns({"next": "id + 1"})
    table.branch.alter_columns({"path": "email", "name": "address"})
    table.branch.drop_columns(["code"])
    table.branch.drop_index("id_idx")
    table.branch.create_scalar_index("tenant", "BITMAP")
    outline = table.compare().outline
    names = [(each.before and each.before.name, each.after and each.after.name) for each in outline.columns]
    assert names == [(None, "next"), ("code", None), ("email", "address")]
    assert [[each.name for each in side] for side in (outline.added_indexes, outline.removed_indexes)] == [
        ["tenant_idx"],
        ["id_idx"],
    ]
    assert table.counts() == (0, 0, 0)


def test_a_diff_past_the_limit_is_left_to_a_job_which_works_in_piles(staging, settings, monkeypatch):
    table = edited(staging, enable_stable_row_ids=True)
    table.branch.optimize.compact_files()
    settings.DIFF_MAX_ROWS = 10
    with pytest.raises(DiffTooLarge):
        table.counts()
    monkeypatch.setattr(fingerprints, "ROWS_IN_MEMORY", 4)
    rows = table.compare(At(1)).rows_without_limit(lambda _: None)
    assert (rows.added, rows.changed, rows.removed, rows.samples["changed"]) == (3, 2, 1, [(3, 3), (12, 12)])


@pytest.mark.parametrize("key", [(), ("score",)])
@pytest.mark.parametrize("stable", [False, True])
def test_many_equal_rows_are_compared_a_few_at_a_time_with_the_same_result(staging, monkeypatch, stable, key):
    numbers = range(600)
    rows = pa.table({"score": [each % 3 for each in numbers], "note": [str(each % 50 // 49) for each in numbers]})
    table = staging(rows, enable_stable_row_ids=stable, max_rows_per_file=100)
    table.branch.update({"note": "'changed'"}, "score = 1 AND note = '1'")
    table.branch.delete("score = 2 AND note = '1'")
    table.branch.insert(rows[:70])
    table.branch.optimize.compact_files()
    whole, pair, sizes = table.counts(key=key), fingerprints.pair, []
    monkeypatch.setattr(differences, "_BYTES_A_SCAN", 100)
    monkeypatch.setattr(differences, "_FEWEST_IDS_A_SCAN", 60)
    monkeypatch.setattr(fingerprints, "ROWS_IN_MEMORY", 20)
    monkeypatch.setattr(fingerprints, "pair", lambda old, new: sizes.append(len(old) + len(new)) or pair(old, new))
    again = table.compare(key=key).rows_without_limit(lambda _: None)
    assert (again.added, again.changed, again.removed) == whole
    assert whole[0] - whole[2] == 66
    assert max(sizes) < 80


def test_repeats_are_counted_across_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(fingerprints, "ROWS_IN_MEMORY", 7)
    rows = pa.table({"key": [0] * 100 + list(range(1, 50)) + [5, None, None]})
    assert fingerprints.count_repeated(rows.to_reader(16), len(rows), str(tmp_path)) == 104
