import adbc_driver_flightsql.dbapi as adbc
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import flight

from lancegate.core.errors import InvalidInput
from lancegate.entrances.flight import messages
from tests.support import flight_sql
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import grant


def connect(person, **options):
    options = options or {"adbc.flight.sql.authorization_header": f"Bearer {person.key}"}
    return adbc.connect(f"grpc://127.0.0.1:{person.server.port + 1}", db_kwargs=options, autocommit=True)


@pytest.mark.sample
def test_lancedb_queries_under_the_same_policies_and_audit(server, admin, stranger):
    name = server.put(customers())
    user = server.person(grant(name, **NORTH_ONLY, masks={"email": "redact"}))
    sql = f"SELECT count(*) AS n, max(email) AS email FROM {name} WHERE id < $1"
    assert user.connect().execute_query(sql, parameters=[4]).read_all().to_pylist() == [{"n": 2, "email": "***"}]
    assert len(admin.connect().execute_query(f"SELECT * FROM {name}").read_all()) == 20
    with pytest.raises(Exception, match="not allowed"):
        stranger.connect().execute_query(f"SELECT * FROM {name}").read_all()
    with pytest.raises(Exception, match="Syntax error at line 1") as raised:
        admin.connect().execute_query("SELECT FROM FROM (").read_all()
    assert "Traceback" not in str(raised.value)
    (record,) = admin.list_all("audit", user=user.name, table=f"lance.public.{name}")
    assert (record["way_in"], record["address"]) == ("flight", "127.0.0.1")


def test_lancedb_maintains_a_table(server, admin):
    name = server.put(customers(), max_rows_per_file=5)
    table = admin.connect().open_table(name)
    table.compact_async().wait()
    assert len(server.dataset(name).get_fragments()) == 1
    moment, old = {"min_age_seconds": 0}, len(server.dataset(name).versions()) - 1
    assert table.explain_cleanup(**moment).versions_to_remove == old
    table.cleanup_async(**moment).wait()
    assert len(server.dataset(name).versions()) == 1
    table.optimize()


def test_adbc_queries_writes_and_lists_tables(server, admin):
    name = server.put(customers(2))
    with connect(admin) as connection, connection.cursor() as cursor:
        cursor.executemany(f"INSERT INTO {name} (id, tenant) VALUES (?, ?)", [(7, "west"), (8, "east")])
        cursor.execute(f"DELETE FROM {name} WHERE id = 0")
        assert cursor.fetch_arrow_table()["rows_affected"].to_pylist() == [1]
        cursor.execute(f"SELECT id FROM {name} WHERE tenant <> ? ORDER BY id", ["east"])
        assert cursor.fetchall() == [(1,), (7,)]
        cursor.execute("SELECT repeat('x', 3000) AS text FROM generate_series(1, 9000)")
        assert len(cursor.fetch_arrow_table()) == 9000
        assert connection.adbc_get_info()["vendor_name"] == "Lancegate"
        assert connection.adbc_get_table_schema(name).names == ["id", "tenant", "email", "code"]

    user = server.person(grant(name))
    with connect(user, username=user.name, password=user.key) as connection:
        (catalog,) = connection.adbc_get_objects().read_all().to_pylist()
        ((table,),) = (schema["db_schema_tables"] for schema in catalog["catalog_db_schemas"])
        assert (catalog["catalog_name"], table["table_name"], len(table["table_columns"])) == ("lance", name, 4)


def test_a_call_without_a_valid_key_or_command_is_refused(server, admin):
    query = flight.Ticket(flight_sql.pack("CommandStatementQuery", b"SELECT 1 AS one"))

    def get(ticket, key):
        with flight.connect(f"grpc://127.0.0.1:{server.port + 1}") as client:
            return client.do_get(ticket, flight.FlightCallOptions(headers=[(b"x-api-key", key.encode())])).read_all()

    assert get(query, admin.key) == pa.table({"one": [1]}, pa.schema([pa.field("one", pa.int64(), nullable=False)]))
    with pytest.raises(flight.FlightUnauthenticatedError):
        get(query, "wrong")
    with pytest.raises(flight.FlightServerError, match="not a Flight SQL message"):
        get(flight.Ticket(b"SELECT 1"), admin.key)


@given(st.binary(max_size=300), st.integers(0, 2**63))
def test_messages_read_back_and_noise_is_refused(data, number):
    name, message = messages.unpack(flight_sql.pack("Name", data, number))
    assert (name, message) == ("Name", flight_sql.encode(data, number))
    with pytest.raises(InvalidInput):
        messages.unpack(data)
