"""One user's load leaves the server to the others. Nothing here is timed: ``benchmarks/fairness.py`` measures."""

import asyncio
import json
import select
import socket
import threading
import time
from concurrent import futures
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pyarrow import flight

from lancegate.core.errors import Throttled
from lancegate.core.processes import visits
from lancegate.core.processes.deadlines import OutOfTime
from lancegate.entrances.flight import messages
from lancegate.entrances.protocol.budgets import within_budget
from lancegate.site.admission import Admission
from tests.support.console import session, submit
from tests.support.server import Server, fresh_name, grant, wait_until
from tests.support.sql import ENDLESS, send, values


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = {"WEB_THREADS": 4, "SQL_PROCESSES": 2, "MAX_QUEUED_REQUESTS_PER_USER": 3, "QUEUE_SECONDS": 100}
    with Server(tmp_path_factory.mktemp("shares"), AUTOPILOT_JOBS=0, **limits) as running:
        yield running


def begin(person, path, body=None):
    """Send a request, and read nothing."""
    data = json.dumps(body).encode() if body else b""
    link = socket.create_connection(("127.0.0.1", person.server.port), timeout=120)
    head = f"{'POST' if body else 'GET'} /api/v1/{path} HTTP/1.1\r\nhost: test\r\nx-api-key: {person.key}\r\n"
    link.sendall(f"{head}content-type: application/json\r\ncontent-length: {len(data)}\r\n\r\n".encode() + data)
    return link


def samples(server, name):
    families = text_string_to_metric_families(server.admin.http.get("/api/v1/metrics").text)
    return {
        tuple(each.labels.values()): each.value for family in families for each in family.samples if each.name == name
    }


def first_answered(links):
    return select.select(links, [], [], 120)[0][0].recv(4096).decode()


def test_a_flood_queues_is_then_refused_and_ends_when_its_clients_leave(server):
    flooder, other = server.person(), server.person()
    key = server.admin.post(f"users/{flooder.name}/keys")["secret"]
    with ExitStack() as open_links:
        links = [open_links.enter_context(begin(flooder, "sql", {"sql": ENDLESS})) for _ in range(3)]
        flooder.key = key  # a second key has no share of its own
        links += [open_links.enter_context(begin(flooder, "sql", {"sql": ENDLESS})) for _ in range(3)]

        refusal = first_answered(links)
        assert refusal.startswith("HTTP/1.1 429")
        assert "retry-after: 1" in refusal
        assert values(other, "SELECT 7") == [7]
        assert all(server.nobody.http.get(path).is_success for path in ("/healthz", "/readyz", "/sign-in"))
        assert flooder.http.post("/api/v1/sql/none/cancel").is_success

    assert wait_until(lambda: send(flooder, "SELECT 1").is_success)
    (used,) = (each for each in server.admin.list_all("usage") if each["user"] == flooder.name)
    assert used["refused"] >= 1
    server.admin.rows(server.put(pa.table({"id": [1]})))  # with no table, the Overview has only first steps
    assert flooder.name in session(server).http.get("/overview").text


def test_a_user_reads_only_so_many_large_results_at_once(server):
    table = server.put(pa.table({"text": pa.array(np.random.default_rng(0).random(2_000_000)).cast(pa.string())}))
    reader, export = server.person(grant(table)), f"tables/{table}/export?format=csv"
    server.admin.call("PUT", f"users/{reader.name}/limits", 200, {"scans": 1})
    with begin(reader, export) as stalled:
        assert first_answered([stalled]).startswith("HTTP/1.1 200")
        assert "the limit scans, which an admin has set" in reader.get(export, 429)["error"]
        assert reader.get(f"tables/{table}/count")["count"] == 2_000_000

    def is_served():
        with begin(reader, export) as link:
            return first_answered([link]).startswith("HTTP/1.1 200")

    assert wait_until(is_served)
    assert wait_until(lambda: any(status == "499" for _, status in samples(server, "lancegate_request_errors_total")))


