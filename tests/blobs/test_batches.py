import httpx
import lance
import pyarrow as pa
import pytest

from lancegate.client import ServerError, Session, Unreachable
from lancegate.core.caller import Caller
from lancegate.core.errors import Throttled, Unavailable
from lancegate.core.names import TableRef
from lancegate.records.audit import traffic
from lancegate.records.catalog.models import Catalog
from lancegate.records.iam.models import User
from lancegate.services.blobs import blob_batches
from lancegate.services.blobs.blob_links import ColumnAddress
from tests.support import lsm
from tests.support.data import NORTH_ONLY, clips, noise, picture
from tests.support.server import fresh_name, grant

TOO_LARGE = noise(16 * 2**20 + 1)


def ask(person, table, keys, **extra):
    body = {"column": "media", "key_column": "id", "keys": keys} | extra
    return person.http.post(f"/api/v1/tables/{table}/blobs", json=body)


def batch(person, table, keys, **extra):
    reply = ask(person, table, keys, **extra)
    assert reply.status_code == 200, reply.text
    return pa.ipc.open_stream(reply.content).read_all().to_pylist()


def answers(rows):
    return [(row["status"], row["data"]) for row in rows]


def test_each_key_gets_in_order_what_the_single_route_gives(server, admin):
    name = server.put(clips([picture(), None, b"", noise(3 * 2**20), noise(100_000), b"twin"]))
    server.put(clips([b"twin"], first=5), name, mode="append")
    keys = ["4", "1", "9", "0", "2", "x", "3", "0", "5", "+4"]
    rows = batch(admin, name, keys)
    assert [row["key"] for row in rows] == keys
    assert [row["status"] for row in rows] == [200, 204, 404, 200, 200, 400, 200, 200, 409, 200]
    for row in rows:
        single = admin.blob(name, row["key"])
        assert row["status"] == single.status_code
        assert row["data"] == (single.content if single.status_code == 200 else None)
        assert row["error"] == (single.json()["error"] if single.is_error else None)
        if single.status_code == 200:
            facts = [single.headers[each] for each in ("x-blob-size", "content-type", "etag")]
            assert [str(row["size"]), row["media_type"], row["etag"]] == facts


@pytest.mark.sample
def test_each_caller_gets_only_their_own_blobs_and_each_key_is_audited(server, admin, stranger):
    name = server.put(clips([b"north", b"south"]))
    analyst = server.person(grant(name, **NORTH_ONLY))
    assert answers(batch(admin, name, [0, 1])) == [(200, b"north"), (200, b"south")]
    own, hidden, missing = batch(analyst, name, [0, 1, 7])
    assert own["data"] == b"north"
    assert hidden | {"key": "7", "error": hidden["error"].replace("'1'", "'7'")} == missing
    details = {record["detail"] for record in admin.list_all("audit", user=analyst.name, table=name)}
    assert details == {f"blob media where id = {key}" for key in (0, 1, 7)}
    assert answers(batch(analyst, name, [1], key_column="_rowid")) == [(404, None)]
    assert (ask(stranger, name, [0]).status_code, ask(server.nobody, name, [0]).status_code) == (403, 401)
    for column in ("media", "id"):
        assert ask(server.person(grant(name, masks={column: "null"})), name, [0]).status_code == 403


def test_it_reads_any_point_in_history(server, admin):
    name = server.put(clips([b"one"]))
    server.put(clips([b"two"]), name, mode="overwrite")
    server.dataset(name).tags.create("first", 1)
    server.dataset(name).create_branch("stage").insert(clips([b"staged"], first=1))
    for at, expected in [
        ({}, [b"two", None]),
        ({"version": 1}, [b"one", None]),
        ({"tag": "first"}, [b"one", None]),
        ({"branch": "stage"}, [b"two", b"staged"]),
    ]:
        assert [row["data"] for row in batch(admin, name, [0, 1], **at)] == expected
    assert ask(admin, name, [0]).headers["x-table-version"] == "2"


def test_fresh_rows_and_plain_binary_cells_are_served(server, admin):
    name = lsm.enabled_table(server, 300)
    assert lsm.post_upsert(admin, name, lsm.keyed([2, 300], "new")).is_success
    expected = [f"{'new' if key in (2, 300) else 'old'} {key}".encode() for key in range(300, -1, -1)]
    assert [row["data"] for row in batch(admin, name, list(range(300, -1, -1)), column="photo")] == expected


