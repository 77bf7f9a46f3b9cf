"""A server with one catalog in a folder and one on S3, which it reaches through a proxy."""

from concurrent.futures import ThreadPoolExecutor

import lance
import pyarrow as pa
import pytest

from lancegate.engine.storage.s3_gate import PLACES
from tests.support import sql
from tests.support.clients import ipc_stream
from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.imports import put_blob
from tests.support.jobs import ended, run_job, submit_job
from tests.support.lsm import keyed, notes, upsert
from tests.support.s3_proxy import Proxy
from tests.support.server import Server, fresh_name, grant, wait_until


class Lake:
    def __init__(self, server, store, proxy):
        self.server, self.admin, self.store, self.proxy = server, server.admin, store, proxy
        self.root, self.media = store.new_root(), store.new_root()
        self.admin.post("catalogs", name="lake", root=self.root, external_bases=[self.media], **proxy.store.settings)

    def uri(self, table):
        return f"{self.root}/public/{table.rpartition('.')[2]}.lance"

    def put(self, rows, table=None, **options):
        """With pylance, as another program would."""
        table = table or f"lake.public.{fresh_name()}"
        lance.write_dataset(rows, self.uri(table), storage_options=self.store.storage_options, **options)
        return table

    def dataset(self, table):
        return lance.dataset(self.uri(table), storage_options=self.store.storage_options)

    def blobs(self, table, column="media"):
        """As pylance alone reads them, by id."""
        dataset = self.dataset(table)
        rows = dataset.to_table(["id"], with_row_address=True).sort_by("id")
        return [file.read() for file in dataset.take_blobs(column, addresses=rows["_rowaddr"].to_pylist())]


@pytest.fixture(scope="module")
def lake(s3, tmp_path_factory):
    settings = {"S3_TIMEOUT_SECONDS": 60, "LOG_LEVEL": "DEBUG"}
    with Proxy(s3) as proxy, Server(tmp_path_factory.mktemp("lake"), **settings) as server:
        yield Lake(server, s3, proxy)


def test_a_blob_or_range_costs_one_get_and_then_none_until_its_table_is_dropped(lake):
    blobs = [noise(size, size) for size in (1000, 200_000, 5 * 2**20)]  # inline, packed and dedicated
    table = lake.put(clips(blobs))
    assert lake.admin.blob(table, 2, method="HEAD").is_success
    for gets in (1, 0):
        for key, first, last in ((0, 0, 999), (1, 0, 199_999), (2, 3_000_000, 3_000_099)):
            with lake.proxy.recording(f"{table.rpartition('.')[2]}.lance/data/") as requests:
                reply = lake.admin.blob(table, key, {"range": f"bytes={first}-{last}"})
            assert reply.content == blobs[key][first : last + 1]
            if gets:  # finding a small blob reads its data file too
                requests = [each for each in requests if each.method == "GET" and (key == 0 or ".blob" in each.path)]
            assert len(requests) == gets or (key, gets) == (0, 1)

    def files_with_a_blob():
        return [file for file in (lake.server.home / "blob-cache").glob("*/*") if blobs[0] in file.read_bytes()]

    (file,) = files_with_a_blob()
    assert (file.stat().st_mode | file.parent.stat().st_mode) & 0o077 == 0
    assert lake.server.person().blob(table, 0).status_code == 403
    sql.rows(lake.admin, f"DROP TABLE {table}")
    assert not files_with_a_blob()


def test_a_table_that_is_read_through_comes_in_large_blocks_and_a_glance_at_it_does_not(lake):
    blobs = [noise(100_000, key) for key in range(200)]
    table = lake.put(clips(blobs))

    def sizes_fetched(keys):
        with lake.proxy.recording(".blob") as requests:
            assert [lake.admin.blob(table, key).content for key in keys] == [blobs[key] for key in keys]
        spans = [each.range.removeprefix("bytes=").split("-") for each in requests if each.method == "GET"]
        return [int(last) + 1 - int(first) for first, last in spans]

    assert sizes_fetched([50, 150]) == [100_000] * 2
    assert sizes_fetched(range(40)) == [2**20] * 4


