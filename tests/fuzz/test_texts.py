"""What the server parses itself, generated at random and sent to it: each is answered or refused."""

import itertools
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

import datafusion
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import flight

from lancegate.entrances.flight import metadata
from tests.support import flight_sql
from tests.support.clients import ipc_stream, post
from tests.support.data import NORTH_ONLY, clips, noise, tenants
from tests.support.fuzzing import BAD_TEXTS, examples
from tests.support.server import fresh_name, grant

MANUAL = "".join(
    re.findall(r"```sql\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/sql.md").read_text(), re.DOTALL)
)
STATEMENTS = [each.strip() for each in MANUAL.split(";\n") if each.strip()]
COLUMNS = {
    "id": [0, 1, -(2**63)],
    "tenant": tenants(range(3)),
    "text": ["", "\u20ac%\\", None],
    "ratio": [0.5, float("nan"), None],
    "price": [Decimal("1.50"), Decimal("-0.01"), None],
    "day": [date.min, date.max, None],
    "moment": [datetime(2020, 1, 1, tzinfo=UTC), datetime.max.replace(tzinfo=UTC), None],
    "raw": [b"\xff", b"", None],
    "tags": [["a", None], [], None],
    "numbers": [[1, 2], [], None],
    "meta": [{"year": 1}, {"year": None}, None],
}
BY_TYPE = {
    "U?Int": ["id", "meta.year", "0", "1", "-1", "2000000000", "9223372036854775807", "-9223372036854775808"],
    "Float|Decimal": ["ratio", "price", "1e308", "0.5", "-0.0", "9" * 40],
    "String": ["text", "tenant", "''", "'a'", "'%'", "'('", "'day'", "'\u20ac'", "'2020-01-01'", "'UTC'", "'%Q'"],
    "Date|Time": ["day", "moment", "date '2020-01-01'", "timestamp '9999-01-01 00:00:00'"],
    "List": ["tags", "numbers", "[]", "[1, 2]"],
    "Binary": ["raw", "x'ff'"],
}
VALUES = [*itertools.chain(*BY_TYPE.values()), "NULL", "true", "meta", "_rowid", "interval '1 day'"]
TYPES = ["int", "string", "binary", "date", "timestamp(9)", "decimal(38, 37)", "decimal(99, 200)", "float", "boolean"]
OPERATORS = [*"+-*/%=<&|^~", "||", "<<", ">>", "<=>", "@>", "AND", "OR", "LIKE", "ILIKE", "IS DISTINCT FROM"]
SHAPES = ["(- {})", "(NOT {})", "({} IS NULL)", "({})[{}]", "({} IN ({}, {}))", "({} BETWEEN {} AND {})", "[{}, {}]"]
SHAPES += [*(f"({{}} {each} {{}})" for each in OPERATORS), *(f"CAST({{}} AS {each})" for each in TYPES)]
ODD_WORDS = [
    *"()[],.;*?'\"`\\",
    "$1",
    "--",
    "/*",
    "${user.name}",
    "NULL",
    "\0",
    "\u00b2",
    '""',
    "''",
    "1e999",
    "9" * 30,
]
WORD = re.compile(r"'[^']*'|\w+|\S")


def calls(context):
    """Each way to call each of DataFusion's scalar functions, as its name and the types of its arguments."""
    return context.sql("""
        SELECT DISTINCT specific_name AS name, array_agg(data_type ORDER BY ordinal_position) AS types
        FROM information_schema.parameters WHERE parameter_mode = 'IN'
        AND specific_name IN (SELECT specific_name FROM information_schema.routines WHERE function_type = 'SCALAR')
        GROUP BY specific_name, rid ORDER BY 1, 2""").to_pylist()


def functions(context):
    found = context.sql("SELECT DISTINCT routine_name FROM information_schema.routines WHERE function_type = 'SCALAR'")
    return st.sampled_from(sorted(found.to_pydict()["routine_name"]))


def expressions():
    """Most calls have arguments of the right types, so that they run."""

    def fitting(call):
        kinds = (next((each for each in BY_TYPE if re.match(each, kind)), None) for kind in call["types"])
        arguments = st.tuples(*(st.sampled_from(BY_TYPE.get(kind, VALUES)) for kind in kinds))
        return arguments.map(lambda values: f"{call['name']}({', '.join(values)})")

    def around(inner):
        shaped = st.builds(lambda shape, *parts: shape.format(*parts), st.sampled_from(SHAPES), inner, inner, inner)
        return shaped | st.builds("{}({})".format, names, st.lists(inner, max_size=4).map(", ".join))

    context = datafusion.SessionContext(datafusion.SessionConfig().with_information_schema(True))
    names, sound = functions(context), st.sampled_from(calls(context)).flatmap(fitting)
    return sound | around(st.sampled_from(VALUES) | sound)


