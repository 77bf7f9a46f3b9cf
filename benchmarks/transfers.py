"""Upload, import and export, each through a real server over loopback.

A 3 GiB body is sent to ``PUT /admin/lance/blob``, in place of a cell whose row a filter admits, and its last bytes are
read back. A CSV file of 500,000 rows is then imported, from the first byte sent to the end of the job, and exported
again. Memory is the peak growth in resident size of all the server's processes, after one small request of each kind.
"""

import time
from contextlib import contextmanager

from benchmarks._measure import MIB, memory_growth
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.imports import import_files, put_blob
from tests.support.server import Server, grant

BLOB_MIB = 3 * 1024
ROWS = 500_000


def orders(count):
    lines = (
        f"{n};Customer {n % 9973};{n % 99_999:05};{n % 1000},{n % 100:02};{1 + n % 28:02}.{1 + n % 12:02}.2024\n"
        for n in range(count)
    )
    return ("id;name;zip;price;day\n" + "".join(lines)).encode()


@contextmanager
def measured(server, label, amount, unit):
    with memory_growth(server) as growth:
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
    print(f"| {label} | {seconds:.1f} s | {amount / seconds:,.0f} {unit}/s | {growth.mib:.0f} MiB |", flush=True)


def upload(server):
    table, piece = server.put(clips([b"old", b"other"])), noise(MIB)
    writer = server.person(grant(table, "data:SelectTable data:UpdateTable", **NORTH_ONLY))
    writer.http.timeout = None  # the reply comes once the body has been copied into the table
    put_blob(writer, table, b"small", 0).raise_for_status()
    with measured(server, "Upload one 3 GiB blob", BLOB_MIB, "MiB"):
        put_blob(writer, table, (piece for _ in range(BLOB_MIB)), 0).raise_for_status()
    assert writer.blob(table, 0, offset=(BLOB_MIB - 1) * MIB).content == piece


def export(server, table, format):
    with server.admin.http.stream("GET", f"/api/v1/tables/{table}/export?format={format}") as reply:
        assert sum(map(len, reply.raise_for_status().iter_raw()))


def run(folder):
    with Server(folder) as server:
        print("| Work | Time | Rate | Memory added |\n|---|--:|--:|--:|")
        upload(server)
        import_files(server.admin, "few", {"a.csv": orders(100)})
        content = orders(ROWS)
        with measured(server, f"Import {len(content) / MIB:.0f} MiB of CSV with decimal commas", ROWS, "rows"):
            assert import_files(server.admin, "orders", {"a.csv": content})["result"]["rows"] == ROWS
        for format, name in (("parquet", "Parquet"), ("csv", "CSV"), ("jsonl", "JSON Lines")):
            export(server, "few", format)
            with measured(server, f"Export them as {name}", ROWS, "rows"):
                export(server, "orders", format)
