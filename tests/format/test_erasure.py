"""What an erasure writes by hand, read by Lance itself."""

import itertools
import random
import shutil
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

import lance
import pyarrow as pa
import pytest
from lance.file import LanceFileReader
from lance.fragment import write_fragments

from lancegate.core.index_types import TYPES
from lancegate.engine.storage.files import LocalFiles
from tests.support.data import noise
from tests.support.erasure import ADA, LocalErasure, column, files_with, people
from tests.support.upkeep import articles, versions_of

pytestmark = pytest.mark.local

OTHERS = [number for number in range(20) if number != 7]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "people.lance"


@pytest.mark.parametrize("version", ["legacy", "2.0", "2.1", "2.2"])
def test_every_type_of_column_is_blanked_and_the_other_rows_keep_their_values(path, version):
    emails = people()["email"].to_pylist()
    more = {
        "list": [[each, "x"] for each in emails],
        "struct": [{"inner": each, "n": 1} for each in emails],
        "bytes": [each.encode() for each in emails],
        "vector": pa.array([[number, 1] for number in range(20)], pa.list_(pa.float32(), 2)),
        "when": pa.array(range(20), pa.timestamp("ns", "UTC")),
        "price": pa.array([Decimal(number) for number in range(20)], pa.decimal128(9, 2)),
    }
    if version != "legacy":
        more["category"] = pa.array(emails).dictionary_encode()
        more["json"] = pa.array([f'{{"to":"{each}"}}' for each in emails], pa.json_())
        more["sparse"] = [None if number % 3 == 0 else each for number, each in enumerate(emails)]
    dataset = lance.write_dataset(
        people(**more), path, data_storage_version=version, max_rows_per_file=10, max_rows_per_group=10
    )
    dataset.tags.create("kept", 1)
    expected = dataset.to_table(filter="id != 7")

    LocalErasure(path).run()

    assert files_with(path) == []
    for at in ("kept", 2):
        found = lance.dataset(path, version=at).to_table()
        assert found.drop_columns("when").to_pylist() == expected.drop_columns("when").to_pylist()
        assert found["when"] == expected["when"]


def test_a_value_leaves_the_dictionaries_of_other_files_unless_another_row_has_it(path):
    names = pa.array([f"name {number}" for number in range(20)]).dictionary_encode()
    more = {
        "inside": pa.StructArray.from_arrays([names], ["name"]),
        "listed": pa.ListArray.from_arrays(range(21), names),
        "phone": pa.array(range(5550, 5570)).dictionary_encode(),
    }
    lance.write_dataset(people(**more), path, max_rows_per_file=5)
    shared = pa.array(["gold"] * 10 + ["silver"] * 10).dictionary_encode()
    lance.write_dataset(people(tier=shared), tiers := path.with_name("tiers.lance"), max_rows_per_file=5)
    expected, files = lance.dataset(path).to_table(filter="id != 7"), set(tiers.glob("data/*"))

    LocalErasure(path).run()
    LocalErasure(tiers).run()

    assert lance.dataset(path).to_table().to_pylist() == expected.to_pylist()
    for batch in lance.dataset(path).to_batches():
        for values in (batch["inside"].field(0), batch["listed"].values, batch["phone"]):
            assert {"name 7", 5557}.isdisjoint(values.dictionary.to_pylist())
    assert len(files - set(tiers.glob("data/*"))) == 1


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("left_in", ["a dropped column", "a file of no version"])
def test_a_text_leaves_the_dictionaries_that_no_version_reads(path, left_in, nested):
    contacts = people()["email"].combine_chunks().dictionary_encode()
    rows = people(contact=pa.StructArray.from_arrays([contacts], ["email"]) if nested else contacts)
    dataset = lance.write_dataset(rows, path, max_rows_per_file=10)
    if left_in == "a dropped column":
        dataset.drop_columns(["contact"])
        lance.dataset(path).cleanup_old_versions(timedelta(0))
    else:
        write_fragments(rows[10:], path)

    def listing():
        """Dictionaries are compressed, so the bytes do not tell."""
        stored = (LanceFileReader(str(file)).read_all().to_table().flatten() for file in path.glob("data/*"))
        chunks = (chunk for table in stored for values in table.columns for chunk in values.chunks)
        return sum(ADA in each.dictionary.to_pylist() for each in chunks if isinstance(each, pa.DictionaryArray))

    assert listing() >= 2

    LocalErasure(path).run()

    assert not listing()
    assert column(dataset) == OTHERS


