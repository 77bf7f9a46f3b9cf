"""Holds what we know of the MemWAL's files against local LanceDB, which writes and reads the same ones."""

import shutil
from pathlib import Path

import lance
import lancedb
import pyarrow as pa
import pytest

from lancegate.core.errors import TableUnreadable
from lancegate.core.write_specs import Sharding, WriteSpec
from lancegate.engine.lsm import compaction, specs, state
from tests.support.lsm import KEY, LocalTable, keyed, notes, upsert

UNSHARDED = WriteSpec(Sharding.UNSHARDED)


@pytest.mark.parametrize(
    ("spec", "kind", "key"),
    [
        (UNSHARDED, pa.int64(), 7),
        (WriteSpec(Sharding.BUCKET, "id", 16), pa.int64(), 7),
        (WriteSpec(Sharding.BUCKET, "id", 16), pa.string(), "größe"),
        (WriteSpec(Sharding.IDENTITY, "id"), pa.int32(), -7),
        (WriteSpec(Sharding.IDENTITY, "id"), pa.string(), "größe"),
    ],
)
def test_we_read_what_lancedb_wrote_and_go_on_in_the_same_shard(root, spec, kind, key):
    schema = pa.schema([pa.field("id", kind, False, KEY), ("note", pa.string())])
    theirs = lancedb.connect(root).create_table("t", pa.table([[key], ["old"]], schema))
    arguments = [each for each in (spec.column, spec.num_buckets) if each]
    theirs.enable_rte(getattr(lancedb.RTEWriteSpec, spec.mode)(*arguments))
    upsert(theirs, pa.table([[key], ["theirs"]], schema))
    table = LocalTable(root / "t.lance")
    assert (specs.read(table.memwal), notes(table.read())) == (spec, {key: "theirs"})
    theirs.close_rte_writers()
    (bucket,) = state.buckets(table.memwal)
    assert (bucket.manifest.writer_epoch, bucket.manifest.current_generation) == (1, 2)
    assert (bucket.sealed_rows, bucket.memtable.rows) == (1, 0)

    owner = table.owner()
    owner.put(pa.table([[key], ["ours"]], schema))
    owner.seal()
    assert table.memwal.shards() == [bucket.shard_id]
    assert notes(lancedb.connect(root).open_table("t").search().to_arrow()) == {key: "ours"}


def test_lancedb_reads_and_writes_on_after_our_compaction_and_collection(root):
    table = LocalTable(root / "t.lance", keyed(range(4)), None)
    table.snapshot.own_dataset().create_index("vector", "IVF_FLAT", num_partitions=1)
    specs.enable(table.snapshot.own_dataset(), UNSHARDED)
    owner = table.owner()
    for ids, note in ([3, 4], "first"), ([4, 5], "second"):
        owner.put(keyed(ids, note))
        owner.seal()
    table.compact(most_bytes=1)
    (shard,) = table.memwal.shards()
    assert table.memwal.watermarks == {shard: 2}
    owner.put(keyed([5, 6], "third"))
    table.collect()
    owner.seal()

    folder = root / "t.lance" / table.memwal.root / shard
    assert [path.name.partition("_")[2] for path in folder.glob("*_gen_*")] == ["gen_3"]
    assert [table.memwal.entry_facts(shard, n) is not None for n in range(1, 6)] == [False, True, False, True, True]
    wanted = {0: "old", 1: "old", 2: "old", 3: "first", 4: "second", 5: "third", 6: "third"}
    theirs = lancedb.connect(root).open_table("t")
    assert notes(theirs.search().limit(99).to_arrow()) == wanted
    assert notes(theirs.search([6, 1]).limit(3).to_arrow()) == {6: "third", 5: "third", 4: "second"}
    upsert(theirs, keyed([0], "theirs"))
    theirs.close_rte_writers()
    assert notes(table.read()) == wanted | {0: "theirs"}


def test_another_program_s_tombstones_hide_rows_and_then_delete_them(root):
    table = LocalTable(root / "t", keyed(range(4)), UNSHARDED)
    owner = table.owner()
    owner.put(keyed([8, 9]))
    owner.seal()
    with lance.dataset(table.path).mem_wal_writer(table.memwal.shards()[0], max_wal_buffer_size=1) as writer:
        writer.delete(keyed([1, 8]).select(["id"]))
        assert sorted(notes(table.read())) == [0, 2, 3, 9]
    table.compact()
    assert sorted(notes(lance.dataset(table.path).to_table())) == [0, 2, 3, 9]


def test_a_copy_without_the_memwal_s_files_takes_new_rows(tmp_path):
    table = LocalTable(tmp_path / "t", keyed(range(2)), UNSHARDED)
    owner = table.owner()
    owner.put(keyed([2]))
    owner.seal()
    table.compact()
    shutil.copytree(table.path, tmp_path / "copy", ignore=shutil.ignore_patterns("*_mem_wal"))
    copy = LocalTable(tmp_path / "copy")
    owner = copy.owner()
    owner.put(keyed([3]))
    owner.seal()
    copy.compact()
    assert sorted(notes(lance.dataset(copy.path).to_table())) == [0, 1, 2, 3]


def overwrite_all(pattern, content):
    return lambda shard: [path.write_bytes(content) for path in shard.glob(pattern)]


@pytest.mark.parametrize(
    "damage",
    [
        overwrite_all("manifest/*.binpb", b"\xff\xff"),
        overwrite_all("manifest/*.binpb", b""),
        overwrite_all("wal/*", b"not arrow"),
        lambda shard: shutil.rmtree(shard / "manifest"),
        lambda shard: shutil.rmtree(next(shard.glob("*_gen_1"))),
    ],
)
def test_damage_never_passes_for_an_empty_memwal(tmp_path, damage):
    table = LocalTable(tmp_path / "t", keyed(range(2)), UNSHARDED)
    owner = table.owner()
    owner.put(keyed([2]))
    owner.seal()
    owner.put(keyed([3]))
    damage(Path(table.path, table.memwal.root, table.memwal.shards()[0]))
    for use in (
        table.read,
        lambda: state.buckets(table.memwal),
        lambda: (compaction.needs_sealing(table.memwal), table.compact()),
    ):
        with pytest.raises(TableUnreadable):
            use()
