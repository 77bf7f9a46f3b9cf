"""wrk as the client, and nginx on plain files as the yardstick."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from benchmarks._measure import MIB, cpu_seconds
from tests.support.server import free_ports, wait_until

SECONDS, CONNECTIONS = 3, 32

_SCRIPT = """
local prepared, turn = {{}}, 0
function init()
  for line in io.lines("{listing}") do
    local path, range = line:match("(%S+) ?(%S*)")
    local headers = {{["x-api-key"] = "{key}", ["Range"] = range ~= "" and range or nil}}
    prepared[#prepared + 1] = wrk.format("GET", path, headers)
  end
end
function request()
  turn = turn % #prepared + 1
  return prepared[turn]
end
function done(run)
  local failed = run.errors.status + run.errors.read + run.errors.connect
  print(string.format("[%d, %.0f, %d, %d]", run.requests, run.bytes, run.duration, failed))
end
"""
_NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid;
events {{ worker_connections 1024; }}
http {{
  access_log off; sendfile on; keepalive_requests 100000000;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{ listen 127.0.0.1:{port}; root {folder}; }}
}}
"""


@dataclass
class Run:
    requests: int
    size: int
    seconds: float


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or sys.exit(f"This needs {name} installed.")


def load(folder, url, requests, *, key="", connections=CONNECTIONS):
    """Send the (path, Range header or "") pairs in turn for a few seconds."""
    listing, script = folder / "requests.txt", folder / "load.lua"
    listing.write_text("".join(f"{path} {asked}\n" for path, asked in requests))
    script.write_text(_SCRIPT.format(listing=listing, key=key))
    command = [program("wrk"), "-t1", f"-c{connections}", f"-d{SECONDS}s", "--timeout", "30s", "-s", script, url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    count, size, microseconds, failed = json.loads(output.splitlines()[-1])
    if failed:
        sys.exit(f"{failed} requests to {url} failed:\n{output}")
    return Run(count, size, microseconds / 1e6)


@contextmanager
def nginx(folder):
    """Serve the folder with one worker, and give the address and the process."""
    port = free_ports(1)
    (folder / "nginx.conf").write_text(_NGINX.format(folder=folder, port=port))

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            wait_until(listens)
            yield f"http://127.0.0.1:{port}", psutil.Process(process.pid)
        finally:
            process.terminate()


@dataclass(frozen=True)
class Target:
    """A server under load. ``processes`` are those whose CPU time counts."""

    url: str
    processes: list
    key: str = ""

    def measure(self, folder, requests):
        """Requests a second and the CPU for each. For a single request, which is a large blob, MiB instead."""
        is_bulk, before = len(requests) == 1, cpu_seconds(self.processes)
        run = load(folder, self.url, requests, key=self.key, connections=2 if is_bulk else CONNECTIONS)
        done = run.size / MIB if is_bulk else run.requests
        return Rate(done / run.seconds, (cpu_seconds(self.processes) - before) / done * 1e6, run.requests)


@dataclass(frozen=True, order=True)
class Rate:
    per_second: float
    cpu_microseconds: float
    requests: int

    def __str__(self):
        return f"{self.per_second:,.0f}/s, {self.cpu_microseconds:,.0f} µs"


def blob_path(table, key, catalog="lance"):
    return f"/admin/lance/blob?table={catalog}.public.{table}&column=media&key_column=id&key_value={key}"
