"""Crashes at chosen moments, in this process. A new ``Delivery`` stands for the run that follows."""

import json
import random
import sys
from contextlib import contextmanager, nullcontext, suppress
from unittest import mock

import lance
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lancegate.core.actions import Action
from lancegate.core.arrow.type_names import with_primary_key
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, Unsupported
from lancegate.core.extras import need_extra
from lancegate.core.names import TableRef
from lancegate.door.access import commits
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import catalogs, lifecycle
from lancegate.door.transfers import committed_offsets
from lancegate.door.upkeep import vacuum
from lancegate.engine.transfers.committed_offsets import MarkedAppend
from lancegate.records.catalog.models import Table
from lancegate.records.iam.models import User
from lancegate.records.sinks.models import CommittedOffsets
from lancegate.services.transfers.sinks import managing
from lancegate.services.transfers.sinks.delivery import Delivery
from lancegate.services.transfers.sinks.topics import Record
from tests.support.server import fresh_name

pytest.importorskip("confluent_kafka")
pytestmark = pytest.mark.local

ADMIN = Caller("admin", "test")
IDS = pa.schema({"id": pa.int64()})
KEYED = with_primary_key([pa.field("id", pa.int64()), pa.field("n", pa.int64())], ["id"])
REAL_COMMIT = MarkedAppend.commit_marked


class Crash(BaseException):
    pass


@contextmanager
def crashing(moment, commit=1):
    """Just "before" or "after" the Lance commit with this number."""
    calls = []

    def commit_marked(edit, *arguments):
        calls.append(None)
        if len(calls) != commit:
            return REAL_COMMIT(edit, *arguments)
        if moment == "after":
            REAL_COMMIT(edit, *arguments)
        raise Crash

    with mock.patch.object(MarkedAppend, "commit_marked", commit_marked), suppress(Crash):
        yield


class Rig:
    def __init__(self, values=(), schema=IDS, mode="insert", **options):
        self.ref = TableRef.parse(fresh_name())
        lifecycle.create_table(ADMIN, self.ref, schema.empty_table().to_reader(), **options)
        self.sink = managing.create_sink(
            ADMIN, fresh_name(), table=str(self.ref), brokers=["127.0.0.1:1"], topic="t", enabled=False, mode=mode
        )
        texts = (value if isinstance(value, bytes) else json.dumps(value).encode() for value in values)
        self.log = [Record("0", offset, value=text) for offset, text in enumerate(texts)]
        Delivery(self.sink).adopt({"0": (0, 0)})

    def run(self, count=None, delivery=None):
        delivery = delivery or Delivery(self.sink)
        if records := self.log[delivery.offsets["0"] :][:count]:
            delivery.commit(records, {"0": records[-1].offset + 1})

    def dataset(self, table_id=None):
        return lance.dataset(Table.objects.get(id=table_id or self.sink.table_id).uri)

    def ids(self):
        return sorted(each for each in self.dataset().to_table()["id"].to_pylist() if each >= 0)

    def dead(self):
        return sorted(self.dataset(self.sink.dead_letter_table_id).to_table()["kafka_offset"].to_pylist())

    def write_and_compact(self):
        for _ in range(2):
            lance.write_dataset(pa.table({"id": [-1]}), self.dataset(), mode="append")
        self.dataset().optimize.compact_files()

    def vacuum(self):
        for name in (self.sink.table_name, self.sink.dead_letter_table_name):
            table = open_table(ADMIN, TableRef.parse(name), Action.MAINTAIN)
            vacuum.vacuum(table, vacuum.Retention(0), mock.Mock())

    def vacuum_outside(self):
        self.dataset().cleanup_old_versions(retain_versions=1)


@pytest.fixture(autouse=True)
def _catalog(transactional_db, tmp_path):
    User.objects.create(name="admin", is_admin=True)
    catalogs.prepare_default(str(tmp_path))


def rows(count):
    return [{"id": number} for number in range(count)]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_crash_loses_and_repeats_nothing_after_other_commits_a_compaction_and_a_vacuum(moment):
    rig = Rig(rows(6))
    rig.run(2)
    with crashing(moment):
        rig.run(2)
    rig.write_and_compact()
    rig.vacuum()
    assert len(rig.dataset().versions()) == 1
    rig.run()
    assert rig.ids() == [0, 1, 2, 3, 4, 5]


