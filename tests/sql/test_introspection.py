"""information_schema, SHOW CREATE, USE, current_user and TIMESTAMP AS OF."""

from datetime import UTC

from lancegate.client import Session
from tests.support.data import NORTH_ONLY, customers
from tests.support.jobs import run_job
from tests.support.server import fresh_name, grant
from tests.support.sql import refusal, rows, values

COLUMNS = """id BIGINT, "Odd ""name" TEXT NOT NULL, n SMALLINT UNSIGNED, price DECIMAL(9, 2), at TIMESTAMPTZ(3),
  v VECTOR(3), data BLOB, tags TEXT[], point STRUCT(x DOUBLE, "y z" DATE), doc JSON,
  loud TEXT GENERATED ALWAYS AS (concat(upper("Odd ""name"), 'it''s')), PRIMARY KEY (id)"""


def tuples(person, sql, **body):
    return [tuple(row.values()) for row in rows(person, sql, **body)]


def test_the_information_schema_shows_what_the_caller_may_use(server, admin, stranger):
    schema = fresh_name("s")
    for statement in (
        f"CREATE SCHEMA {schema}",
        "CREATE TABLE t (id BIGINT PRIMARY KEY, tenant TEXT, price DECIMAL(9, 2))",
        "COMMENT ON TABLE t IS 'orders'",
        "COMMENT ON COLUMN t.price IS 'in euros'",
        "CREATE TABLE hidden (secret TEXT)",
        "CREATE VIEW v AS SELECT price FROM t",
        "CREATE MATERIALIZED VIEW m AS SELECT id FROM t",
    ):
        rows(admin, statement, schema=schema)
    t, v = f"lance.{schema}.t", f"lance.{schema}.v"
    user, within = (
        server.person(grant(t, **NORTH_ONLY, masks={"price": "null"}), grant(v)),
        f"table_schema = '{schema}'",
    )
    listed = f"SELECT table_name, table_type, comment FROM information_schema.tables WHERE {within} ORDER BY 1"
    assert tuples(user, listed) == [("t", "BASE TABLE", "orders"), ("v", "VIEW", None)]
    assert [row[:2] for row in tuples(admin, listed)[:2]] == [("hidden", "BASE TABLE"), ("m", "MATERIALIZED VIEW")]
    columns = "SELECT table_name, data_type, numeric_scale, comment, mask FROM INFORMATION_SCHEMA.COLUMNS"
    assert tuples(user, f"{columns} WHERE column_name = 'price' ORDER BY 1") == [
        ("t", "DECIMAL(9, 2)", 2, "in euros", "null"),
        ("v", "DECIMAL(9, 2)", 2, None, None),
    ]
    keys = """SELECT constraint_type, column_name FROM information_schema.table_constraints
      JOIN lance.information_schema.key_column_usage k USING (constraint_name) LIMIT 5"""
    assert tuples(user, keys) == [("PRIMARY KEY", "id")]
    assert tuples(user, "SELECT view_definition FROM information_schema.views") == [("SELECT price FROM t",)]
    assert values(user, "SELECT schemata.schema_name FROM information_schema.schemata") == [schema]
    both = "information_schema.columns a JOIN information_schema.columns b USING (column_name)"
    assert values(user, f"SELECT count(*) FROM {both} WHERE a.table_name = 'v' AND b.table_name LIKE '_'") == [2]
    scoped = admin.scoped("data:SelectTable", t)
    assert values(scoped, "SELECT DISTINCT table_name FROM information_schema.columns") == ["t"]
    assert values(user, "SELECT table_name FROM information_schema.tables WHERE comment IN ('orders', NULL)") == ["t"]
    assert values(user, "SELECT table_name FROM information_schema.tables LIMIT 0") == []
    for table in ("schemata", "tables", "columns", "views", "key_column_usage"):
        assert values(stranger, f"SELECT count(*) FROM information_schema.{table}") == [0]
    assert "cannot read information_schema" in refusal(admin, f"CREATE VIEW {fresh_name()} AS {listed}")


def test_a_condition_on_names_keeps_other_tables_unopened(server, admin):
    asked, other = server.put(customers()), server.put(customers())
    user = server.person(grant(asked), grant(other))
    assert values(user, "SELECT count(*) FROM information_schema.columns WHERE table_name = ?", parameters=[asked]) == [
        4
    ]
    assert admin.list_all("audit", user=user.name, table=f"lance.public.{other}") == []


