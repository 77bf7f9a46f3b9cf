import lance
import pyarrow as pa
import pytest

from lancegate.core.checks import Checks, ChecksFailed
from lancegate.core.errors import ConcurrentModification, Conflict
from lancegate.core.names import At
from lancegate.door.access import commits
from lancegate.door.people import lineage
from lancegate.door.versions import history
from lancegate.records.catalog.models import Table
from lancegate.records.publishing.models import Publication
from tests.support.branches import by_id
from tests.support.data import clips, customers, noise

BLOBS = [b"inline", noise(100_000), noise(5_500_000, 1), None, b""]
either_row_ids = pytest.mark.parametrize("stable", [False, True])


def keyed(rows):
    key = pa.field("id", pa.int64(), False, {"lance-schema:unenforced-primary-key": "true"})
    return rows.cast(rows.schema.set(0, key))


def blobs_of(dataset):
    rows = dataset.to_table(["id", "media"], blob_handling="all_binary").sort_by("id")
    return rows["media"].to_pylist()


def refused(table, reason):
    files, version = table.files(), table.main.version
    with pytest.raises(Conflict, match=reason):
        table.publish()
    assert (table.files(), table.main.version) == (files, version)


def test_nothing_is_rewritten_and_updated_rows_keep_their_ids(staging):
    table = staging(customers(), index="id", enable_stable_row_ids=True, max_rows_per_file=5)
    table.branch.update({"code": "'new'"}, "id = 3")
    table.branch.insert(customers(2, 100))
    table.main.insert(customers(2, 200))
    staged = {path.stat().st_ino for path in table.files()}
    table.publish()
    assert {path.stat().st_ino for path in (table.location / "data").iterdir()} <= staged
    ids = {row["id"]: row["_rowid"] for row in by_id(table.main, with_row_id=True)}
    assert [ids[each] for each in (3, 200, 201, 100, 101)] == [3, 20, 21, 22, 23]
    assert table.main.describe_indices()[0].num_rows_indexed >= 19


@pytest.mark.sample
@pytest.mark.parametrize("metadata", [None, {"lance.blob.managed": "true"}])
def test_blobs_of_every_kind_outlive_the_branch(staging, tmp_path, metadata):
    (outside := tmp_path / "outside.bin").write_bytes(b"external")
    table = staging(clips([noise(200_000, 2)]).replace_schema_metadata(metadata))
    rows = clips([*BLOBS, outside.as_uri(), noise(90_000, 3)], first=1).replace_schema_metadata(metadata)
    table.branch.insert(rows, allow_external_blob_outside_bases=True)
    table.branch.delete("id = 7")
    table.publish()
    table.leave_only_main()
    assert blobs_of(table.main) == [noise(200_000, 2), *BLOBS, b"external"]


def test_legacy_blobs_are_published(staging):
    schema = pa.schema(
        [("id", pa.int64()), pa.field("media", pa.large_binary(), True, {"lance-encoding:blob": "true"})]
    )
    table = staging(pa.table([[0], [b"old"]], schema=schema), data_storage_version="2.0")
    table.branch.insert(pa.table([[1], [b"new"]], schema=schema))
    table.branch.optimize.compact_files()
    assert table.counts() == (1, 0, 0)
    table.publish()
    table.leave_only_main()
    assert blobs_of(table.main) == [b"old", b"new"]


def test_managed_blobs_that_would_dangle_are_refused(staging):
    managed = {"lance.blob.managed": "true"}
    table = staging(clips([noise(200_000)]).replace_schema_metadata(managed))
    table.branch.insert(clips([b"new"], first=1).replace_schema_metadata(managed))
    table.branch.optimize.compact_files()
    refused(table, "'media' refers to blobs through a base")


