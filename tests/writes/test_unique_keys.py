"""No write repeats a primary key. These call the door in this process: ``test_keys_outside`` tries the ways in."""

import random
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import lance
import pyarrow as pa
import pytest

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import blob_column, primary_key
from lancegate.core.arrow.type_names import with_primary_key
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.core.names import At, TableRef
from lancegate.door.access import whole_table
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import catalogs, clones, lifecycle
from lancegate.door.versions import history, publishing, references
from lancegate.door.writes import columns, merges, row_writes
from lancegate.engine.transfers import copies
from lancegate.engine.writes import primary_keys, unique_keys
from lancegate.records.catalog.models import Table
from lancegate.records.iam.models import User
from tests.support.server import fresh_name

pytestmark = pytest.mark.local

ADMIN = Caller("admin", "test")
ALL = [Action.UPDATE, Action.DELETE, Action.SELECT, Action.ALTER_TABLE, Action.PUBLISH, Action.BRANCH]
MARK = {"lance-schema:unenforced-primary-key": "true"}
UPSERT = merges.Merge([], update=True, insert=True)


@pytest.fixture(autouse=True)
def _catalog(transactional_db, tmp_path):
    User.objects.create(name="admin", is_admin=True)
    catalogs.prepare_default(str(tmp_path))


def keyed(rows, *key):
    rows = pa.table(rows)
    return rows.cast(with_primary_key(list(rows.schema), key or ["id"]))


class Rig:
    def __init__(self, rows, **options):
        self.ref = TableRef.parse(fresh_name())
        lifecycle.create_table(ADMIN, self.ref, rows.to_reader(), **options)

    def open(self, branch=None):
        return open_table(ADMIN, self.ref, Action.INSERT, At(branch=branch), also=ALL)

    def insert(self, branch=None, **rows):
        return row_writes.insert(self.open(branch), pa.table(rows).to_reader())

    def merge(self, plan, **rows):
        return merges.merge(self.open(), pa.table(rows).to_reader(), plan)

    @property
    def dataset(self):
        return lance.dataset(Table.objects.get(full_name=str(self.ref)).uri)

    def ids(self):
        return sorted(self.dataset.to_table(["id"])["id"].to_pylist())

    def refuses(self, write, match="primary key"):
        before = self.dataset.version
        with pytest.raises(Conflict, match=match):
            write()
        assert self.dataset.version == before


@pytest.mark.parametrize(
    "values",
    [
        pa.array([-1, 2**62]),
        pa.array([0, 2**64 - 1], pa.uint64()),
        pa.array(["it's", "é\\"]),
        pa.array([b"\0", b"\0\0"]),
        pa.array([uuid.uuid4().bytes for _ in "ab"], pa.uuid()),
        pa.array([True, False]),
        pa.array([float("nan"), 0.1], pa.float32()),
        pa.array([Decimal("1.50"), Decimal("-2.25")]),
        pa.array([datetime(2020, 1, day, tzinfo=UTC) for day in (1, 2)], pa.timestamp("ns", "UTC")),
        pa.array([1, 2], pa.date32()),
        pa.array([1, 2], pa.time32("s")),
        pa.array(["a", "b"]).dictionary_encode(),
        pa.array([[1, 0], [1, 2]], pa.list_(pa.float32(), 2)),
    ],
    ids=lambda values: str(values.type),
)
def test_a_key_of_any_type_is_taken_once(values):
    rig = Rig(keyed({"id": values[:1]}))
    for _ in range(2):  # the second time, hashes answer
        rig.refuses(lambda: rig.insert(id=values))
    rig.refuses(lambda: rig.insert(id=values.take([1, 1])))
    rig.refuses(lambda: rig.insert(id=values.take([0] * 40)))
    assert rig.insert(id=values[1:]).inserted == 1
    rig.refuses(lambda: rig.insert(id=values[1:]))


def test_both_zeros_are_one_key():
    rig = Rig(keyed({"id": [0.0]}))
    rig.refuses(lambda: rig.insert(id=[-0.0]))


def test_a_key_is_never_null():
    rig = Rig(keyed({"id": [1], "part": [1]}, "id", "part"))
    for write in (
        lambda: rig.insert(id=[2], part=pa.nulls(1, pa.int64())),
        lambda: rig.insert(id=[2]),
        lambda: rig.merge(UPSERT, id=[2], part=pa.nulls(1, pa.int64())),
        lambda: row_writes.update(rig.open(), {"part": "NULL"}),
    ):
        with pytest.raises(InvalidInput, match="part"):
            write()
    assert rig.dataset.version == 1


