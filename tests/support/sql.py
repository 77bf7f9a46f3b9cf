"""SQL over HTTP, and a small table to search."""

import pyarrow as pa

from tests.support.data import tenants

ARROW = {"accept": "application/vnd.apache.arrow.stream"}
ENDLESS = "SELECT count(*) FROM generate_series(1, 1000000000000) AS t(n) WHERE md5(CAST(n AS text)) = ''"


def send(person, sql, **body):
    return person.http.post("/api/v1/sql", json={"sql": sql, **body}, headers=ARROW)


def table_of(person, sql, **body):
    reply = send(person, sql, **body)
    assert reply.status_code == 200, reply.text
    return pa.ipc.open_stream(reply.content).read_all()


def rows(person, sql, **body):
    return table_of(person, sql, **body).to_pylist()


def values(person, sql, **body):
    """The first column."""
    return table_of(person, sql, **body)[0].to_pylist()


def status(person, sql, **body):
    (row,) = rows(person, sql, **body)
    return row


def refusal(person, sql, code=400, **body):
    reply = send(person, sql, **body)
    assert reply.status_code == code, reply.content[:500]
    return reply.json()["error"]


def documents(count=12):
    """Row n lies at (n, 1). Every third one is about lanterns."""
    ids = range(count)
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "tenant": tenants(ids),
            "email": [f"secret{number}@example.org" for number in ids],
            "body": ["a bright lantern" if number % 3 == 0 else "a quiet harbour" for number in ids],
            "embedding": pa.array([[number, 1] for number in ids], pa.list_(pa.float32(), 2)),
        }
    )


def put_documents(server):
    name = server.put(documents())
    server.dataset(name).create_scalar_index("body", "INVERTED")
    return name
