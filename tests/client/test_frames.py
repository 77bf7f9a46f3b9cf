"""Results as streams, data frames as writes, and blobs as files."""

import io
import random

import av
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

from lancegate.client import BlobChanged, ServerError, Session, Unreachable
from tests.support.data import NORTH_ONLY, clips, customers, noise, picture, sound
from tests.support.relay import Relay
from tests.support.server import fresh_name, grant

WIDE = "SELECT n, repeat('x', 200) AS text FROM generate_series(1, 200000) AS t(n)"


def test_a_result_streams_in_bounded_memory_into_each_library(client):
    before, most, rows = pa.total_allocated_bytes(), 0, 0
    for batch in client.stream(WIDE):
        most, rows = max(most, pa.total_allocated_bytes() - before), rows + len(batch)
    assert (rows, most < 8 * 2**20) == (200_000, True)
    few = "SELECT n FROM generate_series(1, 9) AS t(n) WHERE n <= ?"
    assert duckdb.from_arrow(client.stream(few, [4])).sum("n").fetchall() == [(10,)]
    assert pl.DataFrame(client.stream(few, [4]))["n"].sum() == client.stream(few, [4]).read_pandas()["n"].sum() == 10
    with pytest.raises(ServerError, match="nope"):
        client.stream("SELECT nope")


def test_a_result_that_is_cut_between_batches_is_an_error(server):
    def cut(request):
        status, headers, body = relay.pass_on(request)
        return status, headers | {"content-length": str(len(body) - 8)}, body[:-8]

    with Relay(server.url, cut) as relay, pytest.raises(Unreachable):
        Session(relay.url, server.admin.key).stream("SELECT 1").read_all()


def test_each_kind_of_frame_is_written_in_one_commit(server, client):
    name = fresh_name()
    frames = [
        pd.DataFrame({"id": [9, 0, 1], "note": ["x", "a", None]}).query("id < 9").iloc[[0, 1]],
        pd.DataFrame({"id": [2], "note": ["b"]}).set_index("id"),
        pl.DataFrame({"id": [3], "note": ["c"]}),
        duckdb.sql("SELECT 4 AS id, 'd' AS note"),
        [{"id": 5}, {"id": 6, "note": "e"}],
        pa.table({"id": [7, 8]}).to_reader(max_chunksize=1),
    ]
    assert [client.write(name, frame)["version"] for frame in frames] == [1, 2, 3, 4, 5, 6]
    notes = ["a", None, "b", "c", "d", None, "e", None, None]
    assert server.dataset(name).to_table().to_pydict() == {"id": list(range(9)), "note": notes}
    assert client.write(name, {"id": [0, 9], "note": ["new"] * 2}, mode="upsert", on="id")["rows"] == 2
    assert server.dataset(name).count_rows("note = 'new'") == 2
    assert client.write(name, pl.DataFrame({"other": ["a"]}), mode="replace")["rows"] == 1
    for table, mode, status in ((name, "create", 409), (fresh_name(), "append", 404), (name, "other", 400)):
        with pytest.raises(ServerError) as raised:
            client.write(table, {"id": [1]}, mode=mode)
        assert raised.value.status == status


def test_a_write_keeps_to_the_callers_rules_and_the_sessions_branch(server, client, stranger):
    name = server.put(customers(2))
    user = server.person(grant(name, "data:InsertTable", **NORTH_ONLY))
    assert Session(server.url, user.key).write(name, customers(1, 2))["rows"] == 1
    for person, table in ((user, name), (stranger, name), (user, fresh_name())):
        with pytest.raises(ServerError) as raised:
            Session(server.url, person.key).write(table, customers(2, 4))
        assert raised.value.status == 403
    client.execute("SET lance.wap.branch = trial")
    assert client.write(name, customers(2, 4))["branch"] == "trial"
    with pytest.raises(ServerError, match="stages its writes"):
        client.write(name, customers(), mode="replace")
    assert server.dataset(name).count_rows() == 3


def test_a_blob_is_a_file_that_fetches_little_more_than_is_read(server, client):
    data = noise(3_000_000)
    name = server.put(clips([data, None, b"", picture() + data, sound()]))
    ours, theirs, chance = client.open_blob(name, "id", 0, "media"), io.BytesIO(data), random.Random(0)
    for _ in range(60):
        offset, size = (
            chance.choice([theirs.tell(), chance.randrange(3_100_000)]),
            chance.choice([0, 7, 40_000, 300_000]),
        )
        assert (ours.seek(offset), ours.read(size), ours.tell()) == (
            theirs.seek(offset),
            theirs.read(size),
            theirs.tell(),
        )
    assert (ours.seek(-5, io.SEEK_END), ours.read(), ours.read()) == (len(data) - 5, data[-5:], b"")
    assert (client.open_blob(name, "id", 1, "media"), client.open_blob(name, "id", 2, "media").read()) == (None, b"")
    with av.open(client.open_blob(name, "id", 4, "media")) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) == 8000
    with Relay(server.url) as relay:
        assert Image.open(Session(relay.url, server.admin.key).open_blob(name, "id", 3, "media")).size == (8, 6)
    assert [each.headers["range"] for each in relay.requests] == ["bytes=0-32767"]
    server.put(clips([noise(3_000_000, 1)]), name, mode="overwrite")
    ours.seek(0)
    with pytest.raises(BlobChanged):
        ours.read(100)


def test_reads_go_through_a_proxy_if_the_environment_names_one(server, monkeypatch):
    name = server.put(clips([b"one"]))
    with Relay(server.url) as proxy:
        for variable, value in {"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""}.items():
            monkeypatch.setenv(variable, value)
        session = Session(server.url, server.admin.key)
        assert [session.read_blob(name, "id", 0, "media"), *next(iter(session.loader(name)))["media"].to_pylist()] == [
            b"one"
        ] * 2
    assert {each.path.rpartition("/")[2] for each in proxy.requests} >= {"blob", "take"}
