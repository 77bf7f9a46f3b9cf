"""The engine's own calls to a store, without a server."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import timedelta

import lance
import pytest

from lancegate.core.errors import Forbidden, InvalidInput, NotFound, TableNotFound, TableUnreadable, Unavailable
from lancegate.core.names import LATEST, At
from lancegate.engine.blobs import block_cache
from lancegate.engine.blobs.blob_objects import LARGEST_WINDOW, ObjectSpan
from lancegate.engine.blobs.blob_sources import vetted_file
from lancegate.engine.blobs.block_cache import BLOCK, LARGE_BLOCK, BlockCache
from lancegate.engine.catalogs import discovery
from lancegate.engine.failures import translated
from lancegate.engine.snapshots import Snapshots
from lancegate.engine.storage import s3_gate
from lancegate.engine.storage.locations import Location
from lancegate.engine.writes import datasets
from tests.support.data import customers, noise
from tests.support.s3_proxy import Proxy
from tests.support.server import wait_until


def with_timeout(location, seconds):
    return replace(location, s3=replace(location.s3, timeout_seconds=seconds))


@pytest.fixture
def proxy(s3):
    with Proxy(s3) as running:
        yield running


@pytest.fixture
def place(proxy):
    return with_timeout(proxy.store.location(proxy.store.new_root()), 60)


def write(location, rows, **options):
    return lance.write_dataset(rows, location.lance_uri, storage_options=location.storage_options, **options)


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_a_folder_and_a_store_answer_alike(request, tmp_path, kind):
    files = (Location(str(tmp_path)) if kind == "folder" else request.getfixturevalue("place")).files
    name = "a b/é%41+?#.bin"
    assert [files.create(name, b"0123456789"), files.create(name, b"other")] == [True, False]
    files.copy(files.uri(name), "a b2/deep/copy")
    assert [files.read("a b2/deep/copy"), files.read("absent")] == [b"0123456789", None]
    assert [files.read_range(name, *span) for span in ((2, 3), (8, 5), (20, 1))] == [b"234", b"89", b""]
    assert (files.facts(name).size, files.facts("a b"), files.facts("absent")) == (10, None, None)
    assert (files.folders(), files.names("a b"), files.names("absent")) == (["a b", "a b2"], [name[4:]], [])
    assert [files.exists(path) for path in (name, "a b", "a")] == [True, True, False]
    assert [files.holds("a b", ".bin"), files.holds("a b2", "copy")] == [True, False]
    with pytest.raises(FileNotFoundError):
        files.copy(files.uri("absent"), "copy")
    files.delete_folder("a b")
    assert [path for path, _ in files.walk()] == ["a b2/deep/copy"]
    files.delete("absent", "a b2/deep/copy")
    assert not list(files.walk())


def test_a_listing_goes_past_its_first_page(place):
    for name in ("a", "b", "c", "d.manifest"):
        place.files.create(f"_versions/{name}", b"")
    assert place.files.holds("_versions", ".manifest")


def test_tables_with_awkward_names_are_found_opened_and_removed(place):
    names = ["100%41", "a b", "a?b#c", "é"]
    for name in names:
        write(place / f"sales/{name}.lance", customers(2))
    assert sorted(discovery.find_tables(place)) == [(("sales", name), f"sales/{name}.lance") for name in names]
    for _, path in discovery.find_tables(place):
        assert Snapshots(2**20, 2**20).get(place / path, LATEST).dataset.count_rows() == 2
        datasets.remove(place / path)
    assert not place.files.exists()


@pytest.mark.parametrize("new_names", [True, False])
def test_each_opening_sees_the_latest_commit(proxy, place, new_names):
    snapshots = Snapshots(2**20, 2**20)
    dataset = write(place, customers(1), enable_v2_manifest_paths=new_names)
    for version in range(2, 12):  # under the old names, 10 sorts before 2
        dataset.update_config({"step": str(version)})
        assert (snapshot := snapshots.get(place, LATEST)).version == version
    with proxy.recording() as requests:
        assert snapshots.get(place, LATEST) is snapshot
    assert len(requests) == (1 if new_names else 2)


def test_tags_branches_cleanups_and_a_table_made_again_are_noticed(place):
    snapshots = Snapshots(2**20, 2**20)

    def rows(**at):
        return snapshots.get(place, At(**at)).dataset.count_rows()

    write(place, customers(1))
    dataset = write(place, customers(1), mode="append")
    dataset.tags.create("good", 1)
    branch = dataset.create_branch("team/draft")
    assert [rows(), rows(version=1), rows(tag="good"), rows(branch="team/draft")] == [2, 1, 1, 2]
    dataset.tags.update("good", 2)
    branch.delete("true")
    assert [rows(tag="good"), rows(branch="team/draft")] == [2, 0]
    dataset.branches.delete("team/draft")
    dataset.cleanup_old_versions(timedelta(0), versions=[1])
    for at in ({"version": 1}, {"branch": "team/draft"}):
        with pytest.raises(NotFound):
            rows(**at)
    datasets.remove(place)
    with pytest.raises(TableNotFound):
        rows()
    write(place, customers(3))
    write(place, customers(4), mode="append")
    assert rows() == 7


def test_a_reader_gives_the_right_bytes_and_reads_ahead_in_bounded_windows(proxy, place):
    content, chunk, chance = noise(12 * 2**20), 2**17, random.Random(0)
    place.files.create("blob", content)
    blob = content[5:-5]
    with closing(ObjectSpan(place.files.uri("blob"), place.s3, 5, len(blob), "").open()) as reader:
        with proxy.recording() as requests:
            pieces = [reader.read(at, min(chunk, len(blob) - at)) for at in range(0, len(blob), chunk)]
        assert b"".join(pieces) == blob
        spans = [tuple(map(int, each.range.removeprefix("bytes=").split("-"))) for each in requests]
        assert len(spans) <= 8
        assert max(last - first for first, last in spans) < LARGEST_WINDOW
        assert sum(last - first + 1 for first, last in spans) == len(blob)
        offset = 0
        for _ in range(40):
            offset = chance.choice([offset, offset, max(offset - 9, 0), chance.randrange(len(blob))]) % len(blob)
            length = min(chance.choice([1, 1000, chunk, 2**20]), len(blob) - offset)
            assert reader.read(offset, length) == blob[offset : offset + length]
            offset += length


@pytest.mark.parametrize(("size", "block"), [(5 * 2**20 + 77, BLOCK), (5000, BLOCK), (5000, None)])
def test_cached_blocks_give_the_stores_bytes_come_what_may_and_fit_the_limit(proxy, place, tmp_path, size, block):
    content, chance, name = noise(size), random.Random(0), "a b/é%41+?#/0.blob"
    place.files.create(name, content)
    cache = BlockCache(tmp_path, 16 * BLOCK)
    blob, blocks = content[5:-5], cache.of_table("table")
    span = ObjectSpan(place.files.uri(name), place.s3, 5, len(blob), "", blocks=blocks, block=block)
    for _ in range(60):
        cache.trim()
        offset = chance.randrange(len(blob))
        length = min(chance.choice([1, 1000, BLOCK, 2**18]), len(blob) - offset)
        assert span.open().read(offset, length) == blob[offset : offset + length]
        assert span.open().read_now(offset, length) in (None, blob[offset : offset + length])
        with suppress(FileNotFoundError):
            assert sum(file.stat().st_size for file in tmp_path.glob("*/*")) <= cache.most_bytes + 2 * BLOCK
            if files := sorted(tmp_path.glob("*/*")):
                damaged = chance.choice(files)
                os.truncate(damaged, min(damaged.stat().st_size, chance.choice([0, 4096, *[BLOCK] * 8])))
    cache.trim()
    span.read(0, 10)
    with proxy.recording() as requests:
        assert span.read(3, 9) == blob[3:12]
    assert not requests
    with proxy.recording() as requests:
        assert span.fetch(3, 9) == blob[3:12]
    assert len(requests) == 1


def test_neighbours_that_are_read_together_fetch_each_block_once(proxy, place, tmp_path, monkeypatch):
    monkeypatch.setattr(block_cache, "FETCH_WAIT_SECONDS", 60)
    content, size, cache = noise(3_000_000), 100_000, BlockCache(tmp_path, 2**30)
    place.files.create("packed", content)
    cache.trim()
    uri, blocks = place.files.uri("packed"), cache.of_table("table")
    spans = [ObjectSpan(uri, place.s3, at, size, "", None, blocks, LARGE_BLOCK) for at in range(0, len(content), size)]
    with proxy.recording() as requests, ThreadPoolExecutor(10) as threads:
        assert b"".join(threads.map(lambda span: span.read(0, size), spans)) == content
    assert len(requests) == 3


def test_an_external_object_must_lie_under_a_base_and_stay_as_it_was(place):
    for name in ("media/a b", "media2/secret"):
        place.files.create(name, b"0123456789")
    base = f"{place.uri}/media"
    for path in ("2/secret", "/../media2/secret", "/%2e%2e/media2/secret", "/..%2Fmedia2/secret", "//a", "/a?b", "/"):
        with pytest.raises(Forbidden):
            vetted_file(base + path, 0, 0, [base], place.s3)
    with pytest.raises(Forbidden):
        vetted_file(f"{base}/a%20b", 0, 0, [base])
    for name, start, size in (("absent", 0, 0), ("a%20b", 8, 3), ("a%20b", 11, 0)):
        with pytest.raises(NotFound):
            vetted_file(f"{base}/{name}", start, size, [base], place.s3)
    source = vetted_file(f"{base}/a%20b", 2, 0, [base], place.s3)
    assert source.open().read(0, source.size) == b"23456789"
    place.files.delete("media/a b")
    place.files.create("media/a b", b"abcdefghij")
    with pytest.raises(FileNotFoundError):
        source.open().read(0, 1)


def test_the_probe_tells_what_a_store_can_do_and_leaves_nothing(proxy, place):
    assert place.probe(write=True)
    denied = 403, b"<Error><Code>AccessDenied</Code></Error>"
    with proxy.answering(lambda request: request.method == "PUT" and denied):
        assert not place.probe(write=True)
    careless = proxy.answering(lambda request: request.method == "PUT" and (200, b""))
    with careless, pytest.raises(InvalidInput, match="conditional writes"):
        place.probe(write=True)
    assert not place.files.exists()


def test_a_silent_store_is_waited_for_once_and_used_again_when_it_answers(proxy, place):
    def answers():
        with suppress(Unavailable):
            return place.files.names() == []

    with proxy.silent():
        with pytest.raises(Unavailable, match="Timeout"):
            with_timeout(place, 0.5).files.names()
        with proxy.recording("list-type") as requests, pytest.raises(Unavailable):
            place.files.facts("unasked")
        assert not requests
    wait_until(answers)
    assert not [request for request in proxy.requests if "unasked" in request.path]


def failing(times, is_meant, status=500, seconds=0):
    """An answer for the proxy, which fails the first few such requests."""
    left = list(range(times))

    def answer(request):
        if left and is_meant(request):
            left.pop()
            time.sleep(seconds)
            return status, b"<Error><Code>%s</Code></Error>" % (b"SlowDown" if status == 503 else b"InternalError")

    answer.left = left
    return answer


@pytest.mark.parametrize(("times", "status", "seconds"), [(4, 500, 0), (4, 503, 0), (1, 500, 3.2)])
def test_routine_failures_are_retried_by_both_clients(proxy, place, times, status, seconds):
    def survives(method, part, work):
        answer = failing(times, lambda request: request.method == method and part in request.path, status, seconds)
        with proxy.answering(answer):
            result = work()
        assert answer.left == []
        return result

    hasty = with_timeout(place, 3 if seconds else 60)
    assert survives("PUT", "/data/", lambda: write(hasty, customers(2))).count_rows() == 2
    if not seconds:
        assert survives("PUT", "_versions", lambda: write(hasty, customers(1), mode="append")).count_rows() == 3
        assert (
            survives(
                "GET", "ours", lambda: hasty.files.create("ours", b"abc") and (hasty / "ours").files.read_part(1, 2)
            )
            == b"bc"
        )
    assert survives("PUT", "later", lambda: hasty.files.create("later", b"x") or hasty.files.read("later") == b"x")


def test_a_slow_store_gets_few_places_until_it_is_quick_again(monkeypatch):
    gate = s3_gate.Gate()
    monkeypatch.setattr(s3_gate, "SLOW_SECONDS", -1)
    for _ in range(s3_gate.SLOW_ANSWERS):
        with gate.passage(is_brief=True):
            pass
    with ExitStack() as calls:
        for _ in range(s3_gate.PLACES_WHILE_SLOW):
            calls.enter_context(gate.passage(is_brief=True))
        with pytest.raises(Unavailable, match="too slow"):
            calls.enter_context(gate.passage(is_brief=True))
        monkeypatch.setattr(s3_gate, "SLOW_SECONDS", 1000)

    def call(number):
        with gate.passage(is_brief=True):
            return number

    with ThreadPoolExecutor(3 * s3_gate.PLACES) as threads:
        assert list(threads.map(call, range(200))) == list(range(200))


@pytest.mark.parametrize(("status", "expected"), [(403, TableUnreadable), (500, Unavailable)])
def test_a_failing_store_is_not_an_empty_one_and_its_reply_is_not_repeated(proxy, place, caplog, status, expected):
    dataset, key = write(place, customers(2)), proxy.store.access_key
    reply = f"<Error><Code>SignatureDoesNotMatch</Code><AWSAccessKeyId>{key}</AWSAccessKeyId></Error>"
    with proxy.answering(lambda _: (status, reply.encode())):
        with pytest.raises(expected) as ours:
            list(discovery.find_tables(place))
        with pytest.raises(expected) as lances, translated():
            dataset.to_table()
    shown = f"{ours.getrepr(style='native')}{lances.getrepr(style='native')}{caplog.text}{place!r}"
    assert "SignatureDoesNotMatch" in shown
    assert key not in shown
    assert proxy.store.secret_key not in shown