def test_the_offsets_are_in_the_commit_that_holds_the_rows():
    rig = Rig(rows(3))
    rig.run()
    commit = rig.dataset().read_transaction(2)
    assert json.loads(commit.transaction_properties["lancegate.bookmark"])["note"]["offsets"] == {"0": 3}
    assert [fragment.physical_rows for fragment in commit.operation.new_fragments] == [3]


def test_another_programs_vacuum_does_no_harm_even_after_a_crash():
    rig = Rig(rows(6))
    rig.run(2)
    rig.write_and_compact()
    rig.vacuum_outside()
    with crashing("after"):
        rig.run(2)
    lance.write_dataset(pa.table({"id": [-1]}), rig.dataset(), mode="append")
    rig.vacuum_outside()
    rig.run()
    assert rig.ids() == [0, 1, 2, 3, 4, 5]


def test_a_sink_that_cannot_know_whether_it_committed_waits_to_be_told():
    rig = Rig(rows(4))
    with crashing("after"):
        rig.run(2)
    rig.write_and_compact()
    rig.vacuum_outside()
    with pytest.raises(committed_offsets.InDoubt) as doubt:
        rig.run()
    managing.move_sink(ADMIN, rig.sink.name, offsets=doubt.value.after["offsets"])
    rig.run()
    assert rig.ids() == [0, 1, 2, 3]


def test_a_database_restored_from_a_backup_repeats_nothing():
    rig = Rig([*rows(3), b"bad", {"id": 3}])
    backup = list(CommittedOffsets.objects.all())
    rig.run(4)
    for row in backup:
        row.save()
    rig.run()
    assert (rig.ids(), rig.dead()) == ([0, 1, 2, 3], [3])


def test_of_two_runners_only_one_commits():
    rig = Rig([b"bad", *rows(2)])
    late = Delivery(rig.sink)
    rig.run()
    with pytest.raises(committed_offsets.Superseded):
        rig.run(delivery=late)
    assert (rig.ids(), rig.dead()) == ([0, 1], [0])


def test_a_runner_that_lost_its_lock_just_before_committing_is_refused_by_lance():
    rig = Rig(rows(2))

    def overtaken(*arguments):
        with mock.patch.object(MarkedAppend, "commit_marked", REAL_COMMIT):
            rig.run()
        return REAL_COMMIT(*arguments)

    with (
        mock.patch.object(commits, "lock", return_value=nullcontext()),
        mock.patch.object(MarkedAppend, "commit_marked", overtaken),
        pytest.raises(committed_offsets.Superseded),
    ):
        rig.run()
    assert rig.ids() == [0, 1]


def test_a_record_stays_a_dead_letter_if_the_table_learns_its_column_after_a_crash():
    rig = Rig([{"id": 0}, {"id": 1, "size": 5}])
    with crashing("before", commit=2):
        rig.run()
    rig.dataset().add_columns(pa.field("size", pa.int64()))
    rig.run()
    assert (rig.ids(), rig.dead()) == ([0], [1])
    managing.move_sink(ADMIN, rig.sink.name, offsets={"0": 1})
    rig.run()
    assert rig.ids() == [0, 1]


def test_a_value_that_only_lance_refuses_is_a_dead_letter():
    schema = pa.schema({"id": pa.int64(), "doc": pa.json_(), "point": pa.struct([pa.field("x", pa.int8(), False)])})
    rig = Rig([{"id": 0, "doc": {"a": 1}}, {"id": 1, "doc": "{"}, b"[", {"id": 3, "point": {}}, {"id": 4}], schema)
    rig.run()
    assert (rig.ids(), rig.dead()) == ([0, 4], [1, 2, 3])


