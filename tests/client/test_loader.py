import json
import multiprocessing
import pickle
import sys
import threading
from types import SimpleNamespace

import lancedb
import pyarrow as pa
import pytest

from lancegate.client import ClientError, RightsChanged, ServerError, Session, retries
from lancegate.client import loader as loading
from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.jobs import run_job
from tests.support.relay import Relay
from tests.support.server import fresh_name, grant, wait_until


def blob(number):
    return {4: None, 6: b""}.get(number, noise(100_000 if number % 10 == 0 else 50, number))


@pytest.fixture(scope="module")
def samples(server):
    return server.put(clips([blob(number) for number in range(101)]), max_rows_per_file=30)


def ids(batches):
    return [number for batch in batches for number in batch["id"].to_pylist()]


@pytest.mark.sample
def test_shards_are_disjoint_cover_the_visible_rows_and_hold_their_blobs(server, samples):
    with Session(server.url, server.person(grant(samples, **NORTH_ONLY)).key) as session:
        loaders = [session.loader(samples, batch_size=8, seed=3, rank=rank, world_size=3) for rank in range(3)]
        even = [session.loader(samples, batch_size=13, rank=rank, world_size=2, drop_last=True) for rank in (0, 1)]
    shards = list(map(list, loaders))
    rows = [row for shard in shards for batch in shard for row in batch.to_pylist()]
    assert sorted(row["id"] for row in rows) == list(range(0, 101, 2)) != [row["id"] for row in rows]
    assert all(row["media"] == blob(row["id"]) for row in rows)
    assert ([len(batch) for batch in shards[0]], len(loaders[0])) == ([8, 8, 1], 3)
    assert [list(map(len, each)) for each in even] == [[13], [13]]
    assert ids(loaders[0]) == ids(shards[0])
    loaders[0].set_epoch(1)
    assert ids(loaders[0]) != ids(shards[0])


def test_later_epochs_which_find_blobs_from_memory_give_the_same_rows_as_the_first(server, samples):
    reader = server.person(grant(samples, **NORTH_ONLY))
    with Session(server.url, reader.key).loader(samples, ["id", "media"], batch_size=7) as loader:
        for epoch in range(6):
            loader.set_epoch(epoch)
            found = {row["id"]: row["media"] for batch in loader for row in batch.to_pylist()}
            assert found == {number: blob(number) for number in range(0, 101, 2)}
    reply = reader.http.post(f"/api/v1/tables/{samples}/take", json={"row_ids": [2, 1, 2, 0], "batch_size": 2})
    assert [batch["media"].to_pylist() for batch in pa.ipc.open_stream(reply.content)] == [[blob(2)] * 2, [blob(0)]]
    for wrong in (-1, 2**64, "one", True):
        reader.post(f"tables/{samples}/take", 400, row_ids=[0, wrong])


def test_masks_hold_and_a_stranger_is_refused(server, client, samples, stranger):
    masked = server.person(grant(samples, **NORTH_ONLY, masks={"media": "null", "tenant": "redact"}))
    (batch,) = Session(server.url, masked.key).loader(samples, ["media", "tenant"], filter="id < 3")
    assert batch.to_pylist() == [{"media": None, "tenant": "***"}] * 2
    reply = masked.http.post(f"/api/v1/tables/{samples}/take", json={"row_ids": [2, 1, 999, 0], "columns": ["id"]})
    assert ids(pa.ipc.open_stream(reply.content)) == [2, 0]
    for route, body in (("take", {"row_ids": [0]}), ("row-ids", {})):
        stranger.post(f"tables/{samples}/{route}", 403, **body)
    with pytest.raises(ServerError, match="not allowed"):
        Session(server.url, stranger.key).loader(samples)
    with pytest.raises(ServerError, match="scope"):
        Session(server.url, server.admin.scoped("data:SelectTable", "other").key).loader(samples)
    with pytest.raises(ServerError, match="no column 'nope'"):
        client.loader(samples, ["nope"])


def test_it_resumes_in_the_version_of_its_state(server, client):
    name = server.put(customers(50))
    first = client.loader(name, batch_size=4)
    whole, batches = ids(first), iter(first)
    begun = ids([next(batches), next(batches)])
    client.execute(f"DELETE FROM {name} WHERE id < 25")
    later, state = client.loader(name, batch_size=4), json.loads(json.dumps(first.state_dict()))
    later.load_state_dict(state)
    assert (begun + ids(later), later.version) == (whole, 1)
    later.load_state_dict(later.state_dict())
    assert (ids(later), ids(later)) == ([], whole)
    with pytest.raises(ValueError, match="seed=0, not 1"):
        client.loader(name, batch_size=4, seed=1).load_state_dict(state)


def test_a_vacuum_spares_the_version_until_the_loader_is_closed(server, admin, client):
    name = server.put(clips([b"old"] * 3))
    with client.loader(name) as loader:
        server.put(clips([b"new"]), name, mode="overwrite")
        assert run_job(admin, "vacuum", name, retain_last=1)["result"]["kept_for"] == {"loaders": [1]}
        assert next(iter(loader))["media"].to_pylist() == [b"old"] * 3
    assert run_job(admin, "vacuum", name, retain_last=1)["result"]["versions_removed"] == 1


