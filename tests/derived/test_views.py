"""A plain view is a saved query that runs with its reader's rights."""

import pyarrow as pa
import pytest

from tests.support.data import clips, customers
from tests.support.server import fresh_name, grant
from tests.support.sql import put_documents, refusal, rows, send, status, values


@pytest.fixture
def table(server):
    return server.put(customers(4))


def view_of(admin, query, head=""):
    status(admin, f"CREATE VIEW {(name := fresh_name('v'))} {head} AS {query}")
    return name


def test_each_reader_needs_the_view_and_its_tables_and_sees_their_own_rows(server, admin, stranger, table):
    view = view_of(admin, f"SELECT id, email AS contact FROM {table}")
    analyst = server.person(grant(table, row_filter="tenant = 'north'", masks={"email": "redact"}), grant(view))
    assert rows(analyst, f"SELECT * FROM {view} ORDER BY id") == [{"id": n, "contact": "***"} for n in (0, 2)]
    assert values(analyst, f"SELECT id FROM {view} WHERE contact LIKE 'secret%'") == []
    assert table in refusal(server.person(grant(view)), f"SELECT * FROM {view}", 403)
    assert view in refusal(server.person(grant(table)), f"SELECT * FROM {view}", 403)
    absent = refusal(stranger, "SELECT * FROM absent", 403)
    assert refusal(stranger, f"SELECT * FROM {view}", 403) == absent.replace("absent", view)
    for statement in ("DESCRIBE VIEW {}", "DROP VIEW {}", "ALTER VIEW {} RENAME TO x", "CREATE VIEW {} AS SELECT 1"):
        refusal(stranger, statement.format(view), 403)
    assert rows(stranger, "SHOW VIEWS") == stranger.list_all("views") == []
    assert admin.get("audit", user=analyst.name, table=f"lance.public.{view}")["results"]


def test_a_rule_on_the_view_alone_is_never_ignored(server, admin, table):
    view = f"{table}_view"
    status(admin, f"CREATE VIEW {view} AS SELECT id FROM {table}")
    only_view = server.person(grant(table), grant(view, row_filter="id = 1"))
    assert "Put it on the view's tables" in refusal(only_view, f"SELECT * FROM {view}", 403)
    both = server.person(grant(f"lance.public.{table}*", row_filter="tenant = 'south'"))
    assert values(both, f"SELECT id FROM {view} ORDER BY id") == [1, 3]


def test_a_view_works_wherever_a_table_does_in_a_query(server, admin, table):
    inner = view_of(admin, f'WITH a AS (SELECT id, tenant AS "TeamName" FROM {table}) SELECT * FROM a -- the rest')
    outer = view_of(admin, f"SELECT teamname, count(*), max(id) + 1 FROM {inner} GROUP BY 1", "(team, n, next)")
    query = f"WITH a AS (SELECT * FROM {outer}) SELECT a.n, x.id FROM a JOIN {inner} AS x ON x.id = a.next ORDER BY 2"
    assert rows(admin, query) == [{"n": 2, "id": 3}]
    assert values(admin, f"SELECT lance.public.{inner}.id FROM {inner} WHERE id > ? LIMIT 1", parameters=[2]) == [3]
    assert values(admin, f"DESCRIBE {outer}") == ["team", "n", "next"]
    assert status(admin, f"DELETE FROM {table} WHERE id IN (SELECT next FROM {outer})")["rows_affected"] == 1
    assert status(admin, f"CREATE TABLE {fresh_name()} AS SELECT * FROM {inner}")["rows_affected"] == 3
    found = view_of(admin, f"SELECT id, _score FROM match('{put_documents(server)}', 'body', 'lantern')")
    assert values(admin, f"SELECT id FROM {found} ORDER BY id") == [0, 3, 6, 9]


def test_blobs_are_read_only_when_the_query_around_the_view_asks(server, admin):
    view = view_of(admin, f"SELECT id, media FROM {server.put(clips([b'abc']), data_storage_version='2.2')}")
    assert status(admin, f"SELECT * FROM {view}")["media"]["size"] == 3
    assert status(admin, f"SELECT length(media) AS size FROM {view}") == {"size": 3}
    assert values(admin, f"SELECT media FROM {view}") == [b"abc"]


def test_a_view_takes_comments_from_those_who_may_alter_it_and_keeps_them_when_replaced(server, admin, stranger):
    table, view = server.put(customers(2)), fresh_name("v")
    comment = f"COMMENT ON VIEW {view} IS 'Some people'"
    rows(admin, f"CREATE VIEW {view} AS SELECT id, email FROM {table}")
    for person in (stranger, server.person(grant(table), grant(view))):
        refusal(person, comment, 403)
    status(admin, comment)
    status(admin, f"COMMENT ON COLUMN {view}.ID IS 'Their number'")
    assert "no column 'absent'" in send(admin, f"COMMENT ON COLUMN {view}.absent IS 'x'").text
    rows(admin, f"CREATE OR REPLACE VIEW {view} AS SELECT id, tenant FROM {table}")
    assert [row["comment"] for row in rows(admin, f"DESCRIBE {view}")] == ["Their number", None]
    assert values(admin, f"SELECT comment FROM information_schema.tables WHERE table_name = '{view}'") == [
        "Some people"
    ]
    assert rows(admin, f"SHOW CREATE VIEW {view}")[0]["statement"].endswith("IS 'Their number'")
    assert "is a plain view" in refusal(admin, f"DELETE FROM {view}", 404)


