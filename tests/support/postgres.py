"""A PostgreSQL server of the test's own, on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.server import free_ports, wait_until


class Postgres:
    """``url`` names its first database. ``stop`` is as a crash, and ``start`` brings it back."""

    def __init__(self):
        found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
        self._initdb = next(filter(None, found), None) or pytest.skip("PostgreSQL's initdb is not installed")
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self.port, self.is_running = free_ports(1), False
        self.url = self.url_of("postgres")

    def __enter__(self):
        self._folder = tempfile.mkdtemp()
        if self._user:
            shutil.chown(self._folder, self._user)
        english = ("--locale-provider=icu", "--icu-locale=en-US")  # as most servers sort, and not as SQLite does
        self._run("initdb", "--auth=trust", "--username=lancegate", "--encoding=UTF8", "--no-sync", *english)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [Path(self._initdb).with_name(program), "--pgdata", f"{self._folder}/data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder} -c fsync=off -c max_connections=500"
        self._run("pg_ctl", "start", "--wait", "--log", f"{self._folder}/log", "-o", options)
        self.is_running = True

    def stop(self):
        if self.is_running:
            self._run("pg_ctl", "stop", "--mode=immediate")
        self.is_running = False

    def url_of(self, database):
        return f"postgresql://lancegate@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        query(self.url, f"CREATE DATABASE {name}")
        return self.url_of(name)


@contextmanager
def pgbouncer(server, mode, *more):
    """Gives a function from the URL of one of the server's databases to its URL through the pooler."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(
        "pgbouncer is not installed"
    )
    port = free_ports(1)

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with tempfile.NamedTemporaryFile("w", suffix=".ini") as settings:
        lines = ["[databases]", f"* = host=127.0.0.1 port={server.port} user=lancegate", "[pgbouncer]"]
        lines += ["listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir =", "auth_type = any"]
        lines += [f"pool_mode = {mode}", "default_pool_size = 150", "max_client_conn = 300", *more]
        print(*lines, sep="\n", file=settings, flush=True)
        os.chmod(settings.name, 0o644)
        user = "nobody" if os.geteuid() == 0 else None
        with subprocess.Popen([program, "--quiet", settings.name], user=user) as process:
            try:
                wait_until(listens)
                yield lambda url: url.replace(f":{server.port}/", f":{port}/")
            finally:
                process.kill()


def query(url, statement, *values):
    with pytest.importorskip("psycopg").connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def postgres():
    """Gives the URL of an empty database."""
    with Postgres() as running:
        yield running.url