@either_row_ids
def test_schema_changes_arrive_with_the_rows_and_keep_the_index(staging, stable):
    table = staging(keyed(customers()), index="id", max_rows_per_file=5, enable_stable_row_ids=stable)
    table.branch.delete("id < 6")
    table.branch.insert(keyed(customers(2, 50)))
    table.branch.add_columns({"next": "id + 1", "label": "'x'"})
    table.branch.alter_columns({"path": "tenant", "data_type": pa.large_string()})
    table.branch.drop_columns(["code"])
    table.branch.create_scalar_index("next", "BTREE")
    staged, version = by_id(table.branch), table.main.version
    outcome = table.publish()
    assert (outcome.version, outcome.indexes_left_behind) == (version + 1, ("next_idx",))
    table.leave_only_main()
    assert by_id(table.main) == staged
    assert by_id(table.main, filter="id = 7") == [staged[1]]
    assert [(index.name, index.num_rows_indexed > 0) for index in table.main.describe_indices()] == [("id_idx", True)]


@pytest.mark.parametrize("rows", [customers(3, 70), pa.table({"other": ["a"], "id": [1]})])
def test_an_overwritten_branch_replaces_main(staging, rows):
    table = staging(customers())
    lance.write_dataset(rows, table.branch, mode="overwrite")
    table.publish()
    table.leave_only_main()
    assert by_id(table.main) == rows.to_pylist()


def test_an_empty_table_can_be_filled_and_emptied(staging):
    table = staging(customers().slice(0, 0))
    table.branch.insert(customers(2))
    table.branch.insert(customers(2, 2))
    assert table.publish().rows == table.main.count_rows() == 4
    table.branch.delete("true")
    assert table.publish().rows == table.main.count_rows() == 0


def test_a_new_fragment_never_takes_an_id_that_an_index_remembers(staging):
    table = staging(customers())
    table.main.insert(customers(2, 50))
    table.main.create_scalar_index("id", "BTREE")
    table.main.delete("id >= 50")
    table.branch.insert(customers(1, 60))
    table.publish()
    assert [fragment.fragment_id for fragment in table.main.get_fragments()] == [0, 2]
    assert table.main.count_rows("id = 60") == 1


@either_row_ids
def test_a_compaction_of_main_is_no_conflict(staging, stable):
    table = staging(customers(), max_rows_per_file=5, enable_stable_row_ids=stable)
    table.branch.update({"code": "'staged'"}, "id = 3")
    table.main.update({"code": "'live'"}, "id = 4")
    table.main.optimize.compact_files()
    table.publish()
    table.leave_only_main()
    assert [row["code"] for row in by_id(table.main)[2:5]] == ["2", "staged", "live"]
    assert table.main.count_rows() == 20


def test_equal_rows_are_not_mistaken_for_each_other(staging):
    table = staging(pa.table({"id": [1, 1, 1, 2]}), max_rows_per_file=1)
    table.branch.delete("_rowaddr = 0")
    table.main.delete(f"_rowaddr = {2**32}")
    table.main.optimize.compact_files()
    with pytest.raises(Conflict, match="both changed or deleted 1 row"):
        table.publish()


def test_real_conflicts_are_explained_and_leave_no_file(staging):
    table = staging(customers())
    table.branch.update({"code": "'staged'"}, "id < 3")
    table.main.delete("id = 1")
    refused(table, "both changed or deleted 1 row")

    table = staging(keyed(customers()))
    table.branch.insert(keyed(customers(3, 50)))
    table.main.insert(keyed(customers(3, 51)))
    refused(table, "2 rows with the same primary key")

    table = staging(customers())
    table.branch.add_columns({"next": "id + 1"})
    table.main.insert(customers(1, 50))
    refused(table, "changed the schema, and the rows of main")

    table = staging(customers())
    table.branch.insert(customers(1, 50))
    table.main.drop_columns(["code"])
    refused(table, "schema of main has changed")

    table = staging(customers(), index="id")
    lance.write_dataset(pa.table({"name": ["a"]}), table.branch, mode="overwrite")
    refused(table, "would lose 'id_idx'")


