"""Agents read through /mcp, with the rights of their key and in replies that fit a model's context."""

import base64
import io

import lance
import pyarrow as pa
import pytest
from PIL import Image

from tests.support.agents import Agent
from tests.support.models import Endpoint
from tests.support.server import fresh_name, grant
from tests.support.sql import status


def picture():
    Image.new("RGB", (2000, 1000), "red").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


ESSAY = "é" * 30_000


@pytest.fixture(scope="module")
def table(server, admin):
    columns = {
        "id": [1, 2, 3],
        "tenant": ["a", "b", "a"],
        "email": ["first@example.org", "second@example.org", "third@example.org"],
        "body": ["a red lantern", "a blue lantern", "a kettle"],
        "vector": pa.array([[0.125, 0.25]] * 3, pa.list_(pa.float32(), 2)),
    }
    media = lance.blob_array([picture(), b"\x00\x01", ESSAY.encode()])
    name = server.put(pa.table(columns).append_column(lance.blob_field("media"), media))
    admin.post("sql", 200, sql=f"CREATE INDEX ON {name} USING inverted (body)")
    admin.post("sql", 200, sql=f"COMMENT ON TABLE {name} IS 'Things for sale'")
    admin.post("sql", 200, sql=f"COMMENT ON COLUMN {name}.body IS 'What it is'")
    return f"lance.public.{name}"


@pytest.fixture(scope="module")
def limited(server, table):
    return Agent(server.person(grant(table, "data:*", row_filter="tenant = 'a'", masks={"email": "redact"})))


def test_an_admins_agent_learns_a_table_and_finds_its_rows(admin, table):
    agent = Agent(admin)

    assert all(tool.annotations.read_only_hint for tool in agent.tools().values())
    assert agent.text("list_tables", contains=table) == table
    about, *columns = agent.rows("describe_table", table=table)
    assert (about["comment"], about["rows"]) == ("Things for sale", 3)
    assert {"column": "body", "type": "string", "comment": "What it is"} in columns
    assert sorted(row["id"] for row in agent.rows("search", table=table, query="lantern")) == [1, 2]
    assert [row["id"] for row in agent.rows("search", table=table, query="lantern", filter="id > 1")] == [2]


def test_a_limited_agent_gets_its_own_rows_masked_from_every_tool(admin, limited, table):
    found = limited.rows("search", table=table, query="lantern")
    selected = limited.rows("sql", sql=f"SELECT * FROM {table} ORDER BY id")

    assert [(row["id"], row["email"]) for row in found + selected] == [(1, "***"), (1, "***"), (3, "***")]
    assert limited.text("list_tables") == table
    assert limited.rows("describe_table", table=table)[0]["rows"] == 2
    assert "has no row" in limited.error("read_blob", table=table, column="media", key_value=2)
    assert "masked" in limited.error("search", table=table, query="lantern", filter="email LIKE 'f%'")
    records = admin.list_all("audit", user=limited.person.name)
    assert {each["way_in"] for each in records} == {"mcp"}
    assert {"served", "not_found"} <= {each["result"] for each in records}


def test_search_is_by_meaning_where_the_caller_has_that_and_otherwise_by_text(server, admin):
    name = server.put(
        pa.table({"id": [1, 2, 3], "title": ["lamp", "kettle", "pot"], "body": ["river", "stone", "cloud"]})
    )
    agent, masked = Agent(admin), Agent(server.person(grant(name, masks={"body": "redact"})))

    def best(asker, words):
        return asker.rows("search", table=name, query=words, limit=1)[0]["id"]

    with Endpoint() as model:
        expression = f"embed('{model.add_to(admin).name}', body)"
        status(admin, f"ALTER TABLE {name} ADD COLUMN meaning GENERATED ALWAYS AS ({expression})")
        assert best(agent, "milestones") == 2
        status(admin, f"CREATE INDEX ON {name} USING inverted (title)")
        assert [row["id"] for row in agent.rows("search", table=name, query="cloudy kettle")] == [2, 3, 1]
        model.taken()
        assert (best(masked, "pot"), model.taken()) == (3, [])
    about, *columns = agent.rows("describe_table", table=name)
    assert (about["searchable_by_meaning"], columns[-1]["computed_as"]) == (True, expression)
    assert "searchable_by_meaning" not in masked.rows("describe_table", table=name)[0]


def test_a_table_with_no_index_is_searched_in_the_text_that_the_caller_sees(server, admin):
    texts = {"a title": ["lamp", "kettle", "Lamp", None], "body": ["river", "a lamp", "cloud", "stone"]}
    name = server.put(pa.table({"id": [1, 2, 3, 4], **texts}))
    limited = Agent(server.person(grant(name, row_filter="id > 1", masks={"body": "redact"})))

    assert sorted(row["id"] for row in Agent(admin).rows("search", table=name, query="lamp")) == [1, 2, 3]
    assert [row["id"] for row in limited.rows("search", table=name, query="lamp stone")] == [3]
    assert "no text column" in Agent(admin).error("search", table=server.put(pa.table({"id": [1]})), query="lamp")