def test_a_lone_short_range_is_fetched_alone_and_ranges_that_follow_on_come_in_blocks(lake):
    blob, block, step = noise(5 * 2**20), 2**18, 2**16
    table = lake.put(clips([blob]))
    assert lake.admin.blob(table, 0, method="HEAD").is_success

    def fetched(starts):
        with lake.proxy.recording(".blob") as requests:
            for at in starts:
                assert lake.admin.blob(table, 0, {"range": f"bytes={at}-{at + step - 1}"}).content == blob[at:][:step]
        spans = [each.range.removeprefix("bytes=").split("-") for each in requests if each.method == "GET"]
        return [int(last) + 1 - int(first) for first, last in spans]

    assert fetched([4 * block + 7, 4 * block + 7]) == [step]
    assert fetched(range(8 * block, 11 * block, step)) == [step, block, block, block]


def test_another_machines_erasure_empties_this_ones_cache(lake):
    table, cache = lake.put(clips([b"a face"])), lake.server.home / "blob-cache"
    before = set(cache.glob("*/*"))
    assert lake.admin.blob(table, 0).content == b"a face"
    (file,) = set(cache.glob("*/*")) - before
    lake.server.execute(f"UPDATE catalog_table SET erased_at = CURRENT_TIMESTAMP WHERE full_name = '{table}'")
    wait_until(lambda: not file.exists())


def test_blobs_are_governed_as_in_a_folder(lake):
    table = lake.put(clips([b"north", b"south"]))
    filtered, masked = (
        lake.server.person(grant(table, **rules)) for rules in (NORTH_ONLY, {"masks": {"media": "null"}})
    )
    assert [filtered.blob(table, key).status_code for key in (0, 1)] == [200, 404]
    assert [person.blob(table, 0).status_code for person in (masked, lake.server.person())] == [403, 403]


def test_commits_are_seen_whoever_makes_them(lake):
    table = lake.put(clips([b"a"]))
    assert lake.admin.blob(table, 0).content == b"a"
    assert put_blob(lake.admin, table, b"ours", 0).status_code == 200
    assert lake.admin.blob(table, 0).content == b"ours"
    lake.put(clips([b"theirs", b"too"]), table, mode="overwrite")
    assert len(lake.admin.rows(table)) == 2
    wait_until(lambda: lake.admin.blob(table, 0).content == b"theirs")


def test_an_upload_keeps_the_other_blobs_of_its_row(lake):
    kept, new = noise(200_000), noise(6 * 2**20)
    table = lake.put(pa.table({"id": [0], "media": lance.blob_array([b"old"]), "more": lance.blob_array([kept])}))
    assert put_blob(lake.admin, table, new, 0).status_code == 200
    assert (lake.blobs(table), lake.blobs(table, "more")) == ([new], [kept])


def test_rows_may_point_only_under_the_external_bases(lake):
    inside, outside = f"{lake.media}/a%20clip", f"{lake.media}2/secret"
    lake.store.location(lake.media).files.create("a clip", b"first")
    lake.store.location(outside).files.create("", b"secret")
    table = lake.put(clips([inside, outside]), allow_external_blob_outside_bases=True)
    assert (lake.admin.blob(table, 0).content, lake.admin.blob(table, 1).status_code) == (b"first", 403)
    lake.store.client.put_object(
        Bucket=lake.store.bucket, Key=f"{lake.media.rpartition('/')[2]}/a clip", Body=b"later!"
    )
    assert lake.admin.blob(table, 0).content == b"later!"

    def insert(uri):
        route = f"/v1/table/{table.replace('.', '$')}/insert/"
        return lake.admin.http.post(route, content=ipc_stream(clips([uri], first=2))).status_code

    assert [insert(uri) for uri in (outside, f"{lake.media}/absent", inside)] == [403, 400, 200]
    assert lake.admin.blob(table, 2).content == b"later!"


