"""What ADBC and JDBC ask of Flight SQL. JDBC's calls are made as its source makes them, by PyArrow's bare client."""

import datetime
import decimal

import adbc_driver_flightsql.dbapi as adbc
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import flight

from lancegate.entrances.flight import messages
from tests.support import flight_sql
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import fresh_name, grant
from tests.support.sql import put_documents, rows, values


def connect(person):
    options = {"adbc.flight.sql.authorization_header": f"Bearer {person.key}"}
    options["adbc.flight.sql.client_option.with_max_msg_size"] = str(2**30)
    return adbc.connect(f"grpc://127.0.0.1:{person.server.port + 1}", db_kwargs=options, autocommit=True)


@pytest.fixture
def cursor(admin):
    with connect(admin) as connection, connection.cursor() as opened:
        yield opened


class Jdbc(flight.ClientMiddlewareFactory):
    """It names itself as the driver does, and keeps cookies."""

    def __init__(self, person, agent="JDBC Flight SQL Driver 19"):
        self.headers = {"authorization": f"Bearer {person.key}"}
        options = [("grpc.primary_user_agent", agent)]
        self.client = flight.connect(
            f"grpc://127.0.0.1:{person.server.port + 1}", middleware=[self], generic_options=options
        )

    def start_call(self, info):
        return _Cookies(self.headers)

    def act(self, name, body=b""):
        return [each.body.to_pybytes() for each in self.client.do_action(flight.Action(name, body))]

    def get(self, command, *fields):
        info = self.client.get_flight_info(flight.FlightDescriptor.for_command(flight_sql.pack(command, *fields)))
        return self.client.do_get(info.endpoints[0].ticket).read_all()

    def prepare(self, sql):
        (reply,) = self.act(
            "CreatePreparedStatement", flight_sql.pack("ActionCreatePreparedStatementRequest", sql.encode())
        )
        return messages.parse(messages.Prepared, messages.unpack(reply)[1])

    def execute(self, sql, *runs):
        """The rows, or for what older drivers take for an update, its count. Numbers are bound as they stand."""
        prepared = self.prepare(sql)
        assert prepared.HasField("is_update") == bool(prepared.columns)
        if prepared.columns:
            found = self.get("CommandPreparedStatementQuery", prepared.handle)
            assert found.schema == pa.ipc.read_schema(pa.py_buffer(prepared.columns))
            return found
        command = flight.FlightDescriptor.for_command(
            flight_sql.pack("CommandPreparedStatementUpdate", prepared.handle)
        )
        schema = pa.ipc.read_schema(pa.py_buffer(prepared.parameter_types))
        writer, replies = self.client.do_put(command, schema)
        with writer:
            writer.write_batch(pa.record_batch(list(zip(*runs, strict=True)), schema=schema))
            writer.done_writing()
            return messages.parse(messages.UpdateResult, replies.read().to_pybytes()).record_count


class _Cookies(flight.ClientMiddleware):
    def __init__(self, headers):
        self.headers = headers

    def sending_headers(self):
        return self.headers

    def received_headers(self, headers):
        if "set-cookie" in headers:
            (self.headers["cookie"],) = headers["set-cookie"]