def test_only_the_fragment_with_the_row_is_rewritten_and_no_row_changes_its_id(path):
    dataset = lance.write_dataset(people(), path, max_rows_per_file=5, enable_stable_row_ids=True)
    before, files = (
        dataset.to_table(with_row_id=True, with_row_address=True, filter="id != 7"),
        set(path.glob("data/*")),
    )
    LocalErasure(path).run()
    assert lance.dataset(path).to_table(with_row_id=True, with_row_address=True) == before
    assert len(files - set(path.glob("data/*"))) == len(set(path.glob("data/*")) - files) == 1
    assert versions_of(lance.dataset(path)) == [2]


@pytest.mark.parametrize("kind", ["inline", "packed", "dedicated", "nested", "managed", "legacy"])
def test_a_blob_goes_and_its_neighbours_stay(path, kind):
    size = {"inline": 100, "dedicated": 5 * 2**20}.get(kind, 70_000)
    blobs = [
        ADA.encode() + noise(size, 7) if n == 7 else {4: None, 5: b""}.get(n, noise(size, n)) for n in range(3, 10)
    ]
    field, values, name = lance.blob_field("media"), lance.blob_array(blobs), "media"
    if kind == "legacy":
        field, values = (
            pa.field("media", pa.large_binary(), metadata={"lance-encoding:blob": "true"}),
            pa.array(blobs, pa.large_binary()),
        )
    if kind == "nested":
        values, name = pa.StructArray.from_arrays([values], fields=[field]), "outer.media"
        field = pa.field("outer", values.type)
    rows = people(7, 3).append_column(field, values)
    rows = rows.replace_schema_metadata({"lance.blob.managed": "true"} if kind == "managed" else {})
    dataset = lance.write_dataset(rows, path, data_storage_version="2.1" if kind == "legacy" else "2.2")
    dataset.create_branch("trial")

    LocalErasure(path).run()

    assert files_with(path) == files_with(path, blobs[4][-50:]) == []
    for at in ((None, None), ("trial", None)):
        left = lance.dataset(path).checkout_version(at).take_blobs(name, indices=list(range(6)))
        assert [None if each is None else each.read() for each in left] == blobs[:4] + blobs[5:]


def test_every_kind_of_index_is_built_anew_with_its_settings(path):
    rows = articles(400)
    rows = rows.set_column(2, "email", people(400)["email"])
    rows = rows.append_column(
        "json", pa.array([f'{{"to":"{each}"}}' for each in rows["email"].to_pylist()], pa.json_())
    )
    dataset = lance.write_dataset(rows, path)
    for kind in TYPES.keys() - {"rtree"}:
        name = "vector" if TYPES[kind].is_vector else "labels" if kind == "label_list" else "email"
        options = {"metric": "cosine", "num_partitions": 2} if TYPES[kind].is_vector else {}
        options |= {"num_sub_vectors": 2} if kind.endswith("_pq") else {}
        options |= (
            {"base_tokenizer": "raw", "with_position": True, "max_token_length": None} if kind == "inverted" else {}
        )
        built = dataset.create_index_uncommitted(
            name, kind.replace("minhash_lsh", "minhashlsh").upper(), name=kind, fragment_ids=[0], **options
        )
        dataset = dataset.commit_existing_index_segments(kind, name, [built])
    dataset.create_scalar_index("json", lance.indices.IndexConfig("json", {"target_index_type": "btree", "path": "to"}))
    dataset.tags.create("kept", dataset.version)

    def settings(dataset):
        unsteady = ("runtime_hints", "target_partition_size")
        return {
            each.name: (each.index_type, {k: v for k, v in each.details.items() if k not in unsteady})
            for each in dataset.describe_indices()
        }

    before, folders = settings(dataset), set(path.glob("_indices/*"))

    assert LocalErasure(path).run().dropped == []

    assert files_with(path) == []
    assert not folders & set(path.glob("_indices/*"))
    for dataset in (lance.dataset(path), lance.dataset(path, version="kept")):
        assert settings(dataset) == before
        for name in before:
            dataset.prewarm_index(name)
        assert {each.num_rows_indexed for each in dataset.describe_indices()} == {399}
        assert dataset.to_table(["id"], filter="email = 'other8@example.org'")["id"].to_pylist() == [8]
        assert dataset.to_table(["id"], full_text_query="other9@example.org")["id"].to_pylist() == [9]
        near = {"column": "vector", "q": rows["vector"][9].as_py(), "k": 1, "refine_factor": 50, "nprobes": 2}
        assert dataset.to_table(["id"], nearest=near)["id"].to_pylist() == [9]


