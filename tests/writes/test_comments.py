"""Comments are kept in the table, and shown by every describe."""

import pyarrow as pa

from tests.support.server import grant
from tests.support.sql import rows

KEY = b"lancedb:description"


def test_a_comment_is_stored_in_the_table_and_every_describe_shows_it(server, admin):
    name, text = server.put(pa.table({"id": [1], "Body": ["x"]})), "It's <b>bold</b>\nand long"
    admin.post("sql", 200, sql=f"COMMENT ON TABLE {name} IS $1", parameters=[text])
    rows(admin, f"COMMENT ON COLUMN lance.public.{name}.body IS 'the words'")
    rows(admin, f'ALTER TABLE {name} RENAME COLUMN "Body" TO words')
    rows(admin, f"INSERT INTO {name} VALUES (2, 'y')")
    reader = server.person(grant(name, row_filter="id = 1", masks={"words": "redact"}))

    for schema in (server.dataset(name).schema, reader.connect().open_table(name).schema):
        assert (schema.metadata[KEY].decode(), schema.field("words").metadata[KEY]) == (text, b"the words")
    described = reader.get(f"tables/{name}")
    assert [described["comment"], *(each["comment"] for each in described["columns"])] == [text, None, "the words"]
    assert [row["comment"] for row in rows(reader, f"DESCRIBE {name}")] == [None, "the words"]

    rows(admin, f"COMMENT ON COLUMN {name}.words IS NULL")
    admin.call("PUT", f"tables/{name}/comment", 200, {"comment": None})
    described = admin.get(f"tables/{name}")
    assert [described["comment"], described["columns"][1]["comment"]] == [None, None]


def test_only_someone_who_may_alter_the_table_comments_on_it(server, admin, stranger):
    name = server.put(pa.table({"id": [1]}))
    for person in (stranger, server.person(grant(name, "data:* table:Alter", row_filter="id = 1"))):
        person.post("sql", 403, sql=f"COMMENT ON TABLE {name} IS 'mine'")
        person.call("PUT", f"tables/{name}/comment", 403, {"comment": "mine"})
    assert "nothing" in admin.post("sql", 400, sql=f"COMMENT ON COLUMN {name}.nothing IS 'x'")["error"]
    assert "10000" in admin.call("PUT", f"tables/{name}/comment", 400, {"comment": "x" * 10_001})["error"]
    assert server.dataset(name).version == 1
