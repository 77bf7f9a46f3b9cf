"""What we read in a manifest is what Lance acts on, and Lance reads what we change."""

import lance
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from lancegate.core.arrow.columns import primary_key
from lancegate.engine.format import internals, manifests, paths
from tests.support.lsm import keyed

ROWS = pa.table({"id": range(10)})


def test_the_next_ids_are_those_that_lance_gives_out(tmp_path):
    dataset = lance.write_dataset(ROWS[:0], tmp_path, enable_stable_row_ids=True)
    for _ in range(3):
        expected = manifests.max_fragment_id(dataset) + 1, manifests.next_row_id(dataset)
        dataset.insert(ROWS)
        assert (dataset.get_fragments()[0].fragment_id, dataset.to_table(["_rowid"])[0][0].as_py()) == expected
        dataset.delete("true")


def test_a_manifest_that_is_cut_anywhere_is_not_intact(tmp_path):
    lance.write_dataset(ROWS, tmp_path).create_scalar_index("id", "BTREE")
    file = (tmp_path / paths.manifest(2)).read_bytes()
    assert manifests.is_intact(file)
    assert file.endswith(manifests.MAGIC)
    assert not any(manifests.is_intact(file[:end]) and file[:end].endswith(manifests.MAGIC) for end in range(len(file)))
    assert not manifests.is_intact(bytes(len(file) - 16) + file[-16:])


@given(st.binary(max_size=40), st.integers(0, 60))
def test_noise_gets_an_answer_and_no_error(noise, start):
    assert manifests.is_intact(noise + start.to_bytes(8, "little") + bytes(8)) in (True, False)


def test_a_clone_reads_its_source_at_a_new_path_and_loses_no_other_field(tmp_path):
    source = lance.write_dataset(ROWS, tmp_path / "old", enable_stable_row_ids=True)
    source.create_scalar_index("id", "BTREE")
    source.update_config({"colour": "red"})
    source.shallow_clone(str(tmp_path / "clone"), source.version)
    (tmp_path / "old").rename(tmp_path / "somewhere new")
    file = tmp_path / "clone" / paths.manifest(source.version)
    file.write_bytes(manifests.with_base_paths(file.read_bytes(), lambda _: str(tmp_path / "somewhere new")))
    clone = lance.dataset(tmp_path / "clone")
    assert clone.to_table(filter="id >= 0") == ROWS
    assert (clone.config()["colour"], clone.has_stable_row_ids, len(clone.describe_indices())) == ("red", True, 1)


def test_lance_takes_a_schema_without_its_primary_key(tmp_path):
    dataset = lance.write_dataset(keyed(range(3)), tmp_path)
    dataset.update_field_metadata({"id": {"unit": "none"}})
    operation = lance.LanceOperation.Project(internals.without_primary_key(dataset))
    dataset = lance.LanceDataset.commit(dataset, operation, read_version=dataset.version)
    assert (primary_key(dataset.schema), dataset.lance_schema.unenforced_primary_key()) == ([], [])
    assert dataset.schema.field("id").metadata == {b"unit": b"none"}
    assert dataset.to_table().to_pylist() == keyed(range(3)).to_pylist()
