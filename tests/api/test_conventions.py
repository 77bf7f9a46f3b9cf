import re
import socket
import uuid

import pytest


@pytest.fixture(scope="module")
def openapi(server):
    return server.nobody.get("openapi.json")


def test_no_described_route_answers_without_credentials(server, openapi):
    assert {"/api/v1/policies", "/admin/lance/blob"} <= openapi["paths"].keys()
    for path, operations in openapi["paths"].items():
        address = re.sub(r"\{\w*id\}", str(uuid.uuid4()), path)
        for method in operations:
            assert server.nobody.http.request(method, re.sub(r"\{\w+\}", "1", address)).status_code == 401, path


def test_the_docs_page_loads_nothing_from_another_host(server):
    page = server.nobody.http.get("/api/v1/docs").text
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert assets
    assert all(asset.startswith("/") and server.nobody.http.get(asset).is_success for asset in assets)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "dictionary"),
        (b"{}", "name"),
        (b'{"name": "a", "atributes": {}}', "atributes"),
        (b'{"name": "a/b"}', "a/b"),
        (b'{"name": "\\ud800"}', "surrogate"),
        (b'{"name": "a", "attributes": {"x": NaN}}', "NaN"),
        (b"[" * 100_000, "nested"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_a_bad_body_gets_a_sentence_that_names_the_cause(admin, body, named):
    reply = admin.http.post("/api/v1/users", content=body, headers={"content-type": "application/json"})
    assert (reply.status_code, reply.json()["code"]) == (400, 13)
    assert named in reply.json()["error"]


def test_a_chunked_body_arrives_whole(admin):
    pieces = iter([b'{"name": "chun', b'ked"}'])
    reply = admin.http.post("/api/v1/groups", content=pieces, headers={"content-type": "application/json"})
    assert reply.json()["name"] == "chunked"


def send_raw(server, head, body=b""):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(f"POST /api/v1/groups HTTP/1.1\r\nhost: localhost\r\n{head}\r\n\r\n".encode() + body)
        if body:
            connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


@pytest.mark.parametrize(
    ("framing", "body"),
    [("transfer-encoding: chunked", b'f\r\n{"name": "cut"}\r\n'), ("content-length: 99", b'{"name": "cut"}')],
)
def test_a_body_that_is_cut_off_changes_nothing(server, admin, framing, body):
    send_raw(server, f"x-api-key: {admin.key}\r\ncontent-type: application/json\r\n{framing}", body)
    admin.get("groups/cut", 404)


def test_a_large_body_is_refused_before_it_is_sent(server, admin):
    too_long = f"x-api-key: {admin.key}\r\ncontent-type: application/json\r\ncontent-length: {2**24 + 1}"
    assert b"LANCEGATE_MAX_JSON_BYTES" in send_raw(server, too_long)
    assert b" 401 " in send_raw(server, f"content-length: {2**30}")


def test_an_unknown_route_answers_in_json(admin):
    assert "trailing slash" in admin.get("users/", 404)["error"]