@st.composite
def mutated(draw, texts, words):
    """A sound text with a few words dropped, replaced, added or cut off."""
    pieces = WORD.findall(draw(texts))
    for _ in range(draw(st.integers(1, 2))):
        start = draw(st.integers(0, len(pieces)))
        pieces[start : start + draw(st.sampled_from([0, 1, 1, 1, 2, 99]))] = draw(st.lists(words, max_size=1))
    return " ".join(pieces)


EXPRESSIONS = expressions()
FILTERS = st.one_of(EXPRESSIONS.map("{} IS NOT NULL".format), mutated(EXPRESSIONS, st.sampled_from(ODD_WORDS)))
SQL_WORDS = st.sampled_from(sorted(set(WORD.findall(MANUAL)))) | st.sampled_from(ODD_WORDS)
NAME_PIECES = ["lance", "public", "docs", ".", "$", '"', "*", "%", " ", "\\", "\u0130", ".lance", *BAD_TEXTS[1:-1]]
NAMES = st.lists(st.sampled_from(NAME_PIECES) | st.text(max_size=2), min_size=1, max_size=6).map("".join)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(BAD_TEXTS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(BAD_TEXTS), inner, max_size=2),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def table(fuzzed):
    return fuzzed.put(pa.table(COLUMNS))


@pytest.fixture(scope="module")
def analyst(fuzzed, table):
    return fuzzed.person(grant(table, **NORTH_ONLY, masks={"raw": "null"}))


@pytest.fixture
def answered(tally, request):
    def check(reply):
        tally[f"{request.node.name}, {'taken' if reply.is_success else 'refused'}"] += 1
        assert not reply.is_server_error, reply.text
        assert "files cannot be read" not in reply.text
        return reply

    return check


def test_filters(fuzzed, table, analyst, answered):
    @examples(60)
    @given(FILTERS, EXPRESSIONS, st.sampled_from([fuzzed.admin, analyst]))
    def run(text, expression, person):
        answered(post(person, table, "count_rows", predicate=text))
        answered(post(person, table, "query", k=3, columns={"value": expression}))

    run()


@pytest.mark.parametrize("text", ["md5(id) = ''", "'a' BETWEEN tags AND 'b'"])
def test_a_mistake_of_types_is_not_blamed_on_the_tables_files(fuzzed, table, text):
    reply = post(fuzzed.admin, table, "count_rows", predicate=text)
    assert (reply.status_code, "bug" in reply.text) == (400, False), reply.text


def test_what_makes_an_engine_panic_is_refused_with_a_reason(fuzzed, table):
    in_lance = post(fuzzed.admin, table, "count_rows", predicate="get_field(id) = 1")
    in_sql = fuzzed.admin.http.post("/api/v1/sql", json={"sql": f"SELECT lpad(text, -1, tenant) FROM {table}"})
    for reply in (in_lance, in_sql):
        assert (reply.status_code, "cannot handle this" in reply.text) == (400, True), reply.text


def test_statements(fuzzed, table, answered):
    def send(text):
        return fuzzed.admin.http.post("/api/v1/sql", json={"sql": text, "catalog": catalog, "max_rows": 10})

    numbers, catalog = itertools.count(), None

    @examples(100)
    @given(
        mutated(st.sampled_from(STATEMENTS), SQL_WORDS)
        | EXPRESSIONS.map(f"SELECT {{}} FROM lance.public.{table}".format)
    )
    def run(text):
        nonlocal catalog
        if next(numbers) % 150 == 0:  # by now some statement may have dropped what the others name
            catalog = fuzzed.admin.post("catalogs", name=fresh_name())["name"]
            assert all(send(each).is_success for each in STATEMENTS[:6])
        assert "crashed" not in answered(send(text)).text

    run()


def test_names(fuzzed, answered):
    http, rows, before = fuzzed.admin.http, ipc_stream(pa.table({"id": [1]})), set(fuzzed.folder.iterdir())

    @examples(25)
    @given(NAMES)
    def run(name):
        in_path = quote(name, safe="").replace(".", "%2E")
        answered(http.get(f"/api/v1/tables/{in_path}"))
        answered(http.post(f"/v1/table/{in_path}/create", content=rows))
        answered(http.post(f"/v1/namespace/{in_path}/describe"))
        answered(http.post("/api/v1/namespaces", json={"name": f"lance.{name}"}))
        answered(fuzzed.admin.blob(name, 0))

    run()
    assert set(fuzzed.folder.iterdir()) == before