def test_jdbc_connects_browses_and_runs_statements(server, admin):
    catalog, jdbc = fresh_name("c"), Jdbc(admin)
    admin.post("catalogs", name=catalog, impl="dir")
    option = messages.SessionOptions(options=[{"name": "catalog", "value": {"text": catalog}}]).SerializeToString()
    assert jdbc.act("SetSessionOptions", option) == [b""]
    assert jdbc.act("SetSessionOptions", option.replace(catalog.encode(), b"x" * len(catalog))) != [b""]
    for statement in (
        f"CREATE SCHEMA {catalog}.a",
        f"CREATE SCHEMA {catalog}.a.b",
        f"CREATE TABLE {catalog}.a.b.t (n INT, m TEXT, half HALF, price DECIMAL(9, 2), PRIMARY KEY (m, n))",
        """COMMENT ON COLUMN "a.b".t.price IS 'in euros'""",
        f'CREATE VIEW "{catalog}"."a.b"."v" AS SELECT n FROM "a.b".t',
        """COMMENT ON COLUMN "a.b".v.n IS 'a count'""",
        'USE "a.b"',
    ):
        assert jdbc.execute(statement) == 0
    jdbc.act("SetSessionOptions", option)
    assert jdbc.execute("INSERT INTO t VALUES (1, 'x', 0.5, 2)") == 1
    assert jdbc.execute("SELECT half FROM t").schema.types == [pa.float32()]
    assert jdbc.execute("SHOW TABLES")["table"].to_pylist() == ["t"]
    assert len(jdbc.execute("EXPLAIN SELECT * FROM v")) > 1

    facts = {row["info_name"]: row["value"] for row in jdbc.get("CommandGetSqlInfo").to_pylist()}
    assert (facts.keys() >= set(range(500, 577)), facts[0], facts[504], facts[563]) == (True, "Lancegate", '"', False)
    where = catalog.encode(), b"a.b"
    assert "a.b" in jdbc.get("CommandGetDbSchemas", where[0])["db_schema_name"].to_pylist()
    table, view = (
        jdbc.get("CommandGetTables", *where, b"%", b"TABLE", 1),
        jdbc.get("CommandGetTables", *where, b"v", b"VIEW", 1),
    )
    price = pa.ipc.read_schema(table["table_schema"][0].as_buffer()).field("price").metadata
    assert (price[b"ARROW:FLIGHT:SQL:REMARKS"], price[b"ARROW:FLIGHT:SQL:TYPE_NAME"]) == (b"in euros", b"DECIMAL(9, 2)")
    (shown,) = pa.ipc.read_schema(view["table_schema"][0].as_buffer())
    assert (shown.name, shown.metadata[b"ARROW:FLIGHT:SQL:REMARKS"]) == ("n", b"a count")
    key = jdbc.get("CommandGetPrimaryKeys", *where, b"t")
    assert (key["column_name"].to_pylist(), key["key_sequence"].to_pylist()) == (["m", "n"], [1, 2])
    for kind in ("ImportedKeys", "ExportedKeys", "CrossReference"):
        assert jdbc.get(f"CommandGet{kind}", *where, b"t").shape == (0, 13)
    assert jdbc.get("CommandGetXdbcTypeInfo", 2**64 - 5)["type_name"].to_pylist() == ["BIGINT"]
    for name in jdbc.get("CommandGetXdbcTypeInfo")["type_name"].to_pylist():
        jdbc.execute(f'ALTER TABLE t ADD COLUMN "a {name}" {name}')
    jdbc.act("CloseSession")
    assert jdbc.execute("SELECT current_catalog").to_pylist() == [{"current_catalog": "lance"}]


def test_jdbc_gets_a_dictionarys_values_and_only_its_callers_keys(server, stranger):
    name = server.put(pa.table({"kind": pa.array(["a", "b"]).dictionary_encode()}))
    found = Jdbc(server.person(grant(name))).execute(f"SELECT * FROM {name}")
    assert (found.schema.types, found["kind"].to_pylist()) == ([pa.string()], ["a", "b"])
    assert len(Jdbc(stranger).get("CommandGetPrimaryKeys", b"lance", b"public", name.encode())) == 0
    with pytest.raises(flight.FlightUnauthorizedError):
        Jdbc(stranger).prepare(f"SELECT * FROM {name} WHERE kind = ?")
    assert pa.ipc.read_schema(
        pa.py_buffer(Jdbc(stranger).prepare(f"DELETE FROM {name} WHERE kind = ?").parameter_types)
    )


def test_a_driver_browses_only_what_its_key_may_use(server, admin, stranger):
    name, other, view = server.put(customers()), server.put(customers()), fresh_name()
    rows(admin, f"CREATE VIEW {view} AS SELECT id FROM {name}")
    user = server.person(grant(name, **NORTH_ONLY, masks={"email": "redact"}), grant(view))

    scoped = admin.scoped("data:SelectTable", other)

    def widths(person):
        found = [
            Jdbc(person).get("CommandGetTables", b"lance", b"public", b"%", kind, 1) for kind in (b"TABLE", b"VIEW")
        ]
        listed = pa.concat_tables(found).to_pylist()
        return {row["table_name"]: len(pa.ipc.read_schema(pa.py_buffer(row["table_schema"]))) for row in listed}

    assert list(map(widths, (user, scoped, stranger))) == [{name: 4, view: 1}, {other: 4}, {}]
    with connect(scoped) as connection, connection.cursor() as cursor, pytest.raises(adbc.Error, match="scope"):
        cursor.adbc_ingest(other, customers(1), mode="append")


