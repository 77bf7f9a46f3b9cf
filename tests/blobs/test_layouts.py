"""The gateway reads Lance's files itself. These tests hold it to what ``take_blobs`` gives."""

import datetime as dt
import decimal
import os
import uuid

import lance
import pyarrow as pa
import pytest

from tests.support.data import clips, noise
from tests.support.server import fresh_name

BLOBS = [noise(size, size) for size in (10, 64 * 1024, 64 * 1024 + 1, 900_000, 5 * 2**20 + 1)] + [None, b"", b"end"]


def assert_same_as_lance(admin, name, dataset, column="media", **at):
    rows = dataset.to_table(["id"], with_row_id=True)
    for key, file in zip(
        rows["id"].to_pylist(), dataset.take_blobs(column, ids=rows["_rowid"].to_pylist()), strict=True
    ):
        reply = admin.blob(name, key, column=column, **at)
        expected = (204, b"") if file is None else (200, file.read())
        assert (reply.status_code, reply.content) == expected
        if expected[1]:
            assert admin.blob(name, key, {"range": "bytes=2-99999999"}, column=column, **at).content == expected[1][2:]


@pytest.mark.parametrize("stable_row_ids", [False, True])
@pytest.mark.parametrize("metadata", [None, {"lance.blob.managed": "true"}])
def test_every_kind_reads_right_through_a_tables_life(server, admin, stable_row_ids, metadata):
    name = server.put(clips(BLOBS).replace_schema_metadata(metadata), enable_stable_row_ids=stable_row_ids)
    dataset = server.dataset(name)
    for change in (
        lambda: dataset.insert(clips(BLOBS[::-1], first=100)),
        lambda: dataset.update({"tenant": "'west'"}, "id = 3"),
        lambda: dataset.delete("id = 1"),
        lambda: dataset.optimize.compact_files(),
        lambda: dataset.cleanup_old_versions(retain_versions=1),
    ):
        change()
        assert_same_as_lance(admin, name, dataset)
    dataset.alter_columns({"path": "media", "name": "renamed"})
    assert_same_as_lance(admin, name, dataset, "renamed")


@pytest.mark.sample
def test_branches_tags_and_clones_read_right(server, admin):
    name, clone = server.put(clips(BLOBS)), fresh_name()
    dataset = server.dataset(name)
    branch = dataset.create_branch("team/stage")
    branch.insert(clips(BLOBS[::-1], first=100))
    dataset.tags.create("staged", ("team/stage", 2))
    assert_same_as_lance(admin, name, branch, branch="team/stage")
    assert_same_as_lance(admin, name, branch, tag="staged")
    assert admin.blob(name, 100).status_code == admin.blob(name, 100, branch="team/stage", version=1).status_code == 404
    assert_same_as_lance(admin, clone, dataset.shallow_clone(server.location(clone), 1))


@pytest.mark.parametrize("file_format", ["2.0", "2.1", "2.2"])
def test_nulls_and_empty_blobs_survive_compaction(server, admin, file_format):
    def rows(blobs, first):
        if file_format == "2.2":
            return clips(blobs, first)
        legacy = pa.field("media", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
        return pa.table([list(range(first, first + len(blobs))), blobs], pa.schema([("id", pa.int64()), legacy]))

    name = server.put(rows([b"AA", None, b"", b"BB"], 0), data_storage_version=file_format)
    server.put(rows([b"CC"], 4), name, mode="append")
    for _ in ("before", "after"):
        assert [admin.blob(name, key, {"range": "bytes=0-0"}).status_code for key in range(4)] == [206, 204, 416, 206]
        assert [admin.blob(name, key).content for key in range(5)] == [b"AA", b"", b"", b"BB", b"CC"]
        server.dataset(name).optimize.compact_files()


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        (pa.array(["it's", "plain"]), "it's"),
        (pa.array(["", "x"]).dictionary_encode(), ""),
        (pa.array([2**53 + 1, 2**53]), "9007199254740993"),
        (pa.array([2**64 - 1, 0], pa.uint64()), "18446744073709551615"),
        (pa.array([-(2**63), 0]), "-9223372036854775808"),
        (pa.array([0.1, 0.2], pa.float32()), "0.1"),
        (pa.array([decimal.Decimal("1.50"), decimal.Decimal("2.00")]), "1.5"),
        (pa.array([dt.date(2024, 2, 29), dt.date(2024, 3, 1)]), "2024-02-29"),
        (pa.array([1, 2], pa.timestamp("ns", "Asia/Seoul")), "1970-01-01T00:00:00.000000001Z"),
        (pa.array([uuid.UUID(int=5).bytes, bytes(16)], pa.uuid()), str(uuid.UUID(int=5))),
        (pa.array([True, False]), "true"),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_keys_of_every_type_find_their_row(server, admin, keys, text):
    name = server.put(pa.table({"id": keys, "media": [b"wanted", b"other"]}))
    assert admin.blob(name, text).content == b"wanted"


def test_external_blobs_come_only_from_allowed_bases_at_every_read(admin, tmp_path):
    base, root, outside = tmp_path / "base", tmp_path / "root", tmp_path / "outside"
    base.mkdir()
    outside.write_text("not for the gateway")
    (file := base / "a b.txt").write_text("0123456789")
    blobs = [file.as_uri(), lance.Blob.from_uri(file.as_uri(), position=2, size=3), outside.as_uri()]
    lance.write_dataset(clips(blobs), root / "absolute.lance", allow_external_blob_outside_bases=True)
    lance.write_dataset(
        clips(blobs[:2]), root / "based.lance", initial_bases=[lance.DatasetBasePath(base.as_uri(), "b")]
    )
    catalog = admin.post("catalogs", name=fresh_name(), root=str(root), external_bases=[str(base)])["name"]
    absolute, based = f"{catalog}.public.absolute", f"{catalog}.public.based"
    for table in (absolute, based):
        assert [admin.blob(table, key).content for key in (0, 1)] == [b"0123456789", b"234"]
    assert admin.blob(absolute, 2).status_code == 403

    file.write_text("changed in place")
    assert admin.blob(based, 0).content == b"changed in place"
    admin.patch(f"catalogs/{catalog}", external_bases=[])
    assert admin.blob(based, 0).status_code == 403
    admin.patch(f"catalogs/{catalog}", external_bases=[str(base)])
    file.unlink()
    assert admin.blob(based, 0).status_code == 404
    os.symlink(outside, file)
    assert admin.blob(based, 0).status_code == 403