def test_ranges(fuzzed, answered):
    name = fuzzed.put(clips([blob := noise(100)]))
    number = st.integers(0, 120).map(str) | st.sampled_from(["", "", "9" * 30, "0" * 30, "+1", "1_0", "\u00b2"])
    spans = st.lists(st.builds("{}-{}".format, number, number), min_size=1, max_size=3).map(",".join)
    ranges = st.builds("{}{}".format, st.sampled_from(["bytes=", "bytes=", "BYTES=", "bytes= ,", "rows=", "="]), spans)
    tags = st.sampled_from([fuzzed.admin.blob(name, 0).headers["etag"], "*", 'W/"', '"a", "b"', "\u20ac"])

    @examples(100)
    @given(ranges, st.dictionaries(st.sampled_from(["if-range", "if-match", "if-none-match"]), tags, max_size=1))
    def run(asked, conditions):
        headers = {key: value.encode() for key, value in {"range": asked, **conditions}.items()}
        reply = answered(fuzzed.admin.blob(name, 0, headers))
        if reply.status_code == 206:
            first, last = map(int, re.fullmatch(r"bytes (\d+)-(\d+)/100", reply.headers["content-range"]).groups())
            assert reply.content == blob[first : last + 1] != b""
        else:
            assert reply.content == blob if reply.status_code == 200 else reply.status_code in (304, 412, 416)

    run()


def test_policies(fuzzed, table, answered):
    """A policy that was saved is then used."""
    user = fuzzed.person(grant(table), tenant="north")
    columns = st.sampled_from([*COLUMNS, "meta.year", "tags.item", "META", "meta.", "`text`"]) | NAMES
    rules = {
        "row_filter": FILTERS | st.just("tenant = ${user.tenant}"),
        "masks": st.dictionaries(columns, st.sampled_from(["null", "redact", "hash", "last4"]), max_size=2),
    }
    odd = st.dictionaries(st.sampled_from([*grant(table), *rules]), JSON | st.lists(NAMES, max_size=2), max_size=1)

    @examples(30)
    @given(st.sampled_from([table, "lance.*"]), st.fixed_dictionaries({}, optional=rules), st.just({}) | odd)
    def run(resource, rules, odd):
        statements = [grant(resource, **rules) | odd]
        if answered(
            fuzzed.admin.http.patch(f"/api/v1/policies/{user.name}", json={"statements": statements})
        ).is_success:
            answered(user.http.get(f"/api/v1/tables/{table}/rows"))

    run()


def test_flight_tickets(fuzzed, tally):
    kinds = [f"Command{each}Statement{verb}" for each in ("", "Prepared") for verb in ("Query", "Update")]
    row = ipc_stream(pa.table({"1": ["a"], "list": [[1]]}))
    damaged = st.builds(
        lambda at, byte: row[:at] + byte + row[at + 1 :], st.integers(0, len(row)), st.binary(max_size=1)
    )
    plain = st.sampled_from([b"SELECT $1", b"SELECT 1", b"lance", b"%_\\", b"\xff", b"\0", b"%a" * 40, 1, 2**63])
    fields = (
        plain | st.binary(max_size=20) | st.builds(flight_sql.encode, st.just(b"SELECT $1"), damaged | st.just(row))
    )
    names = st.sampled_from([*kinds, *metadata.COMMANDS, "Other"])
    commands = st.builds(lambda name, values: flight_sql.pack(name, *values), names, st.lists(fields, max_size=5))
    cut = st.builds(lambda command, end: command[:end], commands, st.integers(0, 100))
    headers = st.dictionaries(
        st.sampled_from([b"database", b"namespace-path", b"x-lancegate-session"]),
        st.sampled_from([b"", b"..", b"$", b"x" * 300]),
        max_size=1,
    )

    def call(way, command, options):
        descriptor = flight.FlightDescriptor.for_command(command)
        if way == "get":
            return client.do_get(flight.Ticket(command), options).read_all()
        if way == "put":
            return client.do_put(descriptor, pa.schema([]), options)[0].close()
        if way == "prepare":
            return list(client.do_action(("CreatePreparedStatement", command), options))
        return client.get_flight_info(descriptor, options)

    @examples(60)
    @given(st.sampled_from(["get", "get", "put", "prepare", "info"]), st.one_of(commands, commands, cut), headers)
    def run(way, command, headers):
        options = flight.FlightCallOptions(
            timeout=120, headers=[(b"x-api-key", fuzzed.admin.key.encode()), *headers.items()]
        )
        tally["Flight calls"] += 1
        with suppress(flight.FlightServerError):  # a failure of the server's own is a FlightInternalError
            call(way, command, options)

    with flight.connect(f"grpc://127.0.0.1:{fuzzed.port + 1}") as client:
        run()
