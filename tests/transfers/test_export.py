import csv
import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lancegate.services.transfers import exports
from tests.support.console import session
from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.server import grant

READERS = {
    "csv": lambda data: list(csv.DictReader(io.StringIO(data.decode(), newline=""))),
    "jsonl": lambda data: [json.loads(line) for line in data.splitlines()],
    "parquet": lambda data: pq.read_table(io.BytesIO(data)).to_pylist(),
}


def export(person, table, format, **query):
    return person.http.get(f"/api/v1/tables/{table}/export", params={"format": format, **query})


def written(table, format):
    return READERS[format](b"".join(exports.export_rows(table.to_reader(), format, "t").pieces))


@pytest.mark.parametrize("format", READERS)
def test_an_export_is_filtered_masked_and_audited(server, admin, stranger, format):
    table = server.put(customers(6))
    reader = server.person(grant(table, masks={"email": "redact"}, **NORTH_ONLY))
    reply = export(reader, table, format, filter="id > 0", column=["id", "email"], sort="id", descending=True)
    assert [(int(row["id"]), row["email"]) for row in READERS[format](reply.content)] == [(4, "***"), (2, "***")]
    assert f'filename="{table}.{format}"' in reply.headers["content-disposition"]
    assert f"export {format}" in [record["detail"] for record in admin.list_all("audit", user=reader.name)]
    assert READERS[format](export(reader, table, format, filter="id = 1").content) == []
    assert export(reader, table, format, filter="email > 'a'").status_code == 403
    assert export(stranger, table, format).status_code == 403


def test_the_console_exports_every_page_of_its_view(server):
    table = server.put(customers(200))
    server.put(customers(1, 200), table, mode="append")
    query = {"format": "jsonl", "version": 1, "filter": "id >= 100", "offset": 50, "column": "id", "view": "grid"}
    reply = session(server).http.get(f"/tables/{table}/export", params=query)
    assert READERS["jsonl"](reply.content) == [{"id": number} for number in range(100, 200)]


def test_a_blob_column_gives_sizes_unless_it_is_masked(server, admin):
    table = server.put(clips([b"abc", None]))
    masked = server.person(grant(table, masks={"media": "null"}))
    for person, sizes in ((admin, [3, None]), (masked, [None, None])):
        assert [row["media_size"] for row in READERS["parquet"](export(person, table, "parquet").content)] == sizes


def test_a_scan_that_fails_never_looks_like_a_whole_file(server, admin):
    table = server.put(customers(4))
    assert export(admin, table, "csv", filter="CAST(code AS int) >= 0").status_code == 400
    late = server.put(pa.table({"code": ["1"] * 300_000 + ["x"]}), max_rows_per_file=10_000)
    with pytest.raises(httpx.HTTPError):
        export(admin, late, "csv", filter="CAST(code AS int) >= 0").raise_for_status()


def test_text_that_a_spreadsheet_would_run_stays_text():
    texts = ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1", "\uff1d1"]
    table = pa.table({"=name": texts, "coded": pa.array(texts).dictionary_encode(), "n": [-1] * 8, "b": ["a=b"] * 8})
    assert written(table, "csv") == [{"'=name": f"'{t}", "coded": f"'{t}", "n": "-1", "b": "a=b"} for t in texts]
    assert written(table, "jsonl") == written(table, "parquet") == table.to_pylist()


def test_values_stay_exact_and_repeated_names_stay_apart():
    values = [2**63 - 1, Decimal("-1.10"), datetime(2024, 1, 1, tzinfo=UTC), [1.5], b"\0", float("nan")]
    table = pa.table([[value] for value in values], names=["a", "a", "a_2", "list", "bytes", "x"])
    exact = {"a_3": "-1.10", "a_2": "2024-01-01T00:00:00.000000+00:00", "bytes": "AA=="}
    assert written(table, "csv") == [exact | {"a": str(2**63 - 1), "list": "[1.5]", "x": "nan"}]
    assert written(table, "jsonl") == [exact | {"a": 2**63 - 1, "list": [1.5], "x": "NaN"}]


@pytest.mark.parametrize("format", READERS)
def test_an_export_starts_before_its_rows_have_all_been_read(format):
    batch = pa.record_batch({"text": [noise(2**19).hex()]})
    batches = iter([batch] * 100)
    assert next(exports.export_rows(pa.RecordBatchReader.from_batches(batch.schema, batches), format, "t").pieces)
    assert len(list(batches)) > 50