def test_an_idle_loader_renews_its_lease_until_it_is_dropped(server, samples, monkeypatch):
    monkeypatch.setattr(loading, "_RENEWALS_A_LEASE", 3600 * 20)
    before = set(threading.enumerate())
    with Relay(server.url) as relay:
        loader = Session(relay.url, server.admin.key).loader(samples)
        (renewer,) = (each for each in set(threading.enumerate()) - before if each.name == "lancegate-lease")
        wait_until(lambda: sum(each.method == "PUT" for each in relay.requests) > 2, 30)
        del loader
        renewer.join(30)
    assert not renewer.is_alive()


def test_a_change_of_rights_or_of_table_is_told(server, admin, client):
    name = server.put(customers())
    user = server.person(grant(name, **NORTH_ONLY))
    loader = Session(server.url, user.key).loader(name)
    for rules in ({}, NORTH_ONLY | {"masks": {"email": "redact"}}):
        admin.patch(f"policies/{user.name}", statements=[grant(name, **rules)])
        with pytest.raises(RightsChanged, match="changed after the loader began"):
            list(loader)
    with pytest.raises(RightsChanged):
        Session(server.url, user.key).loader(name).load_state_dict(loader.state_dict())
    admin.delete(f"policies/{user.name}")
    with pytest.raises(RightsChanged, match="may no longer read"):
        list(loader)
    loader = client.loader(name)
    client.execute(f"DROP TABLE {name}")
    client.write(name, customers())
    with pytest.raises(ClientError, match="made again"):
        list(loader)


@pytest.mark.parametrize(("seconds", "given"), [(3600, 2), (0, 1)])
def test_rows_that_were_fetched_ahead_do_not_hide_a_change_of_rights(server, admin, monkeypatch, seconds, given):
    name = server.put(customers(3))
    user = server.person(grant(name))
    monkeypatch.setattr(loading, "_SECONDS_ON_TRUST", seconds)
    with Relay(server.url) as relay:
        loader, answered = Session(relay.url, user.key).loader(name, batch_size=1), []

        def note(request):
            answered.append(reply := relay.pass_on(request))
            return reply

        relay.instead = note
        next(batches := iter(loader))
        wait_until(lambda: len(answered) >= 3 + (seconds == 0))
        admin.delete(f"policies/{user.name}")
        with pytest.raises(RightsChanged):
            list(batches)
    assert loader.state_dict()["batches"] == given


def test_it_retries_a_busy_server_as_asked_and_a_reply_that_is_cut(server, samples, monkeypatch):
    pauses = []
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=pauses.append))
    with Relay(server.url) as relay:
        loader = Session(relay.url, server.admin.key).loader(samples, shuffle=False, prefetch=1)

        def cut(request):
            status, headers, body = relay.pass_on(request)
            return status, headers, body[:-8]

        faults = [cut, lambda _: (429, {"retry-after": "7"}, b"")]
        relay.instead = lambda request: faults.pop()(request) if faults else None
        assert (ids(loader), pauses) == (list(range(101)), [7, 0.2])


def test_it_is_an_iterable_dataset_whose_workers_take_turns(client, samples, monkeypatch):
    loader = client.loader(samples, ["id"], batch_size=10)
    whole, turns = list(loader), []
    torch_data = SimpleNamespace(IterableDataset=type("IterableDataset", (), {}))
    monkeypatch.setitem(sys.modules, "torch.utils.data", torch_data)
    assert isinstance(loader, torch_data.IterableDataset)
    for number in range(3):
        torch_data.get_worker_info = lambda number=number: SimpleNamespace(id=number, num_workers=3)
        turns.append(list(pickle.loads(pickle.dumps(loader))))
    assert turns == [whole[number::3] for number in range(3)]
    monkeypatch.undo()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(list, [loader]) == whole


def test_fresh_rows_are_in_the_version(server, admin, client):
    name = fresh_name()
    client.execute(f"CREATE TABLE {name} (id BIGINT PRIMARY KEY)")
    admin.connect().open_table(name).enable_rte(lancedb.RTEWriteSpec.bucket("id", 2))
    assert client.write(name, {"id": [1, 2, 3]}, mode="upsert")["rows"] == 3
    assert sorted(ids(client.loader(name))) == [1, 2, 3]


def test_categories_of_several_frames_and_a_null_blob_beside_them_are_read(server, admin, client):
    def frame(first):
        labels = pa.array([f"label {first + number}" for number in range(100)]).cast(
            pa.dictionary(pa.int8(), pa.utf8())
        )
        return clips([blob(first + number) for number in range(100)], first).append_column("label", labels)

    name = server.put(frame(100), server.put(frame(0)), mode="append")
    rows = [row for batch in client.loader(name, batch_size=8, retries=0) for row in batch.to_pylist()]
    assert {row["id"]: (row["label"], row["media"]) for row in rows} == {n: (f"label {n}", blob(n)) for n in range(200)}
    assert client.sql(f"SELECT media FROM {name} WHERE id = 4").to_pylist() == [{"media": None}]
    assert admin.blob(name, 4).status_code == 204


@pytest.mark.local
def test_a_file_that_was_cut_short_is_named_as_the_cause(server, client):
    name = server.put(clips([noise(100_000)] * 4).append_column("wide", pa.array([noise(200_000)] * 4)))
    for file in server.location(name).rglob("*.blob"):
        file.write_bytes(b"short")
    with pytest.raises(ServerError, match="shorter than its table says"):
        list(client.loader(name, ["wide", "media"], retries=0))


def test_a_row_filter_that_changes_its_answer_is_named_as_the_cause(server, samples):
    reader = server.person(grant(samples, row_filter="random() < 0.5"))
    with pytest.raises(ServerError, match="row filter has stopped admitting"):
        list(Session(server.url, reader.key).loader(samples, retries=0))
