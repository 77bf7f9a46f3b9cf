"""The same user, ``x-request-id`` and request write once, on every way in."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pyarrow as pa
import pytest
from pyarrow import flight

from lancegate.client import Session, Unreachable, retries
from tests.support import flight_sql
from tests.support.relay import Relay
from tests.support.server import free_ports, fresh_name, grant, run_command
from tests.support.writes import send, stored


def twice(person, method, route, status, between=lambda: None, **body):
    headers = {"x-request-id": fresh_name()}
    first = person.http.request(method, f"/api/v1/{route}", json=body or None, headers=headers)
    between()
    second = person.http.request(method, f"/api/v1/{route}", json=body or None, headers=headers)
    assert (first.status_code, second.status_code, second.content) == (status, status, first.content), first.text
    return first.json() if first.content else None


def test_each_kind_of_write_in_the_api_gets_its_first_reply(server, admin):
    name = fresh_name()
    table = f"lance.public.{name}"
    twice(admin, "POST", "tables", 201, name=table, columns=[{"name": "id", "type": "int64"}])
    twice(admin, "POST", f"tables/{table}/rows", 201, rows=[{"id": 1}])
    twice(admin, "PATCH", f"tables/{table}/rows", 200, filter="true", expressions={"id": "id + 1"})
    twice(admin, "POST", "sql", 200, sql=f"UPDATE {name} SET id = id + 1")
    twice(admin, "POST", "sql", 200, sql=f"ALTER TABLE {name} ADD COLUMN n INT")
    twice(admin, "POST", f"tables/{table}/tags", 201, name="v")
    assert (stored(server, name).to_pylist(), server.dataset(name).version) == ([{"id": 3, "n": None}], 5)
    twice(admin, "POST", "jobs", 202, kind="optimize", table=table, options={"dry_run": True})
    assert len(admin.list_all("jobs", table=table)) == 1
    twice(admin, "DELETE", f"tables/{table}", 204)


def test_the_stock_clients_get_the_first_reply_to_a_create_and_a_drop(admin):
    name, same = fresh_name(), {"x-request-id": fresh_name()}
    for route, body in (("create", pa.table({"id": [1]})), ("tags/create", {"tag": "v", "version": 1}), ("drop", {})):
        assert send(admin, name, route, body, headers=same) == send(admin, name, route, body, headers=same)


def test_a_secret_that_is_kept_for_a_repeat_is_not_in_the_database(server, admin, stranger):
    key = twice(admin, "POST", f"users/{stranger.name}/keys", 201)
    assert key["secret"] not in str(server.execute("SELECT * FROM catalog_receipt"))


def test_a_repeat_never_gives_another_users_reply_or_an_old_read(server, admin, stranger):
    name = server.put(pa.table({"id": [1], "code": ["a"]}))
    rules = {"row_filter": "id < 5", "masks": {"code": "redact"}}
    person = server.person(grant(name, "data:SelectTable data:InsertTable", **rules))
    same = {"x-request-id": fresh_name()}

    def run(who, sql):
        return who.http.post("/api/v1/sql", json={"sql": sql}, headers=same)

    insert, count = f"INSERT INTO {name} VALUES (2, 'b')", f"SELECT count(*) AS n FROM {name}"
    assert run(person, count).json()["results"] == [{"n": 1}]
    assert [run(who, insert).status_code for who in (admin, stranger, person, person)] == [200, 403, 200, 200]
    assert run(person, count).json()["results"] == [{"n": 3}]
    admin.delete(f"policies/{person.name}")
    assert run(person, count).status_code == 403


def test_a_statement_that_is_repeated_over_flight_writes_once(server, admin):
    name = server.put(pa.table({"id": [0]}))
    command = flight_sql.pack("CommandStatementQuery", f"INSERT INTO {name} VALUES (1)".encode())
    headers = [(b"x-api-key", admin.key.encode()), (b"x-request-id", name.encode())]
    with flight.connect(f"grpc://127.0.0.1:{server.port + 1}") as client:
        replies = [
            client.do_get(flight.Ticket(command), flight.FlightCallOptions(headers=headers)).read_all() for _ in "ab"
        ]
    assert (replies[0], server.dataset(name).count_rows()) == (replies[1], 2)


class LosingReplies(Relay):
    """The server carries each request out, and its first reply never arrives."""

    def answer(self, request):
        reply = self.pass_on(request)
        tries = sum(each.headers["x-request-id"] == request.headers["x-request-id"] for each in self.requests)
        return (200, {"content-length": "100"}, b"cut") if tries == 1 else reply


def test_the_python_client_and_the_command_line_retry_and_write_once(server, admin):
    name = server.put(pa.table({"id": [0], "data": [b""]}))
    with LosingReplies(server.url) as relay, Session(relay.url, admin.key) as session:
        assert session.execute(f"INSERT INTO {name} (id) VALUES (1)")["version"] == 2
        assert session.write_blob(f"lance.public.{name}", "data", b"x", values={"id": 2})["version"] == 3
        command = run_command("sql", f"INSERT INTO {name} (id) VALUES (3)", URL=relay.url, KEY=admin.key)
        assert command.returncode == 0, command.stderr
        assert len(relay.requests) == 6
    assert stored(server, name)["id"].to_pylist() == [0, 1, 2, 3]


def test_only_a_body_that_can_be_read_again_is_sent_again(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0)
    bodies = []

    def busy(request):
        bodies.append(request.read())
        return httpx.Response(503)

    client = retries.RetryingClient(2, transport=httpx.MockTransport(busy))
    for content in (retries.Body(lambda: iter([b"a", b"b"])), iter([b"c"])):
        assert client.call("PUT", "http://127.0.0.1:1/", content=content).status_code == 503
    assert bodies == [b"ab", b"ab", b"ab", b"c"]


def test_an_address_that_has_never_answered_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(retries, "time", None)
    with pytest.raises(Unreachable):
        Session(f"http://127.0.0.1:{free_ports()}", "key").sql("SELECT 1")


def test_if_match_holds_against_every_other_write(server, admin):
    name = server.put(pa.table({"id": [0], "media": [b"old"]}))
    query = {"table": f"lance.public.{name}", "column": "media", "key_column": "id", "key_value": 0}
    for round_ in range(4):
        headers = {"if-match": admin.blob(f"lance.public.{name}", 0).headers["etag"]}
        with ThreadPoolExecutor() as pool:
            update = pool.submit(send, admin, name, "update", {"updates": [["media", f"X'0{round_}'"]]})
            upload = admin.http.put("/admin/lance/blob", params=query, headers=headers, content=b"upload")
        assert upload.status_code == 412 or upload.json()["version"] < update.result()["version"]