def test_show_create_gives_statements_that_make_the_same_again(server, admin, stranger):
    name, copy, view = fresh_name(), fresh_name(), fresh_name()
    rows(admin, f"CREATE TABLE {name} ({COLUMNS}) WITH (stable_row_ids = true)")
    rows(admin, f"COMMENT ON COLUMN {name}.price IS 'it''s net'")
    ((_, script),) = tuples(admin, f"SHOW CREATE TABLE {name}")
    for statement in script.replace(name, copy).split(";\n"):
        rows(admin, statement)
    assert server.dataset(copy).schema.equals(server.dataset(name).schema, check_metadata=True)
    assert server.dataset(copy).has_stable_row_ids
    rows(admin, f"CREATE VIEW {view} AS SELECT id FROM {name}")
    made = f'CREATE VIEW "lance"."public"."{view}" AS SELECT id FROM {name}'
    assert tuples(admin, f"SHOW CREATE VIEW {view}")[0][1] == made
    masked = server.person(grant(name, masks={"price": "hash"}))
    assert tuples(masked, f"SHOW CREATE TABLE {name}")[0][1] == script
    for person in (stranger, admin.scoped("data:SelectTable", copy)):
        for each in (name, view):
            refusal(person, f"SHOW CREATE TABLE {each}", 403)


def test_use_moves_one_sessions_short_names(server, admin, stranger):
    catalog, here = fresh_name("c"), "SELECT current_catalog, current_schema()"
    admin.post("catalogs", name=catalog, impl="dir")
    with Session(server.url, admin.key) as session:
        session.execute(f"USE {catalog}")
        session.execute("CREATE SCHEMA sales")
        assert session.execute("USE sales")["name"] == f"{catalog}.sales"
        assert session.write("t", {"n": [1]})["table"] == session.loader("t").table == f"{catalog}.sales.t"
        assert tuples(admin, here, session=session.name) == [(catalog, "sales")]
        assert tuples(admin, here, session=session.name, schema="other") == [("lance", "other")]
        assert "no namespace" in refusal(admin, "USE SCHEMA nope", 404, session=session.name)
        assert tuples(stranger, here, session=session.name) == [("lance", "public")]
    assert tuples(admin, here, session=session.name) == [("lance", "public")]
    refusal(stranger, f"USE {catalog}.sales", 403, session="s")
    assert "names none" in refusal(admin, f"USE {catalog}")


def test_current_user_is_the_reader_unless_a_column_has_that_name(server, admin):
    name, view = server.put(customers(1)), fresh_name()
    rows(admin, f"CREATE VIEW {view} AS SELECT current_user, concat(id, session_user) AS both FROM {name}")
    user = server.person(grant(name), grant(view))
    assert rows(user, f"SELECT * FROM {view} WHERE both LIKE '%' || current_user()") == [
        {"current_user": user.name, "both": f"0{user.name}"}
    ]
    rows(admin, f"UPDATE {name} SET code = current_user")
    rows(admin, f'ALTER TABLE {name} RENAME COLUMN tenant TO "current_user"')
    assert tuples(admin, f'SELECT "current_user", code FROM {name}') == [("north", "admin")]


def test_timestamp_as_of_reads_the_version_that_was_the_latest_then(server, admin):
    name = server.put(customers(2))
    for first in (2, 4, 6):
        server.put(customers(2, first), name, mode="append")
    times = [each["timestamp"].astimezone(UTC).isoformat() for each in server.dataset(name).versions()]
    user, count = server.person(grant(name, **NORTH_ONLY)), f"SELECT count(*) FROM {name}"
    for number, time in enumerate(times, 1):
        assert values(user, f"{count} TIMESTAMP AS OF '{time}' t") == [number]
    assert values(admin, f"{count} AS t FOR SYSTEM_TIME AS OF ? WHERE t.id > 0", parameters=[times[1]]) == [3]
    assert values(admin, f"{count} TIMESTAMP AS OF now() + INTERVAL '1' HOUR") == [8]
    assert len(rows(admin, f"DESCRIBE {name} TIMESTAMP AS OF current_timestamp")) == 4
    refusal(admin, f"{count} TIMESTAMP AS OF TIMESTAMP '2001-01-01 00:00:00'", 404)
    for bad in ("'soon'", "(NULL)", "7", ""):
        refusal(admin, f"{count} TIMESTAMP AS OF {bad}")
    admin.post(f"tables/{name}/tags", name="kept", version=1)
    run_job(admin, "vacuum", name, retain_last=1)
    assert "vacuum" in refusal(admin, f"{count} TIMESTAMP AS OF '{times[1]}'", 404)
