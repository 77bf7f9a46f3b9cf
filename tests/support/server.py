"""A real ``lancegate serve`` on loopback, and the people who talk to it."""

import os
import random
import secrets
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import lance
import psutil

LANCEGATE = Path(sys.executable).with_name("lancegate")
PASSWORD = "a long test password"
FOR_SERVERS = {"AWS_EC2_METADATA_DISABLED": "true"}  # variables that replace this process's own


def fresh_name(stem="t"):
    return f"{stem}_{secrets.token_hex(4)}"


# Most tests would not use these, and each takes seconds of CPU to start.
NO_SPARES = {"JOB_SPARE_PROCESSES": 0, "SQL_SPARE_PROCESS": 0}


def wait_until(condition, seconds=60):
    """The condition's first true result. The limit only catches hangs: no test asserts a speed."""
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        if result := condition():
            return result
        time.sleep(0.05)
    raise AssertionError(f"{condition} did not come true")


def free_ports(count=3):
    """The first of some free ports in a row, below the range that the kernel hands out."""
    while True:
        first = random.SystemRandom().randrange(10_000, 30_000)
        with suppress(OSError), ExitStack() as held:
            for port in range(first, first + count):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def clean_environment(**settings):
    """This process's environment without its Lancegate or Django settings, plus ``LANCEGATE_<name>`` for each given."""
    dropped = ("LANCEGATE_", "DJANGO_", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | FOR_SERVERS | {f"LANCEGATE_{name}": str(value) for name, value in settings.items()}


def run_command(*arguments, **settings):
    command = [LANCEGATE, *map(str, arguments)]
    return subprocess.run(command, env=clean_environment(**settings), capture_output=True, text=True, timeout=200)


def title(process):
    """What ``ps`` shows."""
    return " ".join(process.cmdline()).strip()


def remove_tree(folder):
    """On disk or on S3."""
    (shutil.rmtree if isinstance(folder, Path) else type(folder).rmtree)(folder)


def grant(table, actions="data:SelectTable", **rules):
    """An allow statement on a table of ``lance.public``, or on any full name or pattern that has a dot."""
    resource = table if "." in table else f"lance.public.{table}"
    return {"effect": "allow", "actions": actions.split(), "resources": [resource], **rules}


class Person:
    def __init__(self, server, name, key, key_id=None):
        self.server, self.name, self.key, self.key_id = server, name, key, key_id
        headers = {"x-api-key": key} if key else {}
        self.http = httpx.Client(base_url=server.url, headers=headers, timeout=120, trust_env=False, verify=False)

    def call(self, method, route, status, body=None, **query):
        reply = self.http.request(method, f"/api/v1/{route}", json=body, params=query or None)
        assert reply.status_code == status, reply.text
        return reply.json() if reply.content else None

    def get(self, route, status=200, **query):
        return self.call("GET", route, status, **query)

    def post(self, route, status=201, **body):
        return self.call("POST", route, status, body)

    def patch(self, route, status=200, **body):
        return self.call("PATCH", route, status, body)

    def delete(self, route, status=204):
        return self.call("DELETE", route, status)

    def list_all(self, route, **query):
        page = self.get(route, **query)
        results = page["results"]
        while page["next"]:
            page = self.http.get(page["next"]).json()
            results += page["results"]
        return results

    def rows(self, table, **query):
        return self.list_all(f"tables/{table}/rows", **query)

    def blob(self, table, key, headers=None, method="GET", **query):
        query = {"table": table, "column": "media", "key_column": "id", "key_value": key} | query
        return self.http.request(method, "/admin/lance/blob", params=query, headers=headers)

    def scoped(self, actions, *tables):
        """The same user, with a new key that is limited to these actions on these tables or patterns."""
        resources = [table if "." in table or table == "*" else f"lance.public.{table}" for table in tables]
        key = self.post(f"users/{self.name}/keys", scope={"actions": actions.split(), "resources": resources})
        return Person(self.server, self.name, key["secret"], key["id"])

    def connect(self, catalog="lance"):
        """The stock LanceDB client, held to loopback."""
        import lancedb

        flight = f"grpc://127.0.0.1:{self.server.port + 1}"
        return lancedb.connect(
            f"db://{catalog}", api_key=self.key, host_override=self.server.url, sql_host_override=flight
        )


class Server:
    """Keyword arguments are settings, without their ``LANCEGATE_`` prefix.

    Under ``pytest --cluster`` it runs on PostgreSQL and Redis, and ``root`` is a ``RemotePath``.
    """

    cluster = None  # the ``Services``, under that switch

    def __init__(self, folder, *options, **settings):
        self.folder, self.options = Path(folder), options
        self.home, self.root, self.log = self.folder / "home", self.folder / "root", self.folder / "server.log"
        self.root.mkdir(parents=True, exist_ok=True)
        if self.cluster is not None:
            self.root, settings = self.cluster.new_root(), self.cluster.new_settings() | settings
        self.port = free_ports()
        self.url = f"{'https' if 'TLS_KEY' in settings else 'http'}://127.0.0.1:{self.port}"
        self.admin = Person(self, "admin", secrets.token_urlsafe(32))
        self.nobody = Person(self, "", None)
        self.settings = {
            "ADMIN_KEY": self.admin.key,
            "ADMIN_PASSWORD": PASSWORD,
            "WEB_WORKERS": 1,
            **NO_SPARES,
            **settings,
        }

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = [LANCEGATE, "serve", "--home", self.home, "--root", self.root, "--port", str(self.port)]
        with self.log.open("a") as log:
            self.log_start = log.tell()
            self.process = subprocess.Popen(
                [*command, *self.options], env=clean_environment(**self.settings), stdout=log, stderr=log
            )
        try:
            wait_until(lambda: self.is_ready() or self.check_no_crash_loop(), 200)
        except BaseException:
            self.crash()
            raise
        return self

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self.nobody.http.get("/readyz").is_success

    def check_no_crash_loop(self):
        since_start = self.log.read_bytes()[self.log_start :].decode(errors="replace")
        assert since_start.count("will be started again") < 3, since_start[-3000:]

    def processes(self, role=None):
        """All of the server's processes, or the one that runs ``lancegate ROLE``."""
        top = psutil.Process(self.process.pid)
        if role is None:
            return [top, *top.children(recursive=True)]
        return [child for child in top.children() if title(child) == f"lancegate {role}"]

    def crash(self):
        """End every process at once, with no chance to tidy up."""
        with suppress(psutil.NoSuchProcess):
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.crash()
            raise

    def execute(self, statement):
        """Straight on the server's database."""
        if url := self.settings.get("DATABASE_URL"):
            from tests.support.postgres import query

            return query(url, statement)
        with closing(sqlite3.connect(self.home / "lancegate.sqlite3", timeout=30, isolation_level=None)) as database:
            return database.execute(statement).fetchall()

    def location(self, table):
        return self.root / "public" / f"{table}.lance"

    def put(self, data, name=None, **options):
        """Write to ``lance.public`` with pylance, as another program would. Returns the table's name."""
        name = name or fresh_name()
        lance.write_dataset(data, self.location(name), **options)
        return name

    def dataset(self, table):
        return lance.dataset(self.location(table))

    def person(self, *statements, password=None, **attributes):
        """A new user with a key, and a policy of the same name that holds these statements."""
        name = fresh_name("user")
        self.admin.post("users", name=name, attributes=attributes, **({"password": password} if password else {}))
        if statements:
            self.admin.post("policies", name=name, users=[name], statements=list(statements))
        key = self.admin.post(f"users/{name}/keys")
        return Person(self, name, key["secret"], key["id"])