def test_views_are_listed_and_described_with_their_comments(server, admin, stranger, table):
    plain, stored = (f"lance.public.{fresh_name('v')}" for _ in range(2))
    query = f"SELECT id, body FROM {table}"
    status(admin, f"CREATE VIEW {plain} AS {query}")
    status(admin, f"CREATE MATERIALIZED VIEW {stored} AS {query}")
    for view in (plain, stored):
        status(admin, f"COMMENT ON TABLE {view} IS 'Wares'")
        status(admin, f"COMMENT ON COLUMN {view}.id IS 'Its number'")
    agent = Agent(server.person(grant(table, row_filter="id = 1"), grant(plain), grant(stored)))

    assert agent.text("list_tables").split() == sorted([table, plain, stored])
    assert agent.text("list_tables", contains=plain) == plain
    for view, key in ((plain, "query"), (stored, "materialized_view_of")):
        about, first, _ = agent.rows("describe_table", table=view)
        assert (about["comment"], about[key], first["comment"]) == ("Wares", query, "Its number")
        assert "is not allowed" in Agent(stranger).error("describe_table", table=view)
    assert about["up_to_date"]
    assert "is a plain view" in agent.error("search", table=plain, query="lantern")
    assert "is not allowed" in Agent(server.person(grant(plain))).error("describe_table", table=plain)


def test_a_strangers_agent_gets_nothing(stranger, table):
    agent = Agent(stranger)
    calls = {
        "describe_table": {"table": table},
        "search": {"table": table, "query": "lantern"},
        "sql": {"sql": f"SELECT * FROM {table}"},
        "read_blob": {"table": table, "column": "media", "key_value": "1"},
    }
    assert table not in agent.text("list_tables")
    assert all("is not allowed" in agent.error(name, **arguments) for name, arguments in calls.items())


def test_no_statement_of_an_agent_writes(server, admin, table):
    name = table.rpartition(".")[2]
    version, agent = server.dataset(name).version, Agent(admin)
    for statement in (f"DELETE FROM {table}", f"DROP TABLE {table}", f"COMMENT ON TABLE {table} IS 'x'"):
        assert "Only a query" in agent.error("sql", sql=statement)
    agent.error("sql", sql=f"EXPLAIN ANALYZE DELETE FROM {table}")
    agent.error("sql", sql=f"SELECT 1; DELETE FROM {table}")
    assert server.dataset(name).version == version


def test_a_reply_is_capped_leaves_vectors_out_and_says_so(server, admin, table):
    agent, long = Agent(admin), server.put(pa.table({"id": range(500), "text": ['"word" ' * 9000] * 500}))

    reply = agent.text("sql", sql=f"SELECT * FROM {table}")
    assert "0.125" not in reply
    assert "Vectors are left out: vector." in reply
    assert "100 rows. The reply is capped" in agent.text("sql", sql=f"SELECT id FROM {long}")
    reply = agent.text("sql", sql=f"SELECT * FROM {long}")
    assert len(reply) <= 40_000
    assert "The reply is capped" in reply
    assert "Long cells are cut" in reply
    assert len(agent.rows("sql", sql=f"SELECT * FROM {long} LIMIT 1")[0]["text"]) > 10_000


def test_a_picture_comes_as_a_picture_and_long_text_in_pieces(limited, table):
    (hit,) = limited.rows("search", table=table, query="red")
    image, _ = limited.call("read_blob", **hit["media"]["read_blob"])
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).size == (1024, 512)

    (row,) = limited.rows("sql", sql=f"SELECT media FROM {table} WHERE id = 3")
    first, _, note = limited.text("read_blob", **row["media"]["read_blob"]).partition("\n")
    offset = int(note.partition("offset=")[2].rstrip(".]"))
    assert first + limited.text("read_blob", **row["media"]["read_blob"], offset=offset) == ESSAY


def test_an_error_says_what_to_try(admin, table):
    agent = Agent(admin)
    assert "Call list_tables" in agent.error("describe_table", table="no_such_table")
    assert "search takes table, query" in agent.error("search", table=table, words="lantern")
    assert "no tool 'find'" in agent.error("find")


def test_each_retriever_is_a_tool_for_those_who_may_read_its_tables(admin, stranger, limited, table):
    name, words = fresh_name(), {"name": "words", "type": "string", "description": "What to look for"}
    query = f"SELECT id, email FROM match('{table}', 'body', $words, $k)"
    parameters = [words, {"name": "k", "type": "integer", "default": 5}]
    for each in (name, f"{name}.v2"):
        admin.post("retrievers", name=each, kind="text", description="Finds goods", sql=query, parameters=parameters)

    tools = limited.tools()
    assert tools[name].description == "Finds goods"
    assert tools[name].input_schema["required"] == ["words"]
    assert tools[name].input_schema["properties"]["words"] == {"type": "string", "description": "What to look for"}
    (dotted,) = (each for each in tools if each.startswith(f"{name}_v2_"))
    assert limited.rows(name, words="lantern") == limited.rows(dotted, words="lantern") == [{"id": 1, "email": "***"}]
    assert name not in Agent(stranger).tools()
    Agent(stranger).error(name, words="lantern")


def test_a_client_of_an_earlier_protocol_version_is_served(admin):
    def send(method, **params):
        headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-06-18"}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return admin.http.post("/mcp", json=body, headers=headers).json()["result"]

    client = {"name": "test", "version": "1"}
    assert (
        "tools" in send("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)["capabilities"]
    )
    assert send("tools/call", name="sql", arguments={"sql": "SELECT 7 AS n"})["content"][0]["text"].startswith(
        '{"n": 7}'
    )


def test_the_route_takes_only_a_key_and_no_other_sites_page(server, admin):
    from tests.support.console import session

    assert server.nobody.http.post("/mcp", json={}).status_code == 401
    assert session(server).http.post("/mcp", json={}).status_code == 401
    assert admin.http.post("/mcp", json={}, headers={"origin": "https://other.example"}).status_code == 403
    assert admin.http.get("/mcp").status_code == 405
    assert admin.http.post("/mcp", content=b"{", headers={"content-type": "application/json"}).status_code == 400
    assert server.nobody.http.get("/.well-known/oauth-protected-resource/mcp").status_code == 404
