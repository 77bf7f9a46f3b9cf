"""The soak's users. Each function is one round of one kind of work, and runs over and over on a thread of its own."""

import itertools
import time
import uuid
from ipaddress import IPv6Address

import httpx
import pyarrow as pa
from pyarrow import csv, flight

from tests.soak import model
from tests.soak.model import DELETED, Ledger
from tests.support import flight_sql
from tests.support.clients import ipc_stream
from tests.support.data import NORTH_ONLY
from tests.support.server import grant
from tests.support.sql import ARROW

LSM_KEYS = 48
UPSERT = {"on": "id", "when_matched_update_all": "true", "when_not_matched_insert_all": "true"}
KILLED = "The SQL engine crashed"  # not a 503, so that clients do not send such a statement again
VACUUM = {"retain_last": 1, "grace_minutes": 0.5}


class NoAnswer(Exception):
    """The server is away or says to try again, which a fault excuses. Any other error is a finding."""


class Clients:
    def __init__(self, server, kafka):
        self.server, self.admin, self.kafka = server, server.admin, kafka
        self.ledgers = {
            name: Ledger(is_atomic=name != "fresh") for name in ("plain", "fresh", "staged", "sunk", "clips")
        }
        self.jobs, self.served, self.is_over = [], [], False
        self._ids, self._steps, self._labels = itertools.count(0, 4), itertools.count(), itertools.count(1)
        self._upkeep = itertools.cycle(
            [("checkpoint", "fresh", {}), ("index", "plain", {"column": "id"})]
            + [
                (kind, name, options)
                for name in self.ledgers
                for kind, options in (("optimize", {}), ("vacuum", VACUUM))
            ]
        )
        for name in self.ledgers:
            ids = self._new_ids(name) if name != "fresh" else []
            first = model.clips(ids) if name == "clips" else model.rows(ids)
            reply = self.admin.http.post(f"/v1/table/{name}/create", content=ipc_stream(first))
            assert reply.is_success, reply.text
            self.ledgers[name].acknowledges(ids, 0)
        self.admin.post("tables/fresh/lsm", sharding="bucket", column="id", num_buckets=2)
        self.topic = kafka.topic(partitions=2)
        self.admin.post(
            "sinks", name="sink", brokers=[kafka.address], topic=self.topic, table="sunk", commit_seconds=0.5
        )
        self.analyst = server.person(grant("lance.public.*", masks={"email": "redact"}, **NORTH_ONLY))
        self.rounds = [
            *(self.change_rows, self.insert_by_sql, self.upsert, self.add_blobs, self.publish, self.produce),
            *(self.import_file, self.keep_up, self.query, self.select, self.select_by_flight, self.download),
        ]

    def _new_ids(self, table):
        ids = range(first := next(self._ids), first + 4)
        self.ledgers[table].tries(ids, 0)
        return ids

    def _ask(self, path, method="POST", *, person=None, also=(), headers=None, **request):
        """Each of the analyst's requests claims an address of its own, by which its audit record can be found."""
        label = str(IPv6Address("2001:db8::") + next(self._labels))
        headers = (headers or {}) | ({"x-forwarded-for": label} if person is self.analyst else {})
        try:
            reply = (person or self.admin).http.request(method, path, headers=headers, **request)
        except httpx.TimeoutException as error:
            raise AssertionError(f"{path} hung") from error
        except httpx.TransportError as error:
            raise NoAnswer(repr(error)) from error
        if person is self.analyst:
            assert not any(word in reply.content for word in model.HIDDEN), f"{path} showed a hidden value"
            if reply.is_success:
                self.served.append(label)
        if reply.status_code in (429, 503) or (reply.status_code == 400 and KILLED in reply.text):
            raise NoAnswer(reply.text)
        assert reply.is_success or reply.status_code in also, f"{path}: {reply.status_code} {reply.text[:300]}"
        return reply

    def _insist(self, *arguments, **request):
        """As the stock clients retry: the same request, with the same id."""
        request["headers"] = {"x-request-id": str(uuid.uuid4())}
        while True:
            try:
                return self._ask(*arguments, **request)
            except NoAnswer:
                self._pause()

    def _pause(self):
        if self.is_over:
            raise NoAnswer("The soak is over.")
        time.sleep(0.5)

    def _write(self, table, ids, step, ask, path, **request):
        self.ledgers[table].tries(ids, step)
        ask(path, **request)
        self.ledgers[table].acknowledges(ids, step)

    def change_rows(self, chance):
        ids = self._new_ids("plain")
        where = {"predicate": f"id >= {ids.start} AND id < {ids.stop}"}
        self._write("plain", ids, 0, self._insist, "/v1/table/plain/insert", content=ipc_stream(model.rows(ids)))
        raised = where | {"updates": [["step", "step + 1"]]}
        self._write("plain", ids, 1, self._insist, "/v1/table/plain/update", json=raised)
        if chance.random() < 0.5:
            self._write("plain", ids, DELETED, self._insist, "/v1/table/plain/delete", json=where)

    def insert_by_sql(self, chance):
        ids = self._new_ids("plain")
        values = ", ".join(str(tuple(row.values())) for row in model.rows(ids).to_pylist())
        self._write("plain", ids, 0, self._insist, "/api/v1/sql", json={"sql": f"INSERT INTO plain VALUES {values}"})

    def upsert(self, chance):
        ids, step = chance.sample(range(LSM_KEYS), 4), next(self._steps)
        content = ipc_stream(model.rows(ids, step))
        self._write("fresh", ids, step, self._ask, "/v1/table/fresh/merge_insert", params=UPSERT, content=content)

    def add_blobs(self, chance):
        ids = self._new_ids("clips")
        self._write("clips", ids, 0, self._insist, "/v1/table/clips/insert", content=ipc_stream(model.clips(ids)))
        time.sleep(1)  # the disk is small

    def publish(self, chance):
        """The ledger hears of the rows only when the publish begins, so main must not show them before."""
        ids = range(first := next(self._ids), first + 4)
        branch, branches = f"b{first}", "/api/v1/tables/staged/branches"
        self._ask(branches, json={"name": branch})
        self._insist("/v1/table/staged/insert", params={"branch": branch}, content=ipc_stream(model.rows(ids)))
        self._write("staged", ids, 0, self._insist, f"{branches}/{branch}/publish", json={"unique_key": ["id"]})
        self._insist(f"{branches}/{branch}", "DELETE", also=[404])

    def produce(self, chance):
        ids = self._new_ids("sunk")
        self.kafka.send(self.topic, model.rows(ids).to_pylist(), partition=chance.randrange(2))
        while (
            self._ask("/api/v1/tables/sunk/rows", "GET", params={"filter": f"id = {ids[-1]}"}).json()["results"] == []
        ):
            self._pause()
        self.ledgers["sunk"].acknowledges(ids, 0)

    def _job(self, kind, table, options):
        job = self._ask("/api/v1/jobs", json={"kind": kind, "table": table, "options": options}).json()
        self.jobs.append(job["id"])
        while job["state"] in ("queued", "running"):
            self._pause()
            job = self._insist(f"/api/v1/jobs/{job['id']}", "GET").json()
        if job["state"] != "succeeded":
            raise NoAnswer(f"{kind}: {job['error']}")

    def import_file(self, chance):
        ids, text = self._new_ids("plain"), pa.BufferOutputStream()
        csv.write_csv(model.rows(ids), text)
        upload = self._ask("/api/v1/uploads", json={"table": "plain"}).json()["id"]
        self._insist(f"/api/v1/uploads/{upload}/files/rows.csv", "PUT", content=text.getvalue().to_pybytes())
        self._job("import", "plain", {"upload": upload})
        self.ledgers["plain"].acknowledges(ids, 0)

    def keep_up(self, chance):
        self._job(*next(self._upkeep))

    def _read(self, chance, read):
        table, person = chance.choice(list(self.ledgers)), chance.choice([self.admin, self.analyst])
        self.check(table, person, read)

    def check(self, table, person, read):
        before = self.ledgers[table].acknowledged()
        found = read(table, person)
        try:
            self.ledgers[table].check(found, before, lambda number: person is self.admin or number % 2 == 0)
        except AssertionError as error:
            raise AssertionError(f"{table}: {error}") from None

    def by_query(self, table, person):
        body = {"k": 10**6, "vector": [], "columns": model.SCHEMA.names}
        return pa.ipc.open_file(self._ask(f"/v1/table/{table}/query", person=person, json=body).content).read_all()

    def _by_sql(self, table, person):
        reply = self._ask("/api/v1/sql", person=person, headers=ARROW, json={"sql": _select(table)})
        return pa.ipc.open_stream(reply.content).read_all()

    def _by_flight(self, table, person):
        ticket = flight.Ticket(flight_sql.pack("CommandStatementQuery", _select(table).encode()))
        options = flight.FlightCallOptions(timeout=120, headers=[(b"x-api-key", person.key.encode())])
        try:
            with flight.connect(f"grpc://127.0.0.1:{self.server.port + 1}") as client:
                found = client.do_get(ticket, options).read_all()
        except flight.FlightError as error:
            if not isinstance(error, flight.FlightUnavailableError) and KILLED not in str(error):
                raise
            raise NoAnswer(str(error)) from error
        assert person is self.admin or not any(word in ipc_stream(found) for word in model.HIDDEN)
        return found

    def query(self, chance):
        self._read(chance, self.by_query)

    def select(self, chance):
        self._read(chance, self._by_sql)

    def select_by_flight(self, chance):
        self._read(chance, self._by_flight)

    def download(self, chance):
        number, person = (
            chance.choice(list(self.ledgers["clips"].acknowledged())),
            chance.choice([self.admin, self.analyst]),
        )
        start = chance.choice([0, 100])
        query = {"table": "clips", "column": "media", "key_column": "id", "key_value": number}
        headers = {"range": f"bytes={start}-"} if start else {}
        reply = self._ask("/admin/lance/blob", "GET", person=person, params=query, headers=headers, also=[404])
        if person is self.analyst and number % 2:
            assert reply.status_code == 404, f"the hidden blob {number} was served"
        else:
            assert reply.content == model.blob(number)[start:], f"the blob {number} differs: {reply.status_code}"


def _select(table):
    return f"SELECT {', '.join(model.SCHEMA.names)} FROM {table}"
