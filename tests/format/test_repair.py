"""Whatever a power cut tears, Lance reads all that a repair leaves."""

import os

import lance
import pytest

from lancegate.core.errors import TableUnreadable
from lancegate.engine.format import repair
from lancegate.engine.storage.locations import Location
from tests.support.data import clips, customers, noise
from tests.support.upkeep import files_in, versions_of


def manifest(folder, version):
    return folder / "_versions" / f"{2**64 - 1 - version}.manifest"


COMMITS = {
    "append": lambda dataset: lance.write_dataset(clips([noise(200_000)], 9), dataset, mode="append"),
    "delete": lambda dataset: dataset.delete("id = 1"),
    "index": lambda dataset: dataset.create_scalar_index("id", "BTREE"),
    "tag": lambda dataset: dataset.tags.create("new", 1),
    "branch": lambda dataset: dataset.create_branch("other"),
    "on a branch": lambda dataset: dataset.checkout_version(("dev/a", None)).delete("id = 1"),
}


def mend(folder):
    repair.set_aside(Location(str(folder)), repair.examine(Location(str(folder))))
    assert repair.examine(Location(str(folder))).paths == []


@pytest.mark.parametrize("commit", COMMITS)
def test_whichever_file_of_the_last_commit_is_empty_all_that_is_left_can_be_read(tmp_path, commit):
    for number in range(20):
        folder = tmp_path / f"{number}.lance"
        dataset = lance.write_dataset(clips([b"a", b"b", b"c"]), folder)
        dataset.create_branch("dev/a")
        before = files_in(folder)
        COMMITS[commit](dataset)
        new = sorted(files_in(folder).keys() - before.keys() | {folder / "_versions/latest_version_hint.json"})
        if number == len(new):
            return
        new[number].write_bytes(b"")
        mend(folder)
        dataset = lance.dataset(folder)
        assert (dataset.tags.list().keys() <= {"new"}, "dev/a" in dataset.branches.list()) == (True, True)
        for each in (dataset, *(dataset.checkout_version((name, None)) for name in dataset.branches.list())):
            assert each.to_table(filter="id = 2")["id"].to_pylist() == [2]
            assert all(blob.read() for blob in each.take_blobs("media", indices=range(each.count_rows())))
    pytest.fail("the commit wrote more files than were tried")


@pytest.mark.parametrize("tear", [lambda whole: whole[:-9], lambda whole: bytes(len(whole) - 16) + whole[-16:]])
def test_torn_manifests_go_with_the_tags_that_name_them(tmp_path, tear):
    for number in range(4):
        dataset = lance.write_dataset(customers(1, number), tmp_path, mode="append" if number else "create")
        dataset.tags.create(f"v{number + 1}", number + 1)
    manifest(tmp_path, 4).write_bytes(tear(manifest(tmp_path, 4).read_bytes()))
    manifest(tmp_path, 2).write_bytes(b"")
    mend(tmp_path)
    assert (versions_of(lance.dataset(tmp_path)), sorted(lance.dataset(tmp_path).tags.list())) == ([1, 3], ["v1", "v3"])


def test_old_damage_is_not_mended_by_throwing_later_commits_away(tmp_path):
    lance.write_dataset(customers(), tmp_path)
    (file,) = lance.write_dataset(customers(), tmp_path, mode="append").get_fragments()[1].data_files()
    lance.write_dataset(customers(), tmp_path, mode="append")
    os.utime(manifest(tmp_path, 2), (0, 0))
    (tmp_path / "data" / file.path).unlink()
    with pytest.raises(TableUnreadable, match=file.path):
        repair.examine(Location(str(tmp_path)))
