"""Writes as raw requests, for what the stock clients would refuse or mend before sending."""

import lance
import pyarrow as pa

from tests.support.data import customers

ARROW = {"content-type": "application/vnd.apache.arrow.stream"}


def stream(rows, batch_rows=None):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows, batch_rows)
    return sink.getvalue().to_pybytes()


def send(person, table, route, body=None, status=200, headers=None, **query):
    """``body`` is rows, bytes or JSON. ``table`` is a name in ``lance.public``, or a whole id."""
    body = stream(body) if isinstance(body, pa.Table) else body
    given = {"content": body} if isinstance(body, bytes) else {"json": body}
    headers = {**(ARROW if isinstance(body, bytes) else {}), **(headers or {})}
    reply = person.http.post(f"/v1/table/{table}/{route}", params=query, headers=headers, **given)
    assert reply.status_code == status, reply.text
    return reply.json()


def upsert(person, table, rows, status=200, **query):
    clauses = {"on": "id", "when_matched_update_all": True, "when_not_matched_insert_all": True}
    return send(person, table, "merge_insert", rows, status, **clauses | query)


def keyed(count=20, first=0):
    """Customers whose id is their primary key."""
    rows = customers(count, first)
    key = pa.field("id", pa.int64(), False, {"lance-schema:unenforced-primary-key": "true"})
    return rows.cast(rows.schema.set(0, key))


def changed(rows, **values):
    for name, value in values.items():
        rows = rows.set_column(rows.schema.get_field_index(name), name, pa.array([value] * len(rows)))
    return rows


def stored(server, table, **options):
    return server.dataset(table).to_table(**options).sort_by("id")


def blobs(dataset: lance.LanceDataset, column="media"):
    """Each row's bytes, by id."""
    rows = dataset.to_table(columns=["id"], with_row_address=True).to_pylist()
    files = dataset.take_blobs(column, addresses=[row["_rowaddr"] for row in rows])
    return {row["id"]: file and file.read() for row, file in zip(rows, files, strict=True)}


def data_files(server, table):
    return {path for path in (server.location(table) / "data").rglob("*") if path.is_file()}