def test_a_user_runs_only_so_many_ingests_at_once(server):
    rows = pa.table({"id": [1]})
    table = server.put(rows)
    writer = server.person(grant(table, "data:InsertTable"))
    command = messages.Ingest(table=table.split(".")[-1], modes={"if_missing": 2, "if_there": 2}).SerializeToString()
    descriptor = flight.FlightDescriptor.for_command(messages.pack("CommandStatementIngest", command))

    def begin_ingest(person):
        options = flight.FlightCallOptions(timeout=120, headers=[(b"x-api-key", person.key.encode())])
        return client.do_put(descriptor, rows.schema, options)

    with flight.connect(f"grpc://127.0.0.1:{server.port + 1}") as client, futures.ThreadPoolExecutor(6) as threads:
        calls = (begin_ingest(writer) for _ in range(6))  # two run, three wait
        streams = {threads.submit(replies.read): stream for stream, replies in calls}
        refused = streams.pop(next(futures.as_completed(streams)))
        with pytest.raises(flight.FlightUnavailableError, match="You may run 2 at once"):
            refused.close()
        other, _ = begin_ingest(server.admin)
        other.write_table(rows)
        other.close()
        for stream in streams.values():
            stream.write_table(rows)
            stream.done_writing()
    assert server.admin.get(f"tables/{table}/count")["count"] == 7


def test_work_that_outlasts_its_time_budget_stays_in_its_users_share(settings):
    admission, may_end = Admission(), threading.Event()
    account = admission.account("ann")
    account.limits = replace(account.limits, requests=1)

    async def request(handler, seconds):
        visits.current.set(visit := visits.Visit(lambda _: None))
        async with admission.thread(account, visit, is_new=True):
            return within_budget(handler)(SimpleNamespace(deadline=time.monotonic() + seconds, body=None))

    async def story():
        with pytest.raises(OutOfTime):
            await request(lambda _: may_end.wait(60), 1)
        settings.QUEUE_SECONDS = 0
        with pytest.raises(Throttled):
            await request(lambda _: "served", 60)
        settings.QUEUE_SECONDS = 60
        may_end.set()
        return await request(lambda _: "served", 60)

    assert asyncio.run(story()) == "served"


def test_the_lowest_of_a_users_and_their_groups_limits_holds(server):
    person, group, admin = server.person(), fresh_name("group"), server.admin
    admin.post("groups", name=group, users=[person.name])
    admin.call("PUT", f"users/{person.name}/limits", 200, {"sql_seconds": 50})
    console = session(server).http
    console.get(f"/people/groups/{group}/limits")
    assert submit(console, f"/people/groups/{group}/limits", sql_seconds="0.25").status_code == 302

    assert "0.25 seconds (the limit sql_seconds" in send(person, ENDLESS).json()["error"]
    assert admin.get(f"groups/{group}/limits") == {"sql_seconds": 0.25}
    assert "at most the server's own 2" in admin.call("PUT", f"groups/{group}/limits", 400, {"requests": 3})["error"]
    person.call("PUT", f"users/{person.name}/limits", 403, {})
    person.get("usage", 403)


def test_metrics_count_times_and_errors_by_route_and_name_no_table(server):
    table, route = server.put(pa.table({"id": [1], "media": [b"x"]})), "/api/v1/tables/<str:name>/rows"
    before = samples(server, "lancegate_request_seconds_count").get((route,), 0)
    server.admin.rows(table), server.admin.blob(table, 1), server.admin.connect().open_table(table)
    server.person().get(f"tables/{table}/rows", 403)

    counts = samples(server, "lancegate_request_seconds_count")
    assert counts[route,] == before + 2
    assert {("/admin/lance/blob",), ("/v1/table/{id}/describe",)} <= counts.keys()
    assert samples(server, "lancegate_request_errors_total")[route, "403"] == 1
    assert table not in str(counts)