def test_no_error_carries_a_traceback(admin):
    jdbc, noise = Jdbc(admin), flight.FlightDescriptor.for_path("x")
    calls = [
        lambda: jdbc.act("Nonsense"),
        lambda: jdbc.act("BeginTransaction"),
        lambda: jdbc.act("SetSessionOptions", b"\xff"),
        lambda: jdbc.get("CommandStatementSubstraitPlan"),
        lambda: jdbc.execute("SELECT 1 / 0"),
        lambda: jdbc.client.get_schema(noise),
        lambda: jdbc.client.do_put(noise, pa.schema([]))[0].close(),
        lambda: jdbc.client.do_exchange(noise)[1].read_all(),
    ]
    for call in calls:
        with pytest.raises((flight.FlightError, pa.ArrowException)) as raised:
            call()
        assert not {"Traceback", "File"} & set(str(raised.value).split())
    assert (list(jdbc.client.list_flights()), len(jdbc.client.list_actions())) == ([], 6)


def test_jdbc_is_asked_for_parameters_in_the_units_that_it_binds(admin):
    name, jdbc = fresh_name(), Jdbc(admin)
    rows(admin, f"CREATE TABLE {name} (n TINYINT, at TIMESTAMP, zoned TIMESTAMPTZ(9), clock TIME, day DATE)")
    insert, noon = f"INSERT INTO {name} VALUES (?, ?, ?, ?, ?)", 12 * 3600 * 1000
    assert jdbc.execute(insert, (1, noon, noon, noon, 1), (2, None, None, None, None)) == 2
    assert jdbc.execute(f"UPDATE {name} SET n = 3 WHERE at = ? AND zoned = ? AND clock = ?", (noon, noon, noon)) == 1
    assert jdbc.execute(f"DELETE FROM {name} WHERE n = ?", (258,)) == 0
    at = datetime.datetime(1970, 1, 1, 12, tzinfo=datetime.UTC)
    assert jdbc.execute(f"SELECT * FROM {name} WHERE n = 3").to_pylist() == [
        {"n": 3, "at": at.replace(tzinfo=None), "zoned": at, "clock": at.time(), "day": datetime.date(1970, 1, 2)}
    ]


def test_a_prepared_statement_tells_its_parameters_and_columns(server, admin):
    name, docs, jdbc = fresh_name(), put_documents(server), Jdbc(admin, agent="another driver")
    rows(admin, f"CREATE TABLE {name} (id INT, Price DECIMAL(9, 2), day DATE, v VECTOR(2), data BLOB)")
    cases = {
        "SELECT id FROM @ WHERE ? < price AND day NOT BETWEEN ? AND ? LIMIT ?": "decimal128 date32 date32 int64",
        f"SELECT a.id FROM @ a JOIN {docs} b ON true WHERE b.id IN (?, ?) AND a.id = ? + 1": "int64 int64 int32",
        "SELECT day, max(id) AS top FROM @ GROUP BY day HAVING count(*) > $2 AND top > $1": "int32 int64",
        "SELECT ? AS a, CAST(? AS DOUBLE) AS b, ?::DATE AS c": "string double date32",
        "SELECT abs(?)": "int64",
        "SELECT id FROM @ VERSION AS OF ?": "int64",
        "SELECT id FROM @ TIMESTAMP AS OF ?": "timestamp",
        f"SELECT id FROM vector_search('{docs}', 'embedding', ?, k => ?) WHERE body LIKE ?": "list int64 string",
        "SHOW TABLES LIKE ?": "string",
        "INSERT INTO @ VALUES (?, 1, ?, ?, ?)": "int32 date32 list binary",
        "INSERT INTO @ (day, id) VALUES (?, ?), (?, 2)": "date32 int32 date32",
        "UPDATE @ SET price = coalesce(?, price) WHERE id = ?": "decimal128 int32",
    }
    for sql, expected in cases.items():
        prepared = jdbc.prepare(sql.replace("@", name))
        types = pa.ipc.read_schema(pa.py_buffer(prepared.parameter_types)).types
        assert [
            str(each).replace("<", "[").replace("(", "[").partition("[")[0] for each in types
        ] == expected.split(), sql
        assert bool(prepared.columns) == sql.startswith("S"), sql
    assert server.dataset(name).version == 1