def test_a_key_inside_a_struct_counts_with_the_other_parts():
    inner = pa.struct([pa.field("n", pa.int64(), False, MARK)])
    schema = pa.schema([pa.field("id", pa.int64(), False, MARK), pa.field("at", inner, False)])
    rig = Rig(pa.table({"id": [1], "at": [{"n": 1}]}, schema))
    rig.insert(id=[1], at=[{"n": 2}])
    rig.refuses(lambda: rig.insert(id=[1], at=[{"n": 2}]), r"\(id, at.n\) = \(1, 2\)")


def test_a_table_is_not_made_or_overwritten_with_a_repeat():
    with pytest.raises(Conflict, match=r"\(id\) = \(1\) would be in more than one row"):
        Rig(keyed({"id": [1, 2, 1]}))
    assert not Table.objects.exists()
    rig = Rig(keyed({"id": [1]}))
    rig.refuses(lambda: row_writes.overwrite(rig.open(), pa.table({"id": [2, 2]}).to_reader()))
    assert row_writes.overwrite(rig.open(), pa.table({"id": [1, 2]}).to_reader()).inserted == 2


@pytest.mark.parametrize("has_blobs", [False, True])
def test_random_writes_are_refused_exactly_when_they_would_repeat_a_key(has_blobs):
    chance, model = random.Random(has_blobs), {(0, "a"): 0}
    first = keyed({"id": [0], "part": ["a"], "n": [0]}, "id", "part")
    rig = Rig(first.append_column(*blob_column("b", [b"x"])) if has_blobs else first, stable_row_ids=has_blobs)
    refusals, states = 0, {1: dict(model)}
    for step in range(1, 50):
        keys = [(chance.randrange(9), chance.choice("ab")) for _ in range(chance.randint(1, 3))]
        numbers, limit = [step * 10 + each for each in range(len(keys))], chance.randrange(9)
        rows = {"id": [each for each, _ in keys], "part": [each for _, each in keys], "n": numbers}
        old, new = list(model.items()), list(zip(keys, numbers, strict=True))
        kind = chance.choice(["insert", "insert", "upsert", "shift", "delete", "by_n", "restore"])
        if kind == "insert":
            after, write = old + new, lambda: rig.insert(**rows)  # noqa: B023
        elif kind == "upsert":
            after, write = [each for each in old if each[0] not in keys] + new, lambda: rig.merge(UPSERT, **rows)  # noqa: B023
        elif kind == "shift":
            after = [((each + (each >= limit) * (step % 2 * 2 - 1), part), n) for (each, part), n in old]
            write = lambda: row_writes.update(rig.open(), {"id": f"id + {step % 2 * 2 - 1}"}, f"id >= {limit}")  # noqa: B023, E731
        elif kind == "delete":
            after, write = (
                [each for each in old if each[0][0] != limit],
                partial(row_writes.delete, rig.open(), f"id = {limit}"),
            )
        elif kind == "by_n":
            numbers[0] = old[0][1] if old else numbers[0]
            after = old[1:] + list(zip(keys, numbers, strict=True))
            write = lambda: rig.merge(merges.Merge(["n"], update=True, insert=True), **rows)  # noqa: B023, E731
        else:
            version = chance.choice(list(states))
            after, write = list(states[version].items()), lambda: history.restore(rig.open(), At(version))  # noqa: B023
        if len(dict(after)) < len(after):
            with pytest.raises((Conflict, InvalidInput), match=r"primary key|[Aa]mbiguous"):
                write()
            refusals += 1
        else:
            write()
            model = states[rig.dataset.version] = dict(after)
        stored = rig.dataset.to_table(["id", "part", "n"]).to_pylist()
        assert sorted(((row["id"], row["part"]), row["n"]) for row in stored) == sorted(model.items())
    assert 5 < refusals < 40


def test_repeats_that_a_table_already_holds_can_be_edited_and_removed():
    rig = Rig(keyed({"id": [1], "n": [1]}))
    rig.dataset.insert(keyed({"id": [1], "n": [2]}))
    assert row_writes.update(rig.open(), {"id": "id", "n": "n + 10"}).updated == 2
    rig.insert(id=[2], n=[0])
    row_writes.update(rig.open(), {"id": "3"}, "n = 12")
    assert rig.ids() == [1, 2, 3]


def test_a_key_that_another_program_adds_during_an_insert_is_seen(monkeypatch):
    monkeypatch.setattr(row_writes, "SMALL_BYTES", 0)
    rig = Rig(keyed({"id": [1]}))

    def rows():
        yield pa.record_batch({"id": [2]})
        other.insert(keyed({"id": [2]}))

    other = rig.dataset
    with pytest.raises(Conflict, match="already in the table"):
        row_writes.insert(rig.open(), pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), rows()))
    assert rig.ids() == [1, 2]


