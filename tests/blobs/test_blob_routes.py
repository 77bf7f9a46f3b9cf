import lance
import pyarrow as pa
import pytest

from tests.support.clients import post
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.jobs import run_job
from tests.support.server import grant

BLOBS = [b"AA", None, b"", b"secret", noise(3_000_000)]


@pytest.fixture(scope="module")
def name(server):
    return server.put(clips(BLOBS), data_storage_version="2.2")


@pytest.mark.sample
def test_the_client_fetches_blobs_whole_as_files_and_in_ranges(admin, name):
    table = admin.connect().open_table(name)
    assert table.fetch_blobs("media", [4, 0, 1, 2, 0]).to_pylist() == [BLOBS[4], b"AA", None, b"", b"AA"]
    files = table.fetch_blob_files("media", list(range(5)))
    assert [file and file.read() for file in files] == BLOBS
    assert table.fetch_blob_ranges("media", [(4, 10, 5), (0, 1, 1)]).to_pylist() == [BLOBS[4][10:15], b"A"]


def test_to_pandas_gives_bytes_or_descriptions(admin, name):
    query = admin.connect().open_table(name).search().select(["id", "media"]).where("id IN (0, 4)")
    assert query.to_pandas(blob_mode="bytes")["media"].tolist() == [BLOBS[0], BLOBS[4]]
    assert [cell["size"] for cell in query.to_pandas(blob_mode="descriptions")["media"]] == [2, 3_000_000]


def test_a_hidden_row_answers_as_a_missing_one(server, name):
    reader = server.person(grant(name, **NORTH_ONLY))

    def answers(row):
        replies = [
            post(reader, name, "fetch_blobs", column="media", row_ids=[0, row]),
            post(
                reader, name, "fetch_blob_ranges", column="media", ranges=[{"row_id": row, "offset": 0, "length": 99}]
            ),
            reader.http.get(f"/v1/table/{name}/blob/media/{row}/bytes"),
        ]
        return [(reply.status_code, reply.text.replace(f"'{row}'", "ROW")) for reply in replies]

    assert answers(3) == answers(9)
    assert [status for status, _ in answers(3)] == [400, 400, 404]
    assert reader.connect().open_table(name).fetch_blobs("media", [0]).to_pylist() == [b"AA"]


def test_a_masked_blob_cannot_be_fetched(server, name):
    reader = server.person(grant(name, masks={"media": "null"}))
    assert post(reader, name, "fetch_blobs", column="media", row_ids=[0]).status_code == 403
    assert reader.http.get(f"/v1/table/{name}/blob/media/0/bytes").status_code == 403
    assert reader.connect().open_table(name).search().select({"m": "media"}).to_arrow()["m"].null_count == 5


def test_a_result_does_not_fetch_blobs_from_another_table(server, admin, name):
    other = server.put(clips([b"other"]), data_storage_version="2.2")
    snapshot = {"x-lancedb-query-snapshot": post(admin, name, "query", k=1).headers["x-lancedb-query-snapshot"]}
    assert admin.http.get(f"/v1/table/{name}/blob/media/0/bytes", headers=snapshot).content == b"AA"
    assert admin.http.get(f"/v1/table/{other}/blob/media/0/bytes", headers=snapshot).status_code == 400


@pytest.mark.parametrize("storage", ["2.0", "2.1", "2.2"])
def test_the_size_probe_tells_null_from_empty_in_every_format(server, admin, storage):
    blobs = [b"AA", None, b"", b"BB"]
    legacy = pa.schema([pa.field("media", pa.large_binary(), metadata={"lance-encoding:blob": "true"})])
    data = clips(blobs) if storage == "2.2" else pa.table([blobs], schema=legacy)
    name = server.put(data, data_storage_version=storage)
    lance.write_dataset(data.slice(0, 1), server.location(name), mode="append")
    run_job(admin, "optimize", name)
    rows = admin.connect().open_table(name).search().with_row_id(True).limit(4).to_arrow()["_rowid"].to_pylist()
    probes = [
        admin.http.get(f"/v1/table/{name}/blob/media/{row}/bytes", headers={"range": "bytes=0-0"}) for row in rows
    ]
    assert [probe.status_code for probe in probes] == [206, 204, 416, 206]
    assert probes[2].headers["content-range"] == "bytes */0"
    assert admin.connect().open_table(name).fetch_blobs("media", rows).to_pylist() == blobs


def test_a_blob_inside_a_struct_is_fetched_under_the_same_rules(server, admin, stranger):
    blobs = [b"small", noise(200_000), None, b"under a null"]
    info = pa.StructArray.from_arrays(
        [pa.array(list("abcd")), lance.blob_array(blobs)],
        fields=[pa.field("name", pa.string()), lance.blob_field("blob")],
        mask=pa.array([False, False, False, True]),
    )
    name = server.put(pa.table({"id": range(4), "info": info}), data_storage_version="2.2")
    table = admin.connect().open_table(name)
    assert table.fetch_blobs("info.blob", [0, 1, 2, 3]).to_pylist() == [*blobs[:3], None]
    assert table.fetch_blob_files("info.blob", [1])[0].read() == blobs[1]

    filtered = server.person(grant(name, row_filter="id = 0"))
    masked = server.person(grant(name, masks={"info.blob": "null"}))
    asked = [(filtered, 0), (filtered, 1), (masked, 0), (stranger, 0)]
    assert [who.blob(name, key, column="info.blob").status_code for who, key in asked] == [200, 404, 403, 403]
    assert [admin.blob(name, 0, column=each).status_code for each in ("info.name", "info.blob.uri")] == [400, 400]