@pytest.mark.sample
def test_pandas_and_polars_write_in_one_commit_each(server, cursor):
    name, connection = fresh_name(), cursor.connection
    frame = pd.DataFrame({"id": [1, 2], "note": ["a", None]})
    assert frame.to_sql(name, connection, index=False) == 2
    frame.to_sql(name, connection, index=False, if_exists="append")
    pl.DataFrame({"id": [3], "note": ["c"]}).write_database(name, connection, if_table_exists="append")
    assert (server.dataset(name).version, pd.read_sql(f"SELECT * FROM {name}", connection).shape) == (3, (5, 2))
    with pytest.raises(adbc.Error, match="already"):
        cursor.adbc_ingest(name, customers())
    other = fresh_name()
    pl.DataFrame({"word": ["x"], "words": [["y"]]}).write_database(f"lance.public.{other}", connection)
    assert server.dataset(other).to_table().to_pylist() == [{"word": "x", "words": ["y"]}]
    assert cursor.adbc_ingest(name, customers(300_000), mode="replace") == server.dataset(name).count_rows() == 300_000


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([decimal.Decimal(1)], pa.decimal32(5, 2)),
        pa.array([[(1, 2, 3)]], pa.list_(pa.month_day_nano_interval())),
        pa.array([[1]], pa.list_view(pa.int32())),
        pa.RunEndEncodedArray.from_arrays([1], [7]),
    ],
)
def test_an_ingest_names_the_column_whose_type_cannot_be_stored(cursor, cells):
    with pytest.raises(adbc.Error, match=r"The column 'odd' has .*, which Lance cannot store. Use "):
        cursor.adbc_ingest(fresh_name(), pa.table({"id": [1], "odd": cells}))


def test_an_ingest_keeps_to_the_rules_and_is_whole_or_nothing(server, admin, stranger):
    name = server.put(customers(2))
    with (
        connect(server.person(grant(name, "data:InsertTable", **NORTH_ONLY))) as connection,
        connection.cursor() as cursor,
    ):
        assert cursor.adbc_ingest(name, customers(1, 2), mode="create_append") == 1
        for mode in ("append", "replace"):
            with pytest.raises(adbc.Error, match=r"row filter|not allowed"):
                cursor.adbc_ingest(name, customers(2, 4), mode=mode)
    with connect(stranger) as connection, connection.cursor() as cursor, pytest.raises(adbc.Error, match="not allowed"):
        cursor.adbc_ingest(name, customers(1), mode="append")
    command = messages.Ingest(table=name, modes={"if_missing": 2, "if_there": 2}).SerializeToString()
    descriptor = flight.FlightDescriptor.for_command(messages.pack("CommandStatementIngest", command))
    options = flight.FlightCallOptions(timeout=3)
    writer, replies = Jdbc(admin).client.do_put(descriptor, customers().schema, options)
    writer.write_table(customers())
    assert replies.read() is None  # the call has timed out before the rows were said to end
    with pytest.raises(flight.FlightTimedOutError):
        writer.close()
    assert values(admin, f"SELECT count(*) FROM {name}") == [3]


def test_executemany_is_one_commit_in_which_each_run_sees_the_earlier(server, cursor):
    name = fresh_name()
    cursor.execute(f"CREATE TABLE {name} (id INT PRIMARY KEY, n BIGINT, price DECIMAL(9, 2), day DATE, data BLOB)")
    day, price = datetime.date(2026, 1, 1), decimal.Decimal("1.25")
    merge = "MERGE INTO @ t USING (SELECT ? AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = t.n + 1 "
    steps = [
        ("INSERT INTO @ VALUES (?, ? * 10, ?, ?, ?)", [(n, n, price, day, b"x") for n in range(500)], 500),
        ("DELETE FROM @ WHERE id >= ?", [(400,), (3,), (4,)], 497),
        ("UPDATE @ SET n = n + ?, data = ? WHERE id = ?", [(1, b"y", 1), (2, b"z", 1), (5, None, 77)], 2),
        ("UPDATE @ SET id = ? WHERE id = ?", [(5, 2), (6, 5)], 2),
        (merge + "WHEN NOT MATCHED THEN INSERT (id, n) VALUES (s.id, 0)", [(7,), (7,), (0,)], 3),
        ("INSERT INTO @ (id, n) SELECT ?, count(*) FROM @", [(8,), (9,)], 2),
    ]
    for version, (sql, parameters, count) in enumerate(steps, 2):
        cursor.executemany(sql.replace("@", name), parameters)
        assert (cursor.rowcount, server.dataset(name).version) == (count, version), sql
    for sql, problem in (("INSERT INTO @ (id) VALUES (?)", "primary key"), ("UPDATE @ SET n = 1 / (1 - ?)", "zero")):
        with pytest.raises(adbc.Error, match=problem):
            cursor.executemany(sql.replace("@", name), [(50,), (1,)])
    cursor.execute(f"SELECT id, n, price, data FROM {name} ORDER BY id")
    kept = [(0, 1, price, b"x"), (1, 13, price, b"z"), (6, 20, price, b"x")]
    assert cursor.fetchall() == [*kept, (7, 1, None, None), (8, 4, None, None), (9, 5, None, None)]


