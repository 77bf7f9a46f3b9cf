"""The stock clients, and a table with something for every kind of query."""

import os
import random
import shutil
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from lance.namespace import RestNamespace

from tests.support.data import customers

CLIENTS = Path(os.environ.get("LANCE_CLIENTS") or Path(__file__).parents[2] / ".clients")
WORDS = ["river", "stone", "cloud", "forest", "amber", "signal", "winter"]
PROBE = [0.5, 0.25, 0.75, 0.5, 0.125, 0.5, 0.875, 0.25]


def old_python():
    """The interpreter that has lancedb 0.38. Skips the test if there is none."""
    python = CLIENTS / "python-0.38/bin/python"
    if not python.exists():
        pytest.skip("lancedb 0.38 is not installed: run .ci/install-clients")
    return python


def engines_python():
    """The interpreter that has Ray and Daft. Skips the test if there is none."""
    python = CLIENTS / "engines/bin/python"
    if not python.exists():
        pytest.skip("Ray and Daft are not installed: run .ci/install-clients")
    return python


def node_modules():
    """The folder that holds LanceDB for Node. Skips the test if there is none."""
    modules = CLIENTS / "node/node_modules"
    if not shutil.which("node") or not (modules / "@lancedb/lancedb").exists():
        pytest.skip("Node or its LanceDB client is not installed: run .ci/install-clients")
    return modules


def rest_client(person, **properties):
    return RestNamespace(**{"uri": person.server.url, "headers.x-api-key": person.key, **properties})


def post(person, table, action, **body):
    """Call a table's route in the spec's dialect."""
    return person.http.post(f"/v1/table/lance$public${table}/{action}", json=body)


def rows_of(reply):
    assert reply.status_code == 200, reply.text
    return pa.ipc.open_file(reply.content).read_all().to_pylist()


def ipc_stream(data):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, data.schema) as writer:
        writer.write_table(data)
    return sink.getvalue().to_pybytes()


def articles(count=300, first=0):
    """``customers``, with a text, a struct and a vector."""
    numbers, ids = random.Random(first), range(first, first + count)
    vectors = pa.array([[numbers.random() for _ in PROBE] for _ in ids], pa.list_(pa.float32(), len(PROBE)))
    return (
        customers(count, first)
        .append_column("body", pa.array([" ".join(numbers.choices(WORDS, k=2 + number % 9)) for number in ids]))
        .append_column("meta", pa.array([{"year": 2000 + number % 20, "phone": f"secret{number}"} for number in ids]))
        .append_column("vector", vectors)
    )


def indexed_articles(server):
    """300 articles with text indexes on body and email and a vector index, and 20 more that no index covers."""
    name = server.put(articles())
    dataset = server.dataset(name)
    for column in ("body", "email"):
        dataset.create_scalar_index(column, "INVERTED", with_position=True)
    dataset.create_index("vector", "IVF_FLAT", num_partitions=3)
    lance.write_dataset(articles(20, 300), server.location(name), mode="append")
    return name