def test_an_external_blob_is_served_only_from_under_a_base(admin, tmp_path):
    root, base = tmp_path / "root", tmp_path / "base"
    base.mkdir()
    files = [base / "inside", tmp_path / "outside"]
    for file in files:
        file.write_text(file.name)
    blobs = clips([file.as_uri() for file in files])
    lance.write_dataset(blobs, root / "t.lance", allow_external_blob_outside_bases=True)
    catalog = admin.post("catalogs", name=fresh_name(), root=str(root), external_bases=[str(base)])["name"]
    rows = batch(admin, f"{catalog}.public.t", [0, 1])
    assert answers(rows) == [(200, b"inside"), (403, None)]
    assert str(tmp_path) not in str(rows)


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ({"keys": []}, 400, "keys"),
        ({"keys": "0"}, 400, "keys"),
        ({"keys": [None]}, 400, "keys"),
        ({"keys": ["\0"]}, 400, "keys"),
        ({"keys": [0] * 10_001}, 413, "LANCEGATE_MAX_BATCH_KEYS"),
        ({"column": "tenant"}, 400, "tenant"),
        ({"key_column": "nope"}, 400, "nope"),
        ({"version": 9}, 404, "version 9"),
    ],
)
def test_a_mistake_is_named(server, admin, body, status, named):
    reply = ask(admin, server.put(clips([b"a"])), **{"keys": [0]} | body)
    assert reply.status_code == status
    assert named in reply.json()["error"]


def test_a_blob_too_large_for_a_cell_is_named_and_the_client_fetches_it_alone(server, admin):
    name = server.put(clips([TOO_LARGE, b"small", None]))
    large, small = batch(admin, name, [0, 1])
    assert (large["status"], large["data"], large["size"], small["data"]) == (413, None, len(TOO_LARGE), b"small")
    assert "LANCEGATE_MAX_BATCH_BLOB_BYTES" in large["error"]
    with Session(server.url, admin.key) as session:
        found = session.read_blobs(name, "id", iter([1, 0, 2, 9, 1]), "media", missing_ok=True, keys_a_request=2)
        assert list(found) == [b"small", TOO_LARGE, None, None, b"small"]
        with pytest.raises(ServerError, match="no row where id = '9'"):
            list(session.read_blobs(name, "id", [1, 9], "media"))


@pytest.mark.parametrize("quietly", [False, True])
def test_the_client_asks_again_for_what_a_dropped_connection_left_out(server, admin, monkeypatch, quietly):
    blobs = [noise(2**20, key) for key in range(5)]
    name, whole = server.put(clips(blobs)), httpx.HTTPTransport.handle_request

    def cut_after(count):
        def pieces(body):
            yield body[:count]
            if len(body) > count and not quietly:
                raise httpx.ReadError("cut")

        def handle(transport, request):
            return httpx.Response(200, content=pieces(whole(transport, request).read()))

        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)

    with Session(server.url, admin.key) as session:
        cut_after(3 * 2**20)
        assert list(session.read_blobs(name, "id", range(5), "media")) == blobs
        for count in (0, 1000):
            cut_after(count)
            with pytest.raises(Unreachable):
                list(session.read_blobs(name, "id", range(5), "media", retries=1))


@pytest.fixture
def column(db, tmp_path):
    User.objects.create(name="loader", is_admin=True)
    Catalog.objects.create(name="scratch", stored_root=str(tmp_path))
    ref = TableRef("scratch", ("public",), fresh_name())
    lance.write_dataset(clips([b"a", b"b", b"c"]), tmp_path / "public" / f"{ref.name}.lance")
    yield ColumnAddress(ref, "media", "id").open(Caller("loader", "test"))
    traffic.flush()  # or the audit log's thread would come to the database between two tests


def test_a_batch_is_one_download_until_it_ends_or_is_dropped(column, settings):
    settings.MAX_DOWNLOADS_PER_USER = 1
    unread = blob_batches.stream(column, "media", ["0"])
    with pytest.raises(Throttled, match="LANCEGATE_MAX_DOWNLOADS_PER_USER"):
        blob_batches.stream(column, "media", ["0"])
    unread.close()
    for _ in range(2):
        assert list(blob_batches.stream(column, "media", ["0"]))


def test_a_failure_after_the_reply_began_is_told_for_each_key_that_is_left(column, monkeypatch):
    def fail(_):
        raise Unavailable("The audit log cannot be written.")

    monkeypatch.setattr(blob_batches, "LOOKUP_KEYS", 1)
    pieces = blob_batches.stream(column, "media", ["0", "1", "2"])
    monkeypatch.setattr(column, "find", fail)
    assert answers(pa.ipc.open_stream(b"".join(pieces)).read_all().to_pylist()) == [(200, b"a"), *[(503, None)] * 2]
    with pytest.raises(Unavailable):
        blob_batches.stream(column, "media", ["0"])
