import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.data import NORTH_ONLY, clips, noise, picture, sound
from tests.support.server import Server, grant, remove_tree, wait_until

LARGE = noise(40 * 2**20)


def link_to(person, table, key, status=201, **extra):
    cell = {"table": table, "column": "media", "key_column": "id", "key_value": str(key)}
    return person.post("blob-links", status, **cell | extra).get("url")


def download(person, table):
    query = {"table": table, "column": "media", "key_column": "id", "key_value": 0}
    return person.http.stream("GET", "/admin/lance/blob", params=query)


@pytest.mark.sample
def test_each_caller_gets_only_their_own_blobs(server, admin, stranger):
    name = server.put(clips([b"north", b"south"]))
    analyst = server.person(grant(name, **NORTH_ONLY))
    assert [admin.blob(name, key).content for key in (0, 1)] == [b"north", b"south"]
    assert analyst.blob(name, 0).content == b"north"
    hidden, missing = analyst.blob(name, 1), analyst.blob(name, 7)
    assert (hidden.status_code, hidden.text.replace("'1'", "'7'")) == (404, missing.text)
    assert analyst.blob(name, 1, key_column="_rowid").status_code == 404
    assert (stranger.blob(name, 0).status_code, server.nobody.blob(name, 0).status_code) == (403, 401)
    for column in ("media", "id"):
        assert server.person(grant(name, masks={column: "null"})).blob(name, 0).status_code == 403


@pytest.mark.parametrize(
    ("query", "status", "named"),
    [
        ({"column": ""}, 400, "column"),
        ({"column": "tenant"}, 400, "tenant"),
        ({"key_column": "nope"}, 400, "nope"),
        ({"key_column": "media"}, 400, "key_column"),
        ({"key_value": "1.5"}, 400, "key_value"),
        ({"key_value": "9" * 19}, 400, "key_value"),
        ({"offset": "-1"}, 400, "offset"),
        ({"length": "0"}, 400, "length"),
        ({"version": "latest"}, 400, "version"),
        ({"version": "1", "tag": "a"}, 400, "tag"),
        ({"version": "9"}, 404, "version 9"),
        ({"tag": "../none"}, 404, "../none"),
        ({"branch": "none"}, 404, "none"),
        ({"key_column": "tenant", "key_value": "north"}, 409, "tenant"),
    ],
)
def test_a_mistake_is_named(server, admin, query, status, named):
    reply = admin.blob(server.put(clips([b"a", b"b", b"c"])), 0, **query)
    assert reply.status_code == status
    assert named in reply.json()["error"]


def test_the_type_comes_from_the_first_bytes_and_markup_is_sandboxed(server, admin):
    blobs = {
        "image/png": picture(),
        "audio/wav": sound(),
        "application/pdf": b"%PDF-1.7\n",
        "image/svg+xml": b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg"/>',
        "text/plain; charset=utf-8": b"<html><script>alert(1)</script></html>",
        "application/octet-stream": b"\x01\x02\x03",
    }
    name = server.put(clips(list(blobs.values())))
    replies = [admin.blob(name, key, method="HEAD") for key in range(len(blobs))]
    assert [reply.headers["content-type"] for reply in replies] == list(blobs)
    for reply in replies:
        assert (reply.headers["content-security-policy"], reply.headers["x-content-type-options"]) == (
            "sandbox",
            "nosniff",
        )


@pytest.mark.sample
def test_a_resumed_download_never_splices_two_versions(server, admin):
    name = server.put(clips([b"111111"]))
    old = admin.blob(name, 0).headers["etag"]
    server.dataset(name).merge_insert("id").when_matched_update_all().execute(clips([b"222222"]))
    new = admin.blob(name, 0).headers["etag"]
    replies = [admin.blob(name, 0, {"range": "bytes=3-", "if-range": tag}) for tag in (old, new, f"W/{new}")]
    assert [(each.status_code, each.content) for each in replies] == [(200, b"222222"), (206, b"222"), (200, b"222222")]


@pytest.mark.parametrize("size", [10, 2 * 2**20])
def test_the_etag_outlives_commits_that_leave_the_row_alone(server, admin, size):
    name = server.put(clips([noise(size), b"other"]))
    tag, dataset = admin.blob(name, 0).headers["etag"], server.dataset(name)
    dataset.delete("id = 1")
    dataset.add_columns({"twice": "id * 2"})
    assert admin.blob(name, 0, {"if-none-match": tag}).status_code == 304