def test_pylance_reads_what_a_publish_a_clone_and_upkeep_leave(lake):
    admin, blobs = lake.admin, [b"a", noise(200_000)]
    table, clone = lake.put(clips([b"old", blobs[1]])), f"lake.public.{fresh_name()}"
    admin.post(f"tables/{table}/branches", name="draft")
    assert put_blob(admin, table, b"a", 0, branch="draft").status_code == 200
    assert [admin.blob(table, key, branch="draft").content for key in (0, 1)] == blobs
    admin.post(f"tables/{table}/branches/draft/publish", 200)
    admin.delete(f"tables/{table}/branches/draft")
    run_job(admin, "optimize", table)
    admin.post(f"tables/{table}/clones", name=clone, shallow=True)
    assert [admin.blob(clone, key).content for key in (0, 1)] == lake.blobs(clone) == lake.blobs(table) == blobs
    for name in (clone, table):
        admin.delete(f"tables/{name}")
        assert lake.store.keys(lake.uri(name)) == []


def test_no_branch_or_tag_is_left_half_made_when_the_stores_replies_are_lost(lake):
    table = lake.put(customers())
    with lake.proxy.losing_replies():
        lake.admin.post(f"tables/{table}/branches", 503, name="draft")
        lake.admin.post(f"tables/{table}/tags", name="first", version=1)
    lake.admin.post(f"tables/{table}/branches", name="draft")
    assert lake.admin.rows(table, branch="draft") == lake.admin.rows(table, tag="first") == lake.admin.rows(table)
    lake.admin.post(f"tables/{table}/branches", 409, name="draft")


def test_fresh_rows_reach_sql_and_then_the_base_table(lake):
    table = lake.put(keyed(range(4)))
    lake.admin.post(f"tables/{table}/lsm", sharding="bucket", column="id", num_buckets=2)
    remote = lake.admin.connect("lake").open_table(table.rpartition(".")[2])
    upsert(remote, keyed([3, 4], "new"))
    expected = {0: "old", 1: "old", 2: "old", 3: "new", 4: "new"}
    assert notes(sql.rows(lake.admin, f"SELECT id, note FROM {table}")) == notes(lake.admin.rows(table)) == expected
    assert lake.dataset(table).count_rows() == 4
    remote.checkpoint_rte()
    assert notes(lake.dataset(table).to_table()) == expected


def test_a_silent_store_gets_503_and_leaves_threads_for_other_catalogs(lake):
    remote, local = lake.put(clips([b"far"])), lake.server.put(clips([b"near"]))
    admin, count = lake.admin, 80
    assert len(admin.rows(remote)) == 1
    with ThreadPoolExecutor(count) as threads, lake.proxy.silent():
        replies = [threads.submit(admin.http.get, f"/api/v1/tables/{remote}/rows") for _ in range(count)]
        wait_until(lambda: sum(reply.done() for reply in replies) >= count - PLACES * 4)
        assert {reply.result().status_code for reply in replies if reply.done()} == {503}
        assert (len(admin.rows(local)), admin.blob(local, 0).content) == (1, b"near")
    wait_until(lambda: admin.blob(remote, 0).content == b"far")


def test_no_key_is_shown_logged_or_stored_when_the_store_refuses(lake):
    table, keys = lake.put(customers()), (lake.store.access_key, lake.store.secret_key)
    lake.admin.post(f"tables/{table}/rows", rows=[{"id": 100}])
    refusal = f"<Error><Code>SignatureDoesNotMatch</Code><AWSAccessKeyId>{keys[0]}</AWSAccessKeyId></Error>".encode()
    with lake.proxy.answering(lambda request: "/data/" in request.path and (403, refusal)):
        job = ended(lake.admin, submit_job(lake.admin, "optimize", table))
        replies = [lake.admin.http.get(f"/api/v1/tables/{table}/rows"), sql.send(lake.admin, f"SELECT * FROM {table}")]
    assert [job["state"], *(reply.status_code for reply in replies)] == ["failed", 422, 422]
    files = lake.store.location(lake.uri(table)).files
    shown = [job, lake.admin.list_all(f"jobs/{job['id']}/log"), *(reply.text for reply in replies)]
    shown += [lake.server.log.read_text(), *(files.read(path) for path, _ in files.walk())]
    assert not [key for key in keys if key in repr(shown)]