def test_an_index_that_outlived_the_row_is_found_and_one_from_before_the_row_is_left(path):
    dataset = lance.write_dataset(people(5), path, enable_stable_row_ids=True)
    dataset.create_scalar_index("email", "BTREE")
    lance.write_dataset(people(15, 5), path, mode="append")
    early = set(path.glob("_indices/*"))
    LocalErasure(path).run()
    assert set(path.glob("_indices/*")) == early

    dataset = lance.write_dataset(people(8), path, mode="overwrite", max_rows_per_file=7)
    dataset.create_scalar_index("email", "BTREE")
    dataset.delete("id = 7")
    dataset.cleanup_old_versions(older_than=timedelta(0))
    assert {each.split("/")[0] for each in files_with(path)} == {"_indices"}
    LocalErasure(path).run()
    assert files_with(path) == []


def test_filters_messages_deleted_rows_and_files_of_no_version_are_cleared(path):
    dataset = lance.write_dataset(people(), path, commit_message=f"for {ADA}")
    dataset.delete(f"email = '{ADA}'")
    dataset.cleanup_old_versions(older_than=timedelta(0))
    dataset = lance.write_dataset(people(2, 20), path, mode="append", commit_message=f"asked by {ADA}")
    write_fragments(people(), dataset)
    (innocent,) = write_fragments(people(3, 30), dataset)
    assert {each.split("/")[0] for each in files_with(path)} == {"data", "_versions", "_transactions"}

    LocalErasure(path).run()

    assert files_with(path) == []
    assert (path / "data" / innocent.files[0].path).exists()
    assert versions_of(lance.dataset(path)) == [2, 3, 4]
    assert column(dataset, at=2) == OTHERS
    assert lance.dataset(path).read_transaction(2).operation.predicate == ""


@pytest.mark.parametrize("identity", ["key", "stable", "in place", "none"])
@pytest.mark.parametrize("erased", ["new", "old"])
def test_earlier_values_go_with_a_row_and_a_row_that_no_longer_matches_stays(path, identity, erased):
    old, new = ("first-address@example.org", ADA) if erased == "new" else (ADA, "later-address@example.org")
    dataset = lance.write_dataset(
        people(person=old, keyed=identity == "key"),
        path,
        enable_stable_row_ids=identity == "stable",
        max_rows_per_file=10,
    )
    dataset.tags.create("before", 1)
    if identity == "in place":
        change = pa.table({"id": [7], "email": [new]})
        dataset.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns").execute(change)
    else:
        dataset.optimize.compact_files()
        dataset.update({"email": f"'{new}'"}, "id = 7")

    LocalErasure(path, key=["id"] * (identity == "key")).run()

    assert files_with(path, old) == files_with(path) == []
    assert column(dataset, at="before") == OTHERS
    left = lance.dataset(path).to_table(filter="id = 7 OR tenant = '' OR email = ''").to_pylist()
    assert left == ([] if erased == "new" else [{"id": 7, "tenant": "south", "email": new}])
    assert len(column(dataset)) == 19 + len(left)