@pytest.mark.parametrize("stable_row_ids", [False, True])
def test_no_cache_outlives_a_commit_or_a_recreated_table(server, admin, stable_row_ids):
    name = server.put(clips([b"start"]))
    for turn in range(10):
        remove_tree(server.location(name))
        server.put(
            clips([b"filler"] * turn + [b"made %d" % turn], first=-turn), name, enable_stable_row_ids=stable_row_ids
        )
        assert admin.blob(name, 0).content == admin.blob(name, 0, version=1).content == b"made %d" % turn
        server.put(clips([b"then %d" % turn]), name, mode="overwrite")
        assert admin.blob(name, 0).content == b"then %d" % turn


@pytest.mark.sample
def test_no_cache_outlives_a_moved_tag_or_a_cleaned_version(server, admin):
    name = server.put(clips([b"one"]))
    server.put(clips([b"two"]), name, mode="overwrite")
    dataset = server.dataset(name)
    dataset.tags.create("live", 1)
    assert admin.blob(name, 0, tag="live").content == admin.blob(name, 0, version=1).content == b"one"
    dataset.tags.update("live", 2)
    assert admin.blob(name, 0, tag="live").content == b"two"
    dataset.cleanup_old_versions(retain_versions=1)
    assert admin.blob(name, 0, version=1).status_code == 404


def test_a_row_filter_that_depends_on_the_clock_is_not_cached(server):
    name = server.put(clips([b"brief"]))
    reader = server.person(grant(name, row_filter="to_unixtime(now()) < ${user.until}"), until=int(time.time()) + 8)
    assert reader.blob(name, 0).content == b"brief"
    wait_until(lambda: reader.blob(name, 0).status_code == 404)


def test_simultaneous_requests_each_get_their_own_answer(server):
    blobs = [noise(500, key) for key in range(200)]
    name = server.put(clips(blobs))
    analyst = server.person(grant(name, **NORTH_ONLY))
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda key: analyst.blob(name, key), [*range(200), "bad"]))
    assert [reply.content for reply in replies[:200:2]] == blobs[::2]
    assert [reply.status_code for reply in replies[1::2] + replies[-1:]] == [404] * 100 + [400]


@pytest.mark.local
def test_a_download_outlives_the_cleanup_of_its_version(server, admin):
    name = server.put(clips([LARGE]))
    with download(admin, name) as reply:
        chunks = reply.iter_bytes()
        first = next(chunks)
        server.put(clips([b"new"]), name, mode="overwrite")
        assert server.dataset(name).cleanup_old_versions(retain_versions=1).bytes_removed > len(LARGE)
        assert first + b"".join(chunks) == LARGE


def test_a_file_that_ends_early_is_never_a_complete_body(server, admin):
    name = server.put(clips([LARGE]))
    with download(admin, name) as reply:
        next(server.location(name).rglob("*.blob")).write_bytes(b"")
        with pytest.raises(httpx.TransportError):
            reply.read()


def test_a_link_gives_one_blob_while_its_maker_may_read_it(server, admin, stranger):
    name = server.put(clips([b"north", b"south", b"other"]))
    analyst, anyone = server.person(grant(name, **NORTH_ONLY)), server.nobody.http
    url = link_to(analyst, name, 0)
    assert anyone.get(f"{url}&key_value=2&filename=ü.txt").content == b"north"
    assert anyone.get(url[:-2]).status_code == 401
    link_to(analyst, name, 1, 404)
    link_to(stranger, name, 0, 403)
    link_to(analyst, name, 0, 400, expires_in=10**9)
    server.dataset(name).update({"tenant": "'south'"}, "id = 0")
    assert anyone.get(url).status_code == 404
    admin.delete(f"users/{analyst.name}/keys/{analyst.key_id}")
    assert anyone.get(url).status_code == 401


def test_downloads_are_capped_and_a_hang_up_frees_its_place_and_its_file(tmp_path):
    with Server(tmp_path, MAX_DOWNLOADS_PER_USER=1) as server:
        name = server.put(clips([LARGE, b"small"]))
        with download(server.admin, name):
            assert "LANCEGATE_MAX_DOWNLOADS_PER_USER" in server.admin.blob(name, 0).text
            assert server.admin.blob(name, 1).content == b"small"
            server.admin.post(f"tables/{name}/blobs", 429, column="media", key_column="id", keys=[1])
        wait_until(lambda: not any(".blob" in file.path for each in server.processes() for file in each.open_files()))
        assert server.admin.blob(name, 0).content == LARGE


def test_a_revocation_holds_in_every_web_process(tmp_path):
    with Server(tmp_path, WEB_WORKERS=2) as server:
        name = server.put(clips([b"x"]))
        reader = server.person(grant(name))

        def statuses():
            return {reader.blob(name, 0, {"connection": "close"}).status_code for _ in range(20)}

        assert statuses() == {200}
        server.admin.delete(f"policies/{reader.name}")
        assert statuses() == {403}
        server.admin.delete(f"users/{reader.name}/keys/{reader.key_id}")
        assert statuses() == {401}