def test_executemany_computes_columns_and_never_reads_a_value_that_is_out_of_date(server, cursor):
    name = fresh_name()
    cursor.execute(f"CREATE TABLE {name} (id INT, n INT, word TEXT, loud TEXT GENERATED ALWAYS AS (upper(word)))")
    cursor.executemany(f"INSERT INTO {name} VALUES (?, 0, ?)", [(1, "a"), (2, "b")])
    cursor.executemany(f"UPDATE {name} SET word = ? WHERE id = ?", [("c", 1), ("d", 2)])
    cursor.executemany(f"UPDATE {name} SET n = n + 1 WHERE loud = ?", [("C",), ("C",)])
    with pytest.raises(adbc.Error, match="cannot read the column 'loud'"):
        cursor.executemany(f"UPDATE {name} SET word = ? WHERE loud = ?", [("e", "C"), ("f", "E")])
    cursor.adbc_ingest(name, pa.table({"id": [3], "n": [0], "word": ["g"]}), mode="append")
    cursor.execute(f"SELECT n, loud FROM {name} ORDER BY id")
    assert cursor.fetchall() == [(2, "C"), (0, "D"), (0, "G")]


def test_executemany_sees_and_changes_only_its_callers_rows(server, admin):
    name = server.put(customers(4))
    user = server.person(grant(name, "data:*", **NORTH_ONLY, masks={"email": "redact"}))
    with connect(user) as connection, connection.cursor() as cursor:
        cursor.executemany(f"UPDATE {name} SET code = concat(code, email) WHERE id = ?", [(0,), (1,), (0,)])
    found = rows(admin, f"SELECT code, email FROM {name} WHERE id < 2 ORDER BY id")
    assert [tuple(row.values()) for row in found] == [
        ("0******", "secret0@example.org"),
        ("secret-1", "secret1@example.org"),
    ]


def test_use_and_set_hold_for_one_connection_and_only_where_they_can(server, admin, cursor):
    schema = fresh_name("s")
    for statement in (f"CREATE SCHEMA {schema}", f"USE {schema}"):
        cursor.execute(statement)
    cursor.adbc_ingest("t", customers(2))
    cursor.execute("SET lance.wap.branch = trial")
    cursor.adbc_ingest("t", customers(2, 2), mode="append")
    assert (cursor.connection.adbc_current_db_schema, values(admin, f"SELECT count(*) FROM {schema}.t")) == (
        schema,
        [2],
    )
    with connect(admin) as other:
        assert other.adbc_current_db_schema == "public"
    with pytest.raises(Exception, match="names none"):
        admin.connect().execute_query(f"USE {schema}").read_all()


def test_lancedb_asks_for_the_server_and_prewarms(server, admin, stranger):
    name = put_documents(server)
    db = server.person(grant(name, **NORTH_ONLY)).connect()
    assert db.server_info()["query_node"]["release"] == "0.1.0"
    table = db.open_table(name)
    table.prewarm_index("body_idx")
    table.prewarm_data()
    job = table.prewarm_data_async(["body"], filter="id > $1", concurrency=2, parameters=[3])
    assert (job.wait().table_version, admin.get(f"jobs/{job.id()}")["result"]["rows_read"]) == (2, 4)
    rows(admin, f"CREATE BRANCH trial ON {name}")
    rows(admin, "SET lance.wap.branch = trial", session=name)
    rows(admin, f"DELETE FROM {name} WHERE id > 0", session=name)
    job = db.open_table(name, branch="trial").prewarm_data_async()
    assert (job.wait().table_version, admin.get(f"jobs/{job.id()}")["result"]["rows_read"]) == (3, 1)
    nested = admin.connect().open_table(server.put(pa.table({"a b": [{"x": 1}]})))
    assert nested.prewarm_data_async(["`a b`.x"]).wait().table_version == 1
    with pytest.raises(Exception, match="no column 'nope'"):
        table.prewarm_data(["nope"])
    with pytest.raises(Exception, match="not allowed"):
        stranger.connect().execute_query(f"PREWARM AS SELECT * FROM {name}").read_all()
