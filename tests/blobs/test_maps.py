"""After some lookups, a column is answered from a map in memory. It must answer exactly as a scan would."""

import random

import lance
import pyarrow as pa
import pytest

from lancegate.core.names import LATEST
from lancegate.engine.blobs import blob_maps
from lancegate.engine.reads.scans import Rows
from lancegate.engine.snapshots import Snapshots
from lancegate.engine.storage.locations import Location
from tests.support.data import NORTH_ONLY, clips
from tests.support.server import grant


def named_clips(first, count):
    rows = clips([b"%d" % number for number in range(first, first + count)], first)
    return rows.append_column("name", pa.array([f"clip {number % 150}" for number in range(first, first + count)]))


def swap_names(dataset):
    for old, new in (("tenant", "spare"), ("name", "tenant"), ("spare", "name")):
        dataset.alter_columns({"path": old, "name": new})


@pytest.mark.parametrize("stable_row_ids", [False, True])
@pytest.mark.parametrize("key", ["id", "name", "_rowid"])
def test_a_map_gives_the_rows_that_a_scan_gives_after_any_commits(tmp_path, stable_row_ids, key):
    chance, uri, snapshots = random.Random(7), str(tmp_path / "clips.lance"), Snapshots(2**20, 2**20)
    dataset = lance.write_dataset(named_clips(0, 100), uri, max_rows_per_file=30, enable_stable_row_ids=stable_row_ids)
    changes = [
        lambda: dataset.insert(named_clips(chance.randrange(200), 3)),
        lambda: dataset.delete(f"id % 40 = {chance.randrange(40)}"),
        lambda: dataset.update({"tenant": "'north'"}, f"id % 20 = {chance.randrange(20)}"),
        lambda: dataset.update({"tenant": "'south'"}, f"id % 20 = {chance.randrange(20)}"),
        lambda: dataset.optimize.compact_files(target_rows_per_fragment=50),
    ]
    field = pa.field(key, pa.uint64()) if key == "_rowid" else dataset.schema.field(key)
    cells = blob_maps.Cells("media", field, "tenant = 'north'")
    for change in [*chance.choices(changes, k=15), lambda: swap_names(dataset)]:
        change()
        snapshot = snapshots.get(Location(uri), LATEST)
        keys = set(chance.sample(cells.read(snapshot, Rows()).read_all()[key].to_pylist(), 30))
        *_, mapped = (blob_maps.look_up(snapshot, cells, keys) for _ in range(12))
        found = [row for batch in mapped for row in batch.to_pylist() if row[key] in keys]
        scanned = [
            row for row in cells.read(snapshot, Rows(cells.row_filter)).read_all().to_pylist() if row[key] in keys
        ]
        assert sorted(found, key=lambda row: row["_rowaddr"]) == sorted(scanned, key=lambda row: row["_rowaddr"])


def test_a_mapped_column_hides_rows_and_follows_commits(server, admin, stranger):
    name = server.put(clips([b"%d" % number for number in range(40)]))
    analyst, dataset = server.person(grant(name, **NORTH_ONLY)), server.dataset(name)
    for key in range(40):
        assert admin.blob(name, key).content == b"%d" % key
        assert analyst.blob(name, key).status_code == (404 if key % 2 else 200)
    dataset.update({"tenant": "'south'"}, "id = 0")
    dataset.update({"tenant": "'north'"}, "id = 1")
    dataset.delete("id = 2")
    dataset.insert(clips([b"again"], first=4))
    assert [analyst.blob(name, key).status_code for key in range(7)] == [404, 200, 404, 404, 409, 404, 200]
    assert stranger.blob(name, 6).status_code == 403
