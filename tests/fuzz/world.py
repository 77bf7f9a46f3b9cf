"""Sound requests, and the objects that they name."""

import json
import re
import socket
import uuid
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qsl, quote

from tests.support.clients import ipc_stream
from tests.support.data import clips, picture
from tests.support.kafka import Kafka
from tests.support.lsm import keyed
from tests.support.models import Endpoint
from tests.support.polaris import Polaris
from tests.support.server import fresh_name, grant
from tests.support.sts import guarded_moto

# These say where the server connects to, or which folders it uses. They are never spoilt or generated.
FIXED = (
    *("url", "brokers", "impl", "root", "lance.warehouse", "s3.endpoint", "s3.stsEndpoint", "s3.pathStyle"),
    *("polaris.uri", "polaris.allowed-locations"),
)
ARROW = ipc_stream(keyed([70, 71]))


@dataclass(frozen=True)
class Request:
    method: str
    parts: dict  # "path" is a list, "query" an object, and "body" any JSON, "ARROW" or None

    @classmethod
    def parse(cls, line):
        method, address, body = [*line.split(" ", 2), "null"][:3]
        path, _, query = address.partition("?")
        body = body if body == "ARROW" else json.loads(body)
        return cls(method, {"path": path.split("/"), "query": dict(parse_qsl(query)), "body": body})

    @property
    def path(self):
        return "/".join(quote(part, safe="$").replace(".", "%2E") for part in self.parts["path"])

    def send(self, client):
        body = self.parts["body"]
        content = {"content": ARROW} if body == "ARROW" else {"json": body}
        return client.request(self.method, self.path, params=self.parts["query"], **content)


def sound_requests():
    """By topic."""
    _, *sections = Path(__file__).with_name("sound_requests.txt").read_text().split("\n\n")
    return {title.strip("[]"): list(map(Request.parse, lines)) for title, *lines in map(str.splitlines, sections)}


class World(ExitStack):
    """Makes each ``@word`` when it is first named. Every address is that of something which the tests run."""

    def __init__(self, server, services):
        super().__init__()
        self.server, self.admin, self._services, self._made = server, server.admin, services, {}
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))

    def filled(self, request):
        return replace(request, parts=json.loads(self.fill(json.dumps(request.parts))))

    def fill(self, text):
        return re.sub(r"@([a-z_]+)", lambda found: self[found[1]], text)

    def __getitem__(self, word):
        if word == "new":
            return fresh_name()
        if word in ("bucket", "endpoint", "access_key", "secret_key"):
            return getattr(self._services.s3, word)
        if word not in self._made:
            self._made[word] = getattr(self, word)()
        return self._made[word]

    def forget(self):
        self._made.clear()

    def _named(self, route, **body):
        return self.admin.post(route, name=fresh_name(), **body)["name"]

    def listener(self):
        return f"http://127.0.0.1:{self._listener.getsockname()[1]}/"

    @cached_property
    def _kafka(self):
        return self.enter_context(closing(Kafka()))

    def broker(self):
        return self._kafka.address

    def topic(self):
        return self._kafka.topic()

    def erasure(self):
        """No job runs here, so its receipt is put into the database."""
        made = uuid.uuid4()
        receipt = dict.fromkeys(("id", "job", "user", "time", "table", "table_id", "public_key", "signature"), "a")
        receipt |= dict.fromkeys(("rows", "rows_changed_since", "external_blobs", "audit_records"), 0)
        values = *[made.hex] * 3, "", json.dumps(receipt | {"tables": [], "beyond_reach": []}), "2026-01-01 00:00:00"
        columns = "id, table_id, job_id, sealed, receipt, finished_at"
        self.server.execute(f"INSERT INTO erasure_erasure ({columns}) VALUES {values!r} RETURNING number")
        return str(made)

    def sink(self):
        return self._named("sinks", brokers=[self["broker"]], topic=self["topic"], table=self["table"], enabled=False)

    def polaris(self):
        return self._polaris.settings["polaris.uri"]

    @cached_property
    def _polaris(self):
        return self.enter_context(Polaris())

    def sts(self):
        return self._guard.url

    @cached_property
    def _guard(self):
        return self.enter_context(guarded_moto())

    def lake(self):
        return self._named("catalogs", root=self._services.s3.new_root(), **self._services.s3.settings)

    def table(self):
        name = self.server.put(keyed(range(4)))
        dataset = self.server.dataset(name)
        dataset.tags.create("first", 1)
        dataset.create_branch("dev")
        return name

    def indexed(self):
        name = self.server.put(keyed(range(4)))
        self.server.dataset(name).create_scalar_index("note", "INVERTED")
        return name

    def clips(self):
        return self.server.put(clips([picture(), b"b"]))

    def user(self):
        return self._named("users")

    def group(self):
        return self._named("groups")

    def policy(self):
        return self._named("policies", statements=[grant("other.*")])

    def catalog(self):
        return self._named("catalogs")

    def namespace(self):
        return self.admin.post("namespaces", name=f"lance.{fresh_name()}")["name"].removeprefix("lance.")

    def dropped(self):
        name = self.table()
        table_id = self.admin.get(f"tables/{name}")["id"]
        self.admin.delete(f"tables/{name}")
        return table_id

    def cascaded(self):
        name = self.namespace()
        self.admin.post("tables", name=f"lance.{name}.t", columns=[{"name": "id", "type": "int64"}])
        self.admin.delete(f"namespaces/lance.{name}?cascade=true")
        return name

    def job(self):
        return self.admin.post("jobs", 202, kind="vacuum", table=self["table"])["id"]

    def trigger(self):
        return self._named("triggers", job={"kind": "vacuum", "table": self["table"]})

    def webhook(self):
        return self._named("webhooks", url=self["listener"], events=["job.failed"], enabled=False)

    def view(self):
        query = f"SELECT id FROM {self['table']}"
        return self._named("views", query=query, materialized=True, auto_refresh=False).rpartition(".")[2]

    def model_url(self):
        return self._endpoint.url

    @cached_property
    def _endpoint(self):
        return self.enter_context(Endpoint())

    def model(self):
        return self._named("models", kind="openai", url=self["model_url"], model="m")

    def computed(self):
        name = self.server.put(keyed(range(4)))
        self.admin.post(f"tables/{name}/computed", 202, name="loud", expression="upper(note)")
        return name

    def retriever(self):
        return self._named(
            "retrievers",
            kind="text",
            sql=f"SELECT $word FROM {self['table']}",
            parameters=[{"name": "word", "type": "string"}],
        )

    def upload(self):
        upload = self.admin.post("uploads", table=self["table"])["id"]
        self.admin.http.put(f"/api/v1/uploads/{upload}/files/a.csv", content=b"id,note\n9,a\n").raise_for_status()
        return upload
