"""Each cell of the table in docs/reference/clients.md is a call by that client to a real server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import lance
import lancedb
import pytest

from tests.protocol import spec_calls
from tests.support.clients import PROBE, articles, indexed_articles, node_modules, old_python, rest_client
from tests.support.data import NORTH_ONLY, clips
from tests.support.server import fresh_name, grant

PROGRAMS = Path(__file__).parent / "programs"
MANUAL = (Path(__file__).parents[2] / "docs/reference/clients.md").read_text()


def promised(client):
    """The calls that the manual says work with this client."""
    lines = MANUAL[MANUAL.index("| Call |") :].partition("\n\n")[0].splitlines()
    head, _, *rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    return {row[0]: "yes" for row in rows if row[head.index(client)] == "yes"}


@pytest.fixture(scope="module")
def tables(server):
    return indexed_articles(server), server.put(clips([b"AA", None, b""]), data_storage_version="2.2")


def outcomes(*command, **environment):
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=280)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize(("client", "mode"), [("0.42", "sync"), ("0.42 async", "async"), ("0.38", "sync")])
def test_python_lancedb(server, admin, tables, client, mode):
    python, flight = old_python() if client == "0.38" else sys.executable, f"grpc://127.0.0.1:{server.port + 1}"
    assert lancedb.__version__.startswith("0.42.")
    found = outcomes(python, PROGRAMS / "lancedb_calls.py", mode, server.url, flight, admin.key, *tables)
    assert found == promised(client), "\n".join(found.values())


def test_node(server, admin, tables):
    command = ["node", PROGRAMS / "lancedb_calls.mjs", server.url, admin.key, *tables]
    found = outcomes(*command, NODE_PATH=str(node_modules()))
    assert found == promised("Node"), "\n".join(found.values())


@pytest.mark.parametrize("call", spec_calls.CALLS)
@pytest.mark.parametrize("client", ["Rest", "Generated", "Java form"])
def test_the_specs_clients(admin, tables, client, call):
    assert promised(client).keys() == spec_calls.CALLS.keys()
    caller = spec_calls.Rest(admin) if client == "Rest" else spec_calls.Generated(admin, client == "Java form")
    spec_calls.CALLS[call](caller, tables[0])


def through_namespace(person, *pushdown):
    properties = {"uri": person.server.url, "headers.x-api-key": person.key}
    return lancedb.connect_namespace("rest", properties, namespace_client_pushdown_operations=list(pushdown))


@pytest.mark.parametrize("pushdown", [(), ("QueryTable",)])
def test_connect_namespace_works_on_storage_and_can_push_queries_down(admin, pushdown):
    db, space, name = through_namespace(admin, *pushdown), ["lance", fresh_name("n")], fresh_name()
    db.create_namespace(space)
    db.create_table(name, articles(30), namespace_path=space).add(articles(5, 30))
    assert list(db.list_tables(space).tables) == [name]
    table = db.open_table(name, namespace_path=space)
    served = admin.connect().open_table(name, namespace_path=space[1:])
    assert table.to_arrow().to_pylist() == served.search().limit(None).to_list()
    assert table.count_rows() == served.count_rows() == 35
    assert table.search(PROBE).limit(3).to_list() == served.search(PROBE).limit(3).to_list()
    assert table.search().where("id = 31").select(["code"]).to_list() == [{"code": "secret-31"}]
    assert lance.dataset(namespace_client=rest_client(admin), table_id=[*space, name]).count_rows() == 35
    db.drop_table(name, namespace_path=space)


def test_a_restricted_user_cannot_open_storage_through_a_namespace(server, tables):
    person = server.person(grant(tables[0], "data:* storage:Direct", **NORTH_ONLY))
    with pytest.raises(Exception, match=r"(?i)location"):
        through_namespace(person, "QueryTable").open_table(tables[0], namespace_path=["lance", "public"])
