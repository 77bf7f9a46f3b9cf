"""Watching, measuring, copying, linking and removing a table's files, each held against what Lance then reads."""

import shutil
from contextlib import closing, nullcontext

import lance
import pyarrow as pa
import pytest

from lancegate.core.names import LATEST, At
from lancegate.engine.blobs.blob_sources import FileSpan
from lancegate.engine.format import file_versions, freshness, leftovers, sizes, table_files
from lancegate.engine.format.blob_locator import Locator
from lancegate.engine.format.merge_files import NewFiles
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.storage.locations import Location
from tests.support.data import clips, noise

BLOBS = [noise(size, size) for size in (10, 100_000, 5 * 2**20 + 1)]  # one inline, one packed and one dedicated


@pytest.fixture
def folder(tmp_path):
    lance.write_dataset(clips(BLOBS), tmp_path / "table")
    return tmp_path / "table"


def opened(folder, at=LATEST):
    return Snapshot(Location(str(folder)), at, lance.Session())


def blobs_of(dataset):
    return [file.read() for file in dataset.take_blobs("media", indices=list(range(dataset.count_rows())))]


def test_each_kind_of_blob_is_found_in_its_file(folder):
    snapshot = opened(folder)
    rows, locator = snapshot.dataset.to_table(with_row_address=True).to_pylist(), Locator(snapshot, "media", ())
    assert [row["media"]["kind"] for row in rows] == [0, 1, 2]
    for row, blob in zip(rows, BLOBS, strict=True):
        source = locator.locate(row["_rowaddr"], row["media"])
        assert isinstance(source, FileSpan)
        with closing(source.open()) as reader:
            assert reader.read(0, source.size) == blob


def test_a_commit_a_moved_tag_and_a_commit_on_a_branch_are_noticed(folder):
    dataset = lance.dataset(folder)
    dataset.tags.create("release", 1)
    branch = dataset.create_branch("team/stage")
    for at, change in (
        (LATEST, lambda: dataset.delete("id = 0")),
        (At(tag="release"), lambda: dataset.tags.update("release", 2)),
        (At(branch="team/stage"), lambda: branch.delete("id = 1")),
    ):
        snapshot = opened(folder, at)
        assert snapshot.is_current()
        change()
        assert not snapshot.is_current()
    assert not freshness.has_successor(opened(folder).manifests)


@pytest.mark.parametrize("more_files", [0, 9])
def test_a_size_is_that_of_the_data_and_blob_files(folder, more_files):
    for number in range(more_files):
        lance.dataset(folder).insert(clips(BLOBS[1:2], first=10 + number))
    assert sizes.total(opened(folder)) == sum(
        each.stat().st_size for each in folder.glob("data/**/*") if each.is_file()
    )
    assert sizes.count_damaged(opened(folder)) == 0
    next(folder.glob("data/*.lance")).write_bytes(b"")
    assert sizes.count_damaged(opened(folder)) == 1


def test_uncommitted_data_and_indexes_go_without_a_trace(folder):
    snapshot, before = opened(folder), {path for path in folder.rglob("*") if path.is_file()}
    (fragment,) = lance.fragment.write_fragments(clips(BLOBS), snapshot.own_dataset())
    segment = snapshot.own_dataset().create_index_uncommitted("id", "BTREE", fragment_ids=[0])
    leftovers.remove_data_files(snapshot, [file.path for file in fragment.files])
    leftovers.remove_index(snapshot, segment.uuid)
    assert {path for path in folder.rglob("*") if path.is_file()} == before


def test_a_copy_of_the_listed_files_opens_elsewhere_with_its_tags_and_branches(folder, tmp_path):
    dataset = lance.dataset(folder)
    dataset.tags.create("release", 1)
    dataset.create_branch("stage").insert(clips([b"staged"], first=10))
    files, copy = Location(str(folder)).files, Location(str(tmp_path / "copy"))
    for file in table_files.heads(files) + table_files.rest(files):
        pieces = table_files.rebased(file.path, table_files.pieces(files, file), str(folder), copy.uri)
        copy.files.create(file.path, b"".join(pieces))
    shutil.rmtree(folder)
    assert blobs_of(lance.dataset(copy.uri, "release")) == BLOBS
    assert blobs_of(lance.dataset(copy.uri).checkout_version(("stage", None))) == [*BLOBS, b"staged"]


def test_lance_reads_a_linked_data_file_and_a_deletion_file_of_ours(folder):
    dataset = lance.dataset(folder)
    dataset.create_branch("stage").insert(clips(BLOBS, first=10))
    branch, files = opened(folder, At(branch="stage")), NewFiles(opened(folder))
    fragment = branch.dataset.get_fragment(1).metadata
    files.link_data_file(branch, fragment.files[0].path)
    fragment.deletion_file = files.write_deletions(1, 1, pa.array([0], pa.uint32()))
    dataset.branches.delete("stage")
    operation = lance.LanceOperation.Update(new_fragments=[fragment])
    assert blobs_of(lance.LanceDataset.commit(dataset, operation, read_version=1)) == BLOBS + BLOBS[1:]


@pytest.mark.parametrize("version", ["legacy", "2.0", "2.1", "2.2"])
def test_we_know_which_file_formats_take_blobs(tmp_path, version):
    dataset = lance.write_dataset(pa.table({"id": [1]}), tmp_path / "plain", data_storage_version=version)
    assert file_versions.is_legacy(dataset) == (version == "legacy")
    with (
        nullcontext()
        if file_versions.takes_blob_v2(dataset.data_storage_version)
        else pytest.raises(OSError, match=r"(?i)blob")
    ):
        lance.write_dataset(clips([b"a"]), tmp_path / "blobs", data_storage_version=version)