def test_random_crashes_put_each_record_in_one_table_once():
    chance = random.Random(9)
    values = [b"bad" if chance.random() < 0.3 else {"id": number} for number in range(60)]
    rig = Rig(values)
    for _ in range(30):
        with crashing(chance.choice(["before", "after"]), commit=chance.randint(1, 3)):
            rig.run(chance.randint(1, 8))
        if other_work := chance.choice([rig.write_and_compact, rig.vacuum, None, None]):
            other_work()
    rig.run()
    assert rig.dead() == [number for number, value in enumerate(values) if value == b"bad"]
    assert rig.ids() == [number for number, value in enumerate(values) if value != b"bad"]


@pytest.mark.parametrize("mode", ["insert", "upsert"])
def test_a_repeated_key_is_a_dead_letter_or_replaces_its_row_whatever_crashes(mode):
    chance = random.Random(3)
    values = [{"id": chance.randrange(8), "n": number} for number in range(30)]
    rig = Rig([*values, {"n": 0}], KEYED, mode, stable_row_ids=True)
    rig.run(4)
    rig.dataset().create_scalar_index("n", "BTREE")
    for _ in range(6):
        with crashing(chance.choice(["before", "after"]), commit=chance.randint(1, 3)):
            rig.run(chance.randint(1, 6))
    rig.run()
    kept = {each["id"]: each["n"] for each in (values if mode == "upsert" else reversed(values))}
    stored = rig.dataset().to_table(filter="n >= 0").to_pylist()
    assert sorted((row["id"], row["n"]) for row in stored) == sorted(kept.items())
    assert rig.dead() == ([30] if mode == "upsert" else sorted({*range(31)} - {*kept.values()}))


def test_a_partition_that_is_added_later_is_read_from_its_start():
    rig = Rig()
    managing.move_sink(ADMIN, rig.sink.name, to="latest")
    for ranges in ({"0": (0, 5)}, {"1": (2, 9)}):
        Delivery(rig.sink).adopt(ranges)
    assert Delivery(rig.sink).offsets == {"0": 5, "1": 2}


def test_a_dead_letter_of_one_topic_hides_no_record_of_the_next():
    rig = Rig([b"bad", {"id": 1}])
    Delivery(rig.sink).tie_to({"topic": "old"})
    with crashing("after"):
        rig.run()
    managing.move_sink(ADMIN, rig.sink.name, offsets={"0": 0})
    Delivery(rig.sink).tie_to({"topic": "new"})
    rig.log[0] = Record("0", 0, value=b'{"id": 0}')
    rig.run()
    assert rig.ids() == [0, 1]


def test_upserts_need_a_primary_key():
    with pytest.raises(InvalidInput, match="need a primary key"):
        Rig(mode="upsert")


def test_no_record_can_block_a_sink():
    kinds = {"id": pa.int32(), "t": pa.timestamp("ms"), "v": pa.list_(pa.float32(), 2), "s": pa.string()}
    kinds |= {"b": pa.binary(), "f": pa.bool_(), "d": pa.decimal128(5, 2), "p": pa.struct({"id": pa.uint8()})}
    rig, names = Rig(schema=pa.schema(kinds)), st.sampled_from(list(kinds))
    plain = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
    value = st.recursive(plain, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2))

    @settings(max_examples=80)
    @given(st.dictionaries(names, value, max_size=2).map(lambda each: json.dumps(each).encode()) | st.binary())
    def gather(text):
        rig.log.append(Record("0", len(rig.log), value=text))

    gather()
    rig.log.append(Record("0", len(rig.log), value=b'{"p":' * 900 + b"1" + b"}" * 900))
    rig.run()
    assert 0 < rig.dataset().count_rows() == len(rig.log) - len(rig.dead())


def test_a_missing_driver_is_one_line_that_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    need_extra.cache_clear()
    with pytest.raises(Unsupported, match=r"^.*pip install '\.\[kafka\]'$"):
        Rig()


def test_offsets_that_are_tied_to_no_topic_go_on_in_the_one_that_is_found():
    rig = Rig([{"id": 0}, b"bad", {"id": 2}])
    rig.run(1)
    with crashing("after"):  # the dead letter is in its table, and the offsets have not passed it
        rig.run()
    Delivery(rig.sink).tie_to({"cluster": "c", "topic": "t"})
    assert Delivery(rig.sink).offsets == {"0": 1}
    rig.run()
    assert (rig.ids(), rig.dead()) == ([0, 2], [1])
