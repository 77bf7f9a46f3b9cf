"""Each stated limit at its default, just under and far over, on a server whose memory is capped."""

import itertools
import resource
import socket
from contextlib import ExitStack
from urllib.parse import urlencode

import pyarrow as pa
import pytest

from tests.fuzz.harm import cap_memory, no_harm_to
from tests.support import sql
from tests.support.clients import post
from tests.support.console import try_password
from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.server import PASSWORD, Server, grant, wait_until

MIB, GIB = 2**20, 2**30


@pytest.fixture(scope="module")
def table(fuzzed):
    return fuzzed.put(customers(4))


@pytest.fixture(scope="module")
def analyst(fuzzed, table):
    return fuzzed.person(grant(table, "data:*", **NORTH_ONLY))


@pytest.fixture
def fresh(tmp_path):
    """A server for one test, since allocators keep what a large load took and the next test would be charged for it."""
    with Server(tmp_path) as server:
        cap_memory(server)
        with no_harm_to(server):
            yield server


def open_request(person, line, **headers):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(120)
    connection.connect(("127.0.0.1", person.server.port))
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in (headers | {"x_api_key": person.key}).items()]
    connection.sendall("\r\n".join([f"{line} HTTP/1.1", "host: 127.0.0.1", *lines, "", ""]).encode())
    return connection


def reply_on(connection):
    with connection:
        return b"".join(iter(lambda: connection.recv(4096), b"")).decode()


@pytest.mark.parametrize("kind", ["application/json", "Application/JSON", "application/*", "*/*"])
def test_a_json_body_holds_16_mib_whatever_it_is_called(fuzzed, table, kind):
    for route, body in (("/api/v1/sql", b'{"sql": "SELECT 1"}'), (f"/v1/table/{table}/count_rows", b"{}")):
        assert fuzzed.admin.http.post(route, content=body.ljust(16 * MIB), headers={"content-type": kind}).is_success
        if kind != "application/json":
            over = fuzzed.admin.http.post(route, content=body.ljust(16 * MIB + 1), headers={"content-type": kind})
            assert "LANCEGATE_MAX_JSON_BYTES" in over.text


def test_a_body_far_over_its_limit_is_refused_before_it_is_sent(fuzzed, table):
    for kind, size, setting in (
        ("json", GIB, "JSON"),
        ("octet-stream", 64 * GIB + 1, "UPLOAD"),
        ("x", 2**62, "UPLOAD"),
    ):
        line = f"POST /v1/table/{table}/insert"
        connection = open_request(fuzzed.admin, line, content_type=f"application/{kind}", content_length=size)
        assert f"LANCEGATE_MAX_{setting}_BYTES" in reply_on(connection)


@pytest.mark.long
def test_a_user_holds_1024_downloads_open_and_no_more(fresh):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    name = fresh.put(clips([noise(40 * MIB)]))
    reader = fresh.person(grant(name))
    line = "GET /admin/lance/blob?" + urlencode({"table": name, "column": "media", "key_column": "id", "key_value": 0})
    with ExitStack() as held:
        statuses = [held.enter_context(open_request(reader, line)).recv(12)[-3:] for _ in range(3000)]
        assert statuses == [b"200"] * 1024 + [b"429"] * 1976
        assert fresh.admin.blob(name, 0).is_success
    wait_until(lambda: reader.blob(name, 0).is_success)


def padded(size):
    return "id = 0 AND tenant <> '" + "a" * (size - 23) + "'"


def listed(size):
    return f"id IN (0{''.join(f',{number}' for number in range(10**6, 10**6 + (size - 9) // 8))})"


def nested(levels):
    return "(" * levels + "id = 0" + ")" * levels


def chained(operators):
    return " OR ".join(["id = 0", *(f"id = {100 + number}" for number in range((operators - 1) // 2))])


@pytest.mark.parametrize(
    ("shape", "under", "far_over", "setting"),
    [
        (padded, 4 * MIB - 100, 15 * MIB, "BYTES"),
        pytest.param(listed, 4 * MIB - 100, 15 * MIB, "BYTES", marks=pytest.mark.long),
        (nested, 63, 1_000_000, "DEPTH"),
        (chained, 999, 400_000, "OPERATORS"),
    ],
)
def test_a_filter_or_statement_works_just_under_a_limit_and_is_refused_far_over(
    fuzzed, table, analyst, shape, under, far_over, setting
):
    for person in (fuzzed.admin, analyst):
        assert post(person, table, "count_rows", predicate=shape(under)).json() == 1
        assert sql.values(person, f"SELECT id FROM {table} WHERE {shape(under)}") == [0]
    text = shape(far_over)
    for reply in (
        post(analyst, table, "delete", predicate=text),
        sql.send(analyst, f"DELETE FROM {table} WHERE {text}"),
        fuzzed.admin.http.post("/api/v1/policy-previews", json={"statements": [grant(table, row_filter=text)]}),
    ):
        assert f"LANCEGATE_MAX_FILTER_{setting}" in reply.text


@pytest.mark.long
def test_an_upload_larger_than_the_memory_cap_is_stored(fuzzed):
    batch, count = pa.record_batch({"raw": [noise(2**16, seed) for seed in range(64)]}), 640
    name = fuzzed.put(pa.table(batch[:0]))
    head, end = batch.schema.serialize().to_pybytes(), b"\xff\xff\xff\xff\0\0\0\0"
    pieces = itertools.chain([head], [batch.serialize().to_pybytes()] * count, [end])
    assert fuzzed.admin.http.post(f"/v1/table/{name}/insert", content=pieces, timeout=900).is_success
    assert fuzzed.dataset(name).count_rows() == 64 * count
    fuzzed.admin.delete(f"tables/{name}")


@pytest.mark.long
def test_a_query_has_2_gib_and_60_seconds(fuzzed):
    kept = "SELECT count(DISTINCT repeat(CAST(value AS text), 125)) FROM generate_series(10000001, {})"  # 1 kB a row
    assert sql.values(fuzzed.admin, kept.format(10_400_000)) == [400_000]
    assert "LANCEGATE_SQL_MEMORY_BYTES" in sql.refusal(fuzzed.admin, kept.format(99_999_999), 413)
    assert "LANCEGATE_SQL_SECONDS" in sql.refusal(fuzzed.admin, sql.ENDLESS)


@pytest.mark.long
def test_ten_sign_ins_may_fail_in_a_minute(fuzzed):
    name = fuzzed.person(password=PASSWORD).name
    assert all("is wrong" in try_password(fuzzed, name, "wrong").text for _ in range(9))
    assert try_password(fuzzed, name, PASSWORD).status_code == 302
    assert "is wrong" in try_password(fuzzed, name, "wrong").text
    assert all("LANCEGATE_MAX_FAILED_SIGN_INS" in try_password(fuzzed, name, PASSWORD).text for _ in range(100))