def test_a_rename_is_published_in_a_step_of_its_own(staging):
    table = staging(customers(), index="email")
    table.branch.alter_columns({"path": "email", "name": "address"})
    table.branch.drop_columns(["code"])
    renamed = table.branch.version
    table.branch.delete("id = 0")
    refused(table, "renamed or replaced the column 'email'")
    table.publish(version=renamed)
    known = lineage.catch_up(Table.objects.get(full_name=str(table.ref)))
    assert known.names_for("email", known.fields) == ({"email", "address"}, set())
    staged = by_id(table.branch)
    table.publish()
    table.leave_only_main()
    assert by_id(table.main) == staged
    assert table.main.describe_indices()[0].field_names == ["address"]


def test_metadata_and_nested_columns_are_published(staging):
    table = staging(pa.table({"id": [1, 2], "place": [{"x": 1}, {"x": 2}]}), max_rows_per_file=1)
    table.branch.update_schema_metadata({"owner": "ops"})
    table.publish()
    assert table.main.schema.metadata == {b"owner": b"ops"}
    table.branch.delete("id = 1")
    table.branch.add_columns(pa.table({"place": [{"y": 5}]}).to_reader())
    table.publish()
    table.leave_only_main()
    assert by_id(table.main) == [{"id": 2, "place": {"x": 2, "y": 5}}]


def test_a_unique_key_holds_across_what_main_has_gained(staging):
    table = staging(customers())
    table.branch.insert(customers(2, 50))
    table.main.insert(customers(2, 51))
    with pytest.raises(ChecksFailed, match="1 row of the branch would repeat a key"):
        table.publish(Checks(unique_key=("id",)))


def test_only_the_version_that_was_named_is_published(staging):
    table = staging(customers())
    table.branch.insert(customers(1, 50))
    table.branch.insert(customers(1, 51))
    assert table.publish(Checks(("id < 51",)), version=2).rows == 21
    assert table.publish().rows == 22
    assert not table.publish(version=2).changed


def test_a_restore_of_main_lets_the_branch_be_published_again(staging):
    table = staging(customers())
    table.branch.insert(customers(1, 50))
    table.publish()
    history.restore(table.open("table:Publish"), At(1))
    assert table.publish().changed
    assert table.main.count_rows() == 21


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_retry_after_a_crash_applies_the_change_once(staging, monkeypatch, has_committed):
    table = staging(customers(), max_rows_per_file=5)
    table.branch.insert(customers(5, 50))
    commit = lance.LanceDataset.commit

    def crash(*arguments, **options):
        if has_committed:
            commit(*arguments, **options)
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(lance.LanceDataset, "commit", crash)
        with pytest.raises(SystemExit):
            table.publish()
    assert table.main.count_rows() == (25 if has_committed else 20)
    with commits.write_lock(table.open("table:Maintain"), commits.Change.UPKEEP):
        table.main.optimize.compact_files()
        table.vacuum()
    assert table.publish().changed != has_committed
    assert table.main.count_rows() == 25


def test_a_crash_whose_outcome_is_lost_is_not_guessed_at(staging):
    table = staging(customers())
    table.branch.insert(customers(5, 50))
    table.publish()
    Publication.objects.update(main_version=None)
    table.main.optimize.compact_files()
    table.vacuum()
    refused(table, "was interrupted")


@pytest.mark.parametrize("race", [lambda main: main.insert(customers(1, 90)), lambda main: main.delete("id = 3")])
def test_another_programs_write_during_the_commit_is_never_lost(staging, monkeypatch, race):
    table = staging(customers())
    table.branch.update({"code": "'staged'"}, "id = 3")
    commit, raced = lance.LanceDataset.commit, []

    def racing(*arguments, **options):
        race(table.main)
        raced.extend(by_id(table.main))
        return commit(*arguments, **options)

    monkeypatch.setattr(lance.LanceDataset, "commit", racing)
    with pytest.raises(ConcurrentModification):
        table.publish()
    assert by_id(table.main) == raced
    table.main.validate()