def test_a_column_is_followed_through_renames_and_found_where_no_version_reads_it(path):
    dataset = lance.write_dataset(people(), path)
    dataset.tags.create("before", 1)
    dataset.alter_columns({"path": "email", "name": "address"})
    dataset.alter_columns({"path": "tenant", "name": "email"})
    dataset.delete("id = 7")
    LocalErasure(path, f"address = '{ADA}'", ["address"]).run()
    assert files_with(path) == []
    assert column(dataset, at="before") == OTHERS

    dataset = lance.write_dataset(people(), other := path.with_name("other.lance"))
    dataset.drop_columns(["email"])
    dataset.add_columns({"email": "'none'"})
    dataset.cleanup_old_versions(older_than=timedelta(0))
    LocalErasure(other).run()
    assert files_with(other) == []
    assert column(dataset) == list(range(20))


def test_blanks_do_not_match_for_ever(path):
    lance.write_dataset(people(), path).tags.create("kept", 1)
    LocalErasure(path, "id = 0", ["id"], []).run()
    files = set(path.rglob("*"))
    LocalErasure(path, "id = 0", ["id"], []).run()
    assert set(path.rglob("*")) == files
    assert column(lance.dataset(path), at="kept") == list(range(1, 20))


def random_history(path, seed):
    """Gives each tag's and each branch's rows, by what to check out."""
    chance = random.Random(seed)
    lines = {
        None: lance.write_dataset(
            people(keyed=True, note=["first"] * 20), path, max_rows_per_file=6, enable_stable_row_ids=bool(seed % 2)
        )
    }
    for step in range(14):
        dataset, number = lines[chance.choice(list(lines))], chance.choice([7, chance.randrange(20)])
        match chance.choice(
            ["append", "delete", "update", "patch", "compact", "index", "tag", "tag", "branch", "column"]
        ):
            case "append":
                dataset.insert(people(2, 100 + 2 * step, keyed=True))
            case "delete":
                dataset.delete(f"id = {chance.randrange(20)}")
            case "update":
                dataset.update({"note": f"'note {step}'"}, f"id = {number}")
            case "patch":
                change = pa.table({"id": [number], "note": [f"patch {step}"]})
                dataset.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns").execute(change)
            case "compact":
                dataset.optimize.compact_files()
            case "index":
                dataset.create_scalar_index("email", chance.choice(["BTREE", "BITMAP"]), replace=True)
            case "tag":
                branch = next(name for name in lines if lines[name] is dataset)
                lines[None].tags.create(f"tag{step}", (branch, dataset.version))
            case "branch":
                lines[f"branch{step}"] = dataset.create_branch(f"branch{step}")
            case "column":
                dataset.add_columns({f"copy{step}": "email"})
    return [*((name, None) for name in lines), *lines[None].tags.list()]


def rows_at(path, points, where=None):
    return {
        at: lance.dataset(path).checkout_version(at).to_table(filter=where).sort_by("id").to_pylist() for at in points
    }


@pytest.mark.parametrize("seed", range(8))
def test_after_any_history_each_tag_and_branch_has_exactly_its_other_rows(path, seed):
    points = random_history(path, seed)
    expected = rows_at(path, points, "id != 7")
    LocalErasure(path, key=["id"]).run()
    assert files_with(path) == []
    assert rows_at(path, points) == expected
    assert rows_at(path, points, "email >= 'a'") == expected  # through the index, where there is one
    for name, _ in (each for each in points if isinstance(each, tuple)):
        line = lance.dataset(path).checkout_version((name, None))
        for version in versions_of(line):
            assert line.checkout_version((name, version)).count_rows("id = 7") == 0
        line.optimize.compact_files()
    assert rows_at(path, points) == expected


class Crash(Exception):
    pass