@pytest.mark.parametrize("is_indexed", [False, True])
def test_many_keys_are_checked_in_pieces_and_through_the_index(monkeypatch, is_indexed):
    monkeypatch.setattr(unique_keys, "BYTES_IN_MEMORY", 2000)
    monkeypatch.setattr(primary_keys, "ROWS_AT_ONCE", 100)
    monkeypatch.setattr(primary_keys, "INDEX_FROM_ROWS", 100)
    monkeypatch.setattr("lancegate.engine.writes.key_hashes.MAX_HASHES", 0)
    rig = Rig(keyed({"id": range(0, 140_000, 2)}))
    if is_indexed:
        rig.dataset.create_scalar_index("id", "BTREE")
    odd = list(range(1, 140_000, 2))
    for repeating in ([*odd, 131_071], [*odd, 139_998], [*odd[:100], 4]):
        rig.refuses(lambda: rig.insert(id=repeating))  # noqa: B023
    rig.insert(id=[200_050, 5])
    rig.refuses(lambda: rig.insert(id=range(200_000, 200_100)))
    assert rig.insert(id=odd[3:]).inserted == len(odd) - 3


def test_the_parts_of_a_split_copy_are_checked_together(tmp_path):
    rig = Rig(keyed({"id": [1], "n": [0]}))
    snapshot = whole_table.snapshot(rig.open())

    def append(*parts):
        rows = [keyed({"id": each, "n": each}) for each in parts]
        written = [fragment for each in rows for fragment in copies.write(snapshot, each.schema, each.to_batches())]
        copies.append(snapshot, written, "admin", tmp_path)

    rig.refuses(lambda: append([2, 3], [4, 2]))
    rig.refuses(lambda: append([2], [1]))
    append([2], [3])
    assert rig.ids() == [1, 2, 3]


def test_a_clone_and_a_branch_keep_the_key_and_a_publish_repeats_none():
    rig = Rig(keyed({"id": [1]}))
    for shallow in (True, False):
        clones.clone_table(ADMIN, rig.ref, copy := TableRef.parse(fresh_name()), shallow=shallow)
        with pytest.raises(Conflict, match="primary key"):
            row_writes.insert(open_table(ADMIN, copy, Action.INSERT), pa.table({"id": [1]}).to_reader())
    for name in ("ours", "theirs"):
        references.create_branch(rig.open(), name)
    rig.refuses(lambda: rig.insert("ours", id=[1]))
    rig.insert("ours", id=[2])
    rig.insert(id=[2])
    rig.refuses(lambda: publishing.publish_branch(rig.open(), "ours"))
    lance.write_dataset(keyed({"id": [1]}), rig.dataset.checkout_version(("theirs", None)), mode="append")
    rig.refuses(lambda: publishing.publish_branch(rig.open(), "theirs"))


def test_a_key_is_not_set_on_repeats_or_cast_into_them():
    rig = Rig(
        pa.table({"id": [1.2, 1.4], "n": [1, 1]}, pa.schema([("id", pa.float64(), False), ("n", pa.int8(), False)]))
    )
    rig.refuses(lambda: columns.set_field_metadata(rig.open(), [columns.MetadataUpdate("n", MARK)]))
    columns.set_field_metadata(rig.open(), [columns.MetadataUpdate("id", MARK)])
    rig.refuses(lambda: columns.alter(rig.open(), [columns.Alteration("id", data_type=pa.int64())]))
    columns.alter(rig.open(), [columns.Alteration("id", data_type=pa.float32())])


def test_dropping_the_key_keeps_the_columns_and_their_index():
    rig = Rig(keyed({"gone": [0], "id": [1], "part": ["a"], "at": [{"x": 5}]}, "id", "part"))
    columns.drop(rig.open(), ["gone"])
    rig.dataset.create_scalar_index("id", "BTREE")
    columns.drop_primary_key(rig.open())
    rig.insert(id=[1], part=["a"], at=[{"x": 5}])
    assert rig.dataset.to_table().to_pylist() == [{"id": 1, "part": "a", "at": {"x": 5}}] * 2
    assert not primary_key(rig.dataset.schema)
    assert not rig.dataset.lance_schema.unenforced_primary_key()
    assert [index.name for index in rig.dataset.describe_indices()] == ["id_idx"]
    with pytest.raises(InvalidInput, match="no primary key"):
        columns.drop_primary_key(rig.open())
