"""Each name that we work out is the one that Lance gives."""

import lance
import pyarrow as pa
import pytest

from lancegate.engine.format import paths
from tests.support.data import clips, noise

ROWS = pa.table({"id": range(10)})


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("newest_first", [True, False])
def test_manifests_are_named_by_their_versions(tmp_path, newest_first):
    dataset = lance.write_dataset(ROWS, tmp_path, enable_v2_manifest_paths=newest_first)
    for _ in range(10):
        dataset.insert(ROWS)
    found = {paths.version_of(path): path for path in files_in(tmp_path) if paths.is_manifest(path)}
    assert found == {version: paths.manifest(version, newest_first=newest_first) for version in range(1, 12)}
    assert paths.next_manifest(f"{tmp_path}/{found[9]}") == f"{tmp_path}/{found[10]}"
    assert not any(map(paths.version_of, files_in(tmp_path) - set(found.values())))
    assert files_in(tmp_path / paths.VERSIONS) <= {
        each.partition("/")[2] for each in (*found.values(), paths.VERSION_HINT)
    }


def test_tags_and_branches_lie_where_we_look(tmp_path):
    dataset = lance.write_dataset(ROWS, tmp_path)
    dataset.tags.create("v1.0", 1)
    dataset.create_branch("team/stage").insert(ROWS)
    references = {paths.reference(paths.TAGS, "v1.0"), paths.reference(paths.BRANCHES, "team/stage")}
    assert {path for path in files_in(tmp_path) if path.startswith(paths.REFS)} == references
    assert [paths.reference_name(name) for name in files_in(tmp_path / paths.BRANCHES)] == ["team/stage"]
    head = f"{paths.branch_folder('team/stage')}/{paths.manifest(2)}"
    assert (head in files_in(tmp_path), paths.is_manifest(head), paths.version_of(head)) == (True, True, 0)


def test_we_can_name_every_file_that_holds_rows_blobs_deletions_or_an_index(tmp_path):
    dataset = lance.write_dataset(clips([noise(100_000, 1), b"small"]), tmp_path)
    dataset.create_scalar_index("id", "BTREE")
    dataset.delete("id = 1")
    (fragment,), (index,) = dataset.get_fragments(), dataset.describe_indices()
    data = paths.data_file(fragment.data_files()[0].path)
    blob = paths.blob_file(data, dataset.to_table()["media"][0]["blob_id"].as_py())
    assert {path for path in files_in(tmp_path) if path.startswith(paths.DATA)} == {data, blob}
    assert len(files_in(tmp_path / paths.DELETIONS)) == 1
    assert files_in(tmp_path / paths.index_folder(index.segments[0].uuid))
