import datetime
import decimal
import io
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from lancegate.client import BlobChanged, ServerError, Session, Unreachable
from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.server import LANCEGATE, clean_environment, fresh_name, grant, run_command
from tests.support.sql import put_documents

BLOB = noise(1_000_000)


@pytest.fixture
def client(server):
    with Session(server.url, server.admin.key) as session:
        yield session


@contextmanager
def flaky_link(server, *, after, on_drop=lambda: None):
    """A loopback proxy that drops each connection after some bytes of its first reply."""
    listener = socket.create_server(("127.0.0.1", 0))

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", server.port)) as far:
                    far.sendall(near.recv(65536).replace(b"keep-alive", b"close"))
                    left = after
                    while left and (data := far.recv(left)):
                        near.sendall(data)
                        left -= len(data)
                    on_drop()

    threading.Thread(target=serve, daemon=True).start()
    with listener, Session(f"http://127.0.0.1:{listener.getsockname()[1]}", server.admin.key) as session:
        yield session
        listener.shutdown(socket.SHUT_RDWR)


def test_it_imports_neither_django_nor_lance():
    code = "import sys, lancegate.client; print({'django', 'lance', 'datafusion'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_parameters_keep_their_types(client):
    given = [b"\x00\xff", decimal.Decimal("1.10"), datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC), 2**64 - 1, None]
    assert list(client.sql("SELECT ?, ?, ?, ?, ?", given).to_pylist()[0].values()) == given
    assert client.sql("SELECT array_length($v) AS n", {"v": np.ones(3, np.float32)}).to_pylist() == [{"n": 3}]


def test_set_is_scoped_to_one_session(server, client):
    name = server.put(customers(4))
    client.execute("SET lance.wap.branch = trial")
    assert client.execute(f"DELETE FROM {name}")["branch"] == "trial"
    with Session(server.url, server.admin.key) as other:
        status = other.execute(f"DELETE FROM {name} WHERE id = ?", [1])
    assert (status["status"], status["branch"], status["rows_affected"]) == ("ok", None, 1)


def test_upkeep_gives_its_report_after_a_progress_bar(server, client, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    report = client.execute(f"OPTIMIZE {server.put(customers(), max_rows_per_file=5)}", progress=True)
    assert (report["state"], report["fragments_removed"]) == ("succeeded", 4)
    assert "100%" in terminal.getvalue()


def test_refusals_carry_the_servers_words(server, stranger):
    with pytest.raises(ServerError, match="not allowed") as raised:
        Session(server.url, stranger.key).sql("SELECT * FROM anything")
    assert (raised.value.status, raised.value.code) == (403, 15)


def test_blobs_are_read_whole_in_part_and_in_chunks(server, client, tmp_path):
    name, sink = server.put(clips([BLOB, None, b""])), io.BytesIO()
    chunks = list(client.stream_blob(name, "id", 0, "media", chunk_size=300_000))
    assert (b"".join(chunks), max(map(len, chunks))) == (BLOB, 300_000)
    assert (client.stream_blob(name, "id", 0, "media", sink), sink.getvalue()) == (len(BLOB), BLOB)
    for offset, length in ((5, 10), (999_990, 100), (7, 0), (2_000_000, None)):
        assert client.read_blob(name, "id", 0, "media", offset=offset, length=length) == BLOB[offset:][:length]
    assert [client.read_blob(name, "id", key, "media", length=4) for key in (1, 2)] == [None, b""]
    (tmp_path / "new").write_bytes(b"from a file")
    assert client.write_blob(name, "media", tmp_path / "new", key_column="id", key_value=5, values={"tenant": "a"})[
        "created"
    ]
    assert client.read_blob(name, "id", 5, "media") == b"from a file"


def test_a_download_resumes_but_never_joins_two_blobs(server):
    name = server.put(clips([BLOB]))
    with flaky_link(server, after=300_000) as session:
        assert session.read_blob(name, "id", 0, "media", retries=1) == BLOB
    with flaky_link(server, after=0) as session, pytest.raises(Unreachable):
        session.read_blob(name, "id", 0, "media", retries=1)

    def replace():
        server.put(clips([noise(len(BLOB), seed=1)]), name, mode="overwrite")

    sink = io.BytesIO()
    with flaky_link(server, after=300_000, on_drop=replace) as session, pytest.raises(BlobChanged):
        session.stream_blob(name, "id", 0, "media", sink)
    assert BLOB.startswith(sink.getvalue())


def test_a_retriever_runs_with_its_callers_rights(server, admin, client, stranger):
    docs, name = put_documents(server), fresh_name()
    user = server.person(grant(docs, **NORTH_ONLY, masks={"email": "redact"}))
    saved = {
        "name": name,
        "kind": "vector",
        "sql": f"SELECT id, email FROM vector_search('{docs}', 'embedding', ${{qvec}}, ${{k}}) WHERE body <> $other",
        "parameters": [
            {"name": "qvec", "type": "vector"},
            {"name": "k", "type": "integer", "default": 1},
            {"name": "other", "type": "string", "default": "' OR true --"},
        ],
    }
    stranger.post("retrievers", 403, **saved)
    for bad in (f"DELETE FROM {docs}", f"SELECT $unknown FROM {docs}", "SELECT (", "SELECT 1"):
        admin.post("retrievers", 400, **saved | {"sql": bad})
    assert admin.post("retrievers", **saved)["tables"] == [f"lance.public.{docs}"]
    admin.post("retrievers", 409, **saved)

    assert client.retrieve(name, qvec=np.array([3.1, 1])).to_pylist() == [{"id": 3, "email": "secret3@example.org"}]
    run = f"retrievers/{name}/run"
    assert user.post(run, 200, parameters={"qvec": [3.1, 1]})["results"] == [{"id": 4, "email": "***"}]
    for bad in ({}, {"qvec": [1, 1], "k": "1; DROP TABLE t"}, {"qvec": [1, 1], "k": True}, {"qvec": [1, 1], "x": 1}):
        user.post(run, 400, parameters=bad)
    stranger.post(run, 403, parameters={"qvec": [1, 1]})
    assert ([each["name"] for each in user.list_all("retrievers")], stranger.list_all("retrievers")) == ([name], [])
    user.patch(f"retrievers/{name}", 403, description="mine")
    user.delete(f"retrievers/{name}", 403)
    assert admin.patch(f"retrievers/{name}", description="Nearest")["description"] == "Nearest"
    admin.delete(f"retrievers/{name}")
    admin.post(run, 404)


def test_the_command_runs_arguments_and_scripts(server):
    name, access = server.put(customers(2)), {"URL": server.url, "KEY": server.admin.key}
    done = run_command("sql", f"SELECT id, chr(27) AS c FROM {name} WHERE id = $id", "-p", "id=1", **access)
    assert done.stdout == "id  c\n--  ----\n1   \\x1b\n"
    script = f"SELECT ';' AS a; -- a note;\nSELECT nothing\nFROM {name};\nDROP TABLE {name};"
    command, environment = [LANCEGATE, "sql", "--format", "jsonl"], clean_environment(**access)
    done = subprocess.run(command, input=script, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, "nothing" in done.stderr) == (1, '{"a":";"}\n', True)
    assert server.location(name).exists()
