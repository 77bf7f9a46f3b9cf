"""docker/compose.yaml without Docker: its commands and settings as plain processes on loopback, a home for each."""

import json
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import lance
import psutil
import pytest

from tests.support.postgres import Postgres, query
from tests.support.remote_paths import RemotePath
from tests.support.server import (
    LANCEGATE,
    NO_SPARES,
    PASSWORD,
    Person,
    clean_environment,
    free_ports,
    fresh_name,
    wait_until,
)

FILE = Path(__file__).parents[2] / "docker" / "compose.yaml"
SECRETS = ("SECRET_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY")


def compose_config(**variables):
    program = shutil.which("docker-compose") or pytest.skip("docker-compose is not installed")
    command = [program, "--file", FILE, "--env-file", "/dev/null", "config", "--format", "json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=100)


class Deployment(ExitStack):
    """Two of each of web, worker and scheduler. ``one`` and ``other`` are the admin at each web server."""

    def __init__(self, folder, store):
        super().__init__()
        self.folder, self.store, self.processes = folder, store, []

    def start(self):
        for module in ("psycopg", "redis"):
            pytest.importorskip(module)
        if shutil.which("redis-server") is None:
            pytest.skip("redis-server is not on PATH")
        variables = {name: secrets.token_hex(24) for name in (*SECRETS, "ADMIN_KEY")} | {"ADMIN_PASSWORD": PASSWORD}
        variables |= {"S3_ACCESS_KEY": self.store.access_key, "S3_SECRET_KEY": self.store.secret_key}
        config = compose_config(**variables).stdout
        self.postgres = self.enter_context(Postgres())
        query(self.postgres.url, "CREATE DATABASE lancegate")
        self.database, port = self.postgres.url_of("lancegate"), free_ports(5)
        self.root = RemotePath(f"s3://lancegate/{fresh_name()}", self.store)
        here = {
            "postgres:5432": f"127.0.0.1:{self.postgres.port}",
            "redis:6379": f"127.0.0.1:{port + 4}",
            "http://s3:8333": self.store.endpoint,
            "s3://lancegate/lance": self.root,
            "0.0.0.0": "127.0.0.1",
        }
        for there, address in here.items():
            config = config.replace(there, address)
        self.services = json.loads(config)["services"]

        self._start("redis", "--bind", "127.0.0.1", "--port", port + 4)
        for name in ("bucket", "migrate"):
            assert self._start(name).wait(200) == 0, self.logs()
            self.processes.pop()
        ports = {"web": [port, port + 3], "flight": [port + 1], "writer": [port + 2]}
        for name, service in self.services.items():
            if "migrate" in service.get("depends_on", ()):
                for each in ports.get(name, [None, None] if name in ("worker", "scheduler") else [None]):
                    self._start(name, *(["--port", each] if each else []))
        self.one, self.other = (
            Person(SimpleNamespace(url=f"http://127.0.0.1:{each}", port=port), "admin", variables["ADMIN_KEY"])
            for each in ports["web"]
        )
        wait_until(self.is_ready, 250)
        return self

    def environment(self, name):
        home = self.folder / fresh_name(name)
        return (
            clean_environment(HOME=home, WEB_WORKERS=1, **NO_SPARES, S3_TIMEOUT_SECONDS=60)
            | self.store.environment
            | self.services[name].get("environment", {})
        )

    def _start(self, name, *more):
        service = self.services[name]
        entry = service.get("entrypoint") or ([LANCEGATE] if "build" in service else [])
        command = [sys.executable if word == "python" else str(word) for word in (*entry, *service["command"], *more)]
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(command, env=self.environment(name), cwd=self.folder, stdout=log, stderr=log)
        self.processes.append(process)
        self.callback(_kill, process)
        return process

    def logs(self):
        return "\n".join(f"{log.name}: {log.read_text()[-2000:]}" for log in self.folder.glob("*.log"))

    def is_ready(self):
        assert all(process.poll() is None for process in self.processes), self.logs()
        with suppress(httpx.TransportError):
            is_whole = all(admin.http.get("/readyz").is_success for admin in (self.one, self.other))
            metrics = is_whole and self.one.http.get("/api/v1/metrics").text
            return metrics and all(f'role="{role}"}} 2.0' in metrics for role in ("worker", "scheduler"))

    def put(self, rows):
        name = fresh_name()
        lance.write_dataset(rows, self.root / f"public/{name}.lance", storage_options=self.store.storage_options)
        return name

    def dataset(self, table):
        """With pylance alone."""
        return lance.dataset(self.root / f"public/{table}.lance", storage_options=self.store.storage_options)


def _kill(process):
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()