def test_a_crash_at_any_step_leaves_every_tag_and_branch_readable_and_the_rest_is_done_later(path, monkeypatch):
    dataset = lance.write_dataset(people(person="earlier@example.org", keyed=True), path)
    dataset.tags.create("early", 1)
    dataset.update({"email": f"'{ADA}'"}, "id = 7")
    dataset.create_scalar_index("email", "BTREE")
    dataset.create_branch("trial").delete("id = 3")
    dataset.delete("id = 4")
    points = [(None, None), ("trial", None), "early"]
    expected = rows_at(path, points, "id != 7")
    shutil.copytree(path, original := path.with_name("original"))
    left = 0

    def crashing(method):
        def call(*arguments):
            nonlocal left
            if (left := left - 1) == 0:
                raise Crash
            return method(*arguments)

        return call

    for name in ("replace", "delete"):
        monkeypatch.setattr(LocalFiles, name, crashing(getattr(LocalFiles, name)))
    for step in itertools.count(1):
        shutil.rmtree(path)
        shutil.copytree(original, path)
        erasure, left = LocalErasure(path, key=["id"]), step
        with suppress(Crash):
            erasure.run()
            break
        assert rows_at(path, points, "id != 7") == expected
        erasure.run()
        assert files_with(path) == files_with(path, "earlier@example.org") == []
        assert rows_at(path, points) == expected
    assert step > 10


def test_odd_names_rare_types_lists_of_blobs_and_external_blobs_come_through(path):
    (outside := path.with_name("outside.bin")).write_bytes(b"outside")
    texts, item = [ADA if number == 7 else "x" for number in range(20)], lance.blob_field("item")
    more = {
        "größe in cm": texts,
        "map": pa.array([[("key", each)] for each in texts], pa.map_(pa.string(), pa.string())),
        "structs": [[{"inner": each}] if number % 2 else None for number, each in enumerate(texts)],
        "nothing": pa.nulls(20),
        "pair": pa.array([b"ab"] * 20, pa.binary(2)),
    }
    many = lance.blob_array([each.encode() * 9000 for each in texts])
    rows = people(**more).append_column(lance.blob_field("media"), lance.blob_array([outside.as_uri()] * 20))
    rows = rows.append_column("many", pa.ListArray.from_arrays(range(21), many, pa.list_(item)))
    dataset = lance.write_dataset(rows, path, allow_external_blob_outside_bases=True)
    expected = dataset.to_table(list(more), filter="id != 7").to_pylist()
    LocalErasure(path, f"`größe in cm` = '{ADA}'", ["größe in cm"]).run()
    assert files_with(path) == []
    assert lance.dataset(path).to_table(list(more)).to_pylist() == expected
    assert lance.dataset(path).take_blobs("media", indices=[0])[0].read() == b"outside"


def test_a_table_that_loses_its_only_row_keeps_its_indexes_and_takes_new_rows(path):
    lance.write_dataset(people(1, 7), path).create_scalar_index("tenant", "INVERTED")
    assert LocalErasure(path).run().dropped == []
    dataset = lance.write_dataset(people(3), path, mode="append")
    dataset.optimize.compact_files()
    dataset.optimize.optimize_indices()
    assert sorted(dataset.to_table(full_text_query="north south")["id"].to_pylist()) == [0, 1, 2]


def test_tags_from_before_and_after_a_cast_a_dropped_field_and_a_deferred_remap_keep_their_rows(path):
    nested = [{"n": number, "text": ADA if number == 7 else "x"} for number in range(20)]
    dataset = lance.write_dataset(people(nested=nested), path, max_rows_per_file=5)
    dataset.create_scalar_index("email", "BTREE")
    dataset.optimize.compact_files(defer_index_remap=True)
    dataset.tags.create("before", dataset.version)
    dataset.alter_columns({"path": "id", "data_type": pa.int32()})
    dataset.drop_columns(["nested.text"])
    expected = rows_at(path, points := ["before", (None, None)], "id != 7")
    LocalErasure(path, "id = 7", ["id"], []).run()
    assert files_with(path) == []
    assert rows_at(path, points) == rows_at(path, points, "email > 'a'") == expected


def test_what_a_deleted_branch_left_behind_is_searched_by_its_rows(path):
    dataset = lance.write_dataset(people(3), path)
    branch = dataset.create_branch("team")
    branch.insert(people(20_000, 3))
    branch.create_scalar_index("email", "INVERTED")
    (path / "_refs/branches/team.json").unlink()  # as far as a delete got before it crashed
    left = [*path.glob("tree/team/data/*"), *path.glob("tree/team/_indices/*/*")]
    assert left
    LocalErasure(path).run()
    assert not any(each.exists() for each in left)
    assert column(dataset) == [0, 1, 2]
