"""Runs every SQL statement in the reference, and the examples for SQL's clients, against one catalog."""

import json
import re
import subprocess

import lancedb
import pyarrow.parquet

from tests.support.manual import DOCS
from tests.support.server import LANCEGATE, clean_environment, fresh_name
from tests.support.sql import rows

REFERENCE = DOCS / "reference"
NEED_MODELS = {REFERENCE / f"{name}.md" for name in ("computed-columns", "models", "views")}


def blocks(page, language, catalog):
    text = re.sub(r"\blance(?=\.public|[\";])", catalog, page.read_text())
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_every_example_runs(server, admin, tmp_path, monkeypatch):
    catalog, clients = fresh_name("c"), REFERENCE / "sql-clients.md"
    admin.post("catalogs", name=catalog, impl="dir")
    pages = sorted(set(REFERENCE.glob("*.md")) - NEED_MODELS, key=lambda page: (page.name != "sql.md", page.name))
    scripts = [block for page in pages for block in blocks(page, "sql", catalog)]
    statements = [each for script in scripts for each in script.split(";\n") if each.strip()]
    assert len(statements) > 40
    for statement in statements:
        if statement.startswith("CHECKPOINT"):
            admin.connect(catalog).open_table("events").enable_rte(lancedb.RTEWriteSpec.bucket("id", 2))
        rows(admin, statement, catalog=catalog, session=catalog)

    monkeypatch.chdir(tmp_path)
    (retriever,) = blocks(clients, "json", catalog)
    admin.post("retrievers", **json.loads(retriever))
    names = {"url": server.url, "key": admin.key, "flight_url": f"grpc://127.0.0.1:{server.port + 1}"}
    for code in blocks(REFERENCE / "python-client.md", "python", catalog) + blocks(clients, "python", catalog):
        code = code.replace("Session(url, key)", f"Session(url, key, catalog={catalog!r})")
        exec(
            code.replace("options = {", f"options = {{'adbc.flight.sql.rpc.call_header.database': {catalog!r}, "), names
        )
    admin.delete("retrievers/nearest")
    assert (names["head"], names["titles"], names["hits"]["id"].to_pylist()) == (b"%PDF", [("Clocks",)], [1])

    (commands,) = blocks(clients, "sh", catalog)
    script = commands.replace("lancegate sql", f"{LANCEGATE} sql --catalog {catalog}")
    environment = clean_environment(URL=server.url, KEY=admin.key)
    assert "Clocks" in subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True).stdout
    assert len(pyarrow.parquet.read_table("docs.parquet")) == 1