def test_a_view_follows_renames_and_never_passes_to_a_namesake(server, admin, table):
    view, moved = view_of(admin, f"SELECT * FROM {table} WHERE {table}.id = 1"), fresh_name()
    before = rows(admin, f"SELECT * FROM {view}")
    status(admin, f"ALTER TABLE {table} RENAME TO {moved}")
    status(admin, f"CREATE TABLE {table} AS SELECT 1 AS id")
    status(admin, f"ALTER TABLE {moved} RENAME COLUMN email TO address")
    status(admin, f"ALTER TABLE {moved} ADD COLUMN email int")
    assert rows(admin, f"SELECT * FROM {view}") == before
    shown = admin.get(f"views/{view}")
    assert shown["query"] == f"SELECT * FROM lance.public.{moved} AS {table} WHERE {table}.id = 1"
    assert shown["renamed_columns"] == {"email": "address"}
    reader, renamed = server.person(grant(moved), grant(view)), fresh_name("v")
    admin.patch(f"views/{view}", name=renamed)
    assert rows(reader, f"SELECT * FROM {renamed}") == before


def test_a_change_that_would_break_a_view_names_it(admin, table):
    inner = view_of(admin, f"SELECT id, email FROM {table}")
    outer = view_of(admin, f"SELECT email FROM {inner}")
    for statement, name in [
        (f"DROP TABLE {table}", inner),
        (f"ALTER TABLE {table} DROP COLUMN email", inner),
        (f"ALTER TABLE {table} ALTER COLUMN id TYPE double", inner),
        (f"CREATE OR REPLACE TABLE {table} AS SELECT 1 AS id", inner),
        (f"DROP VIEW {inner}", outer),
        (f"CREATE OR REPLACE VIEW {inner} AS SELECT id FROM {table}", outer),
        (f"CREATE TABLE {outer} (id int)", outer),
        (f"CREATE VIEW {table} AS SELECT 1", table),
    ]:
        assert name in refusal(admin, statement, 409), statement
    assert "itself" in refusal(admin, f"CREATE OR REPLACE VIEW {inner} AS SELECT * FROM {outer}")
    status(admin, f"ALTER TABLE {table} DROP COLUMN code")
    status(admin, f"CREATE OR REPLACE VIEW {inner} AS SELECT 'new' AS email")
    status(admin, f"DROP TABLE {table}")
    assert values(admin, f"SELECT * FROM {outer}") == ["new"]


def test_views_go_with_their_namespace_and_come_back_with_it(admin):
    old, new = fresh_name("n"), fresh_name("n")
    status(admin, f"CREATE SCHEMA {old}")
    status(admin, f"CREATE TABLE {old}.t AS SELECT 7 AS id")
    admin.post("views", name=f"lance.{old}.v", query="SELECT id FROM t;")
    status(admin, f"CREATE MATERIALIZED VIEW {old}.m AS SELECT id FROM {old}.v")
    admin.patch(f"namespaces/lance.{old}", name=f"lance.{new}")
    outside = view_of(admin, f"SELECT * FROM {new}.v")
    assert outside in refusal(admin, f"DROP SCHEMA {new} CASCADE", 409)
    admin.delete(f"views/{outside}")
    status(admin, f"DROP SCHEMA {new} CASCADE")
    refusal(admin, f"SELECT * FROM {new}.v", 404)
    status(admin, f"UNDROP SCHEMA {new}")
    status(admin, f"UNDROP VIEW {outside}")
    status(admin, f"INSERT INTO {new}.t VALUES (8)")
    status(admin, f"REFRESH MATERIALIZED VIEW {new}.m")
    assert values(admin, f"SELECT * FROM {outside} UNION ALL SELECT * FROM {new}.m ORDER BY 1") == [7, 7, 8, 8]


def test_the_stock_client_makes_describes_lists_and_drops_views(server, admin):
    db, place = admin.connect(), fresh_name("n")
    db.create_namespace([place])
    table = server.put(pa.table({"id": [1], "at": pa.array([0], pa.timestamp("us", "UTC")), "tags": [["a"]]}))
    made = db.create_view("a", query := f"SELECT * FROM public.{table}", namespace_path=[place])
    assert (made.query, made.default_namespace_path) == (query, [place])
    assert made.schema.types == server.dataset(table).schema.types
    assert db.create_view("a", "SELECT 1", exist_ok=True, namespace_path=[place]).query == query
    db.create_view("b", "SELECT 1 AS one", namespace_path=[place])
    assert list(db.list_views(namespace_path=[place], page_limit=1)) == ["a", "b"]
    assert "a" not in list(db.list_views())
    db.drop_view("a", namespace_path=[place])
    assert db.describe_view("b", namespace_path=[place]).schema.names == ["one"]
    assert list(db.list_views(namespace_path=[place])) == ["b"]


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("AS SELECT $1", "parameters"),
        ("(a, b) AS SELECT 1", "names 2 columns"),
        ("(a, a) AS SELECT 1, 2", "two columns"),
        ("AS DELETE FROM t", "Expected a query"),
        ("AS SELECT nothing", "nothing"),
    ],
)
def test_a_query_that_cannot_be_a_view_is_refused(admin, rest, reason):
    assert reason in refusal(admin, f"CREATE VIEW {(name := fresh_name('v'))} {rest}")
    assert send(admin, f"DESCRIBE VIEW {name}").status_code == 404
