"""Random filters, queries and writes give what DuckDB gives, or are refused. ``FUZZ`` and ``FUZZ_SEED`` give more."""

import math
import os
from dataclasses import dataclass

import duckdb
import pyarrow as pa
import pytest

from tests.support import random_sql
from tests.support.clients import post
from tests.support.random_sql import Writer
from tests.support.server import Person, grant
from tests.support.sql import send

SCALE, SEED = int(os.environ.get("FUZZ") or 1), os.environ.get("FUZZ_SEED", "")
ROW_FILTER = "a NOT IN (1, 2) OR a NOT IN (3, 4)"
EVERYTHING = "data:SelectTable data:InsertTable data:UpdateTable data:DeleteTable"
INDEXES = {"plain": [], "indexed": ["BTREE", "BITMAP", "BTREE", "ZONEMAP"]}


@dataclass
class World:
    """One table here and in DuckDB, where it holds only the rows that ``person`` sees."""

    name: str
    person: Person
    duck: duckdb.DuckDBPyConnection
    seed: str

    def expected(self, statement):
        return self.duck.sql(statement).to_arrow_table()

    def sql(self, statement):
        return outcome(send(self.person, statement), pa.ipc.open_stream)

    def filtered(self, where):
        return outcome(post(self.person, self.name, "query", filter=where, columns=["id"], k=999), pa.ipc.open_file)


def outcome(reply, read):
    """None for a refusal."""
    assert reply.status_code in (200, 400), reply.text
    return read(reply.content).read_all() if reply.status_code == 200 else None


def new_world(server, seed, indexes="plain", row_filter=None):
    data = random_sql.rows(seed)
    name = server.put(data[:50], max_rows_per_file=25)
    for number, column in enumerate(random_sql.COLUMNS if INDEXES[indexes] else ()):
        server.dataset(name).create_scalar_index(column, INDEXES[indexes][(number + len(seed)) % 4])
    server.put(data[50:], name, mode="append")
    duck = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    duck.execute(f"SET TimeZone = '{random_sql.ZONE}'; PRAGMA disable_optimizer")
    duck.execute("CREATE MACRO regexp_like(text, pattern) AS regexp_matches(text, pattern)")
    duck.register("data", data)
    finest = "CAST(coarse AS timestamp) AS coarse"  # as in PostgreSQL, whose timestamp(0) compares in microseconds
    duck.execute(f"CREATE TABLE {name} AS SELECT * REPLACE ({finest}) FROM data WHERE {row_filter or 'true'}")
    person = server.person(grant(name, EVERYTHING, row_filter=row_filter)) if row_filter else server.admin
    return World(name, person, duck, seed)


@pytest.fixture(
    params=[(kind, rule) for kind in INDEXES for rule in (None, ROW_FILTER)],
    ids=lambda each: f"{each[0]}-{'filtered' if each[1] else 'admin'}",
)
def world(server, request):
    return new_world(server, f"{SEED}{request.node.name}", *request.param)


def cells(table, *, is_ordered=False):
    """Numbers by their value and times by their instant, whatever their types."""

    def column(values):
        if pa.types.is_temporal(values.type):
            return values.cast(pa.timestamp("us", getattr(values.type, "tz", None))).cast(pa.int64()).to_pylist()
        if pa.types.is_integer(values.type) or pa.types.is_decimal(values.type) or pa.types.is_floating(values.type):
            return [
                each if each is None else "NaN" if math.isnan(each) else f"{float(each) + 0.0:.13g}"
                for each in values.to_pylist()
            ]
        return values.to_pylist()

    found = list(zip(*map(column, table.columns), strict=True))
    return found if is_ordered else sorted(found, key=repr)


class Tally:
    """Refusals are allowed, but must not be what makes a test pass."""

    def __init__(self):
        self.wrong, self.refused, self.count = [], [], 0

    def compare(self, statement, answer, expected, *, is_ordered=False):
        self.count += 1
        if answer is None:
            self.refused.append(statement)
        elif (ours := cells(answer, is_ordered=is_ordered)) != (theirs := cells(expected, is_ordered=is_ordered)):
            extra, missing = (
                [row for row in one if row not in other][:3] for one, other in ((ours, theirs), (theirs, ours))
            )
            self.wrong.append(f"{statement}\n    gave {extra} for {missing}")

    def check(self):
        assert not self.wrong, "\n".join(sorted(self.wrong, key=len)[:8])
        assert len(self.refused) <= self.count / 5, self.refused[:3]


def test_a_filter_finds_the_same_rows_through_the_client_and_through_sql(world):
    writer, tally = Writer(world.seed), Tally()
    for _ in range(40 * SCALE):
        where = writer.condition(writer.randrange(3))
        statement = f"SELECT id FROM {world.name} WHERE {where}"
        expected = world.expected(statement)
        tally.compare(where, world.filtered(where), expected)
        tally.compare(statement, world.sql(statement), expected)
    tally.check()


def test_a_query_gives_the_right_rows(world):
    writer, tally = Writer(world.seed, world.name), Tally()
    for _ in range(30 * SCALE):
        statement, is_ordered = writer.query()
        tally.compare(statement, world.sql(statement), world.expected(statement), is_ordered=is_ordered)
    tally.check()


def test_a_subquery_keeps_three_truth_values(world):
    writer, tally = Writer(world.seed, world.name), Tally()
    for _ in range(15 * SCALE):
        statement = f"SELECT id FROM {world.name} t WHERE {writer.condition(writer.randrange(3), subqueries=True)}"
        tally.compare(statement, world.sql(statement), world.expected(statement))
    tally.check()


def test_a_write_changes_the_right_rows_to_the_right_values(world):
    writer, tally = Writer(world.seed), Tally()
    everything = f"SELECT * FROM {world.name}"
    for number in range(12 * SCALE):
        where, (column, value) = writer.condition(1), writer.assignment()
        if number % 6 == 5:
            where = f"{where} AND id % 7 = {writer.randrange(7)}"
            statement, route, body = f"DELETE FROM {world.name} WHERE {where}", "delete", {}
        else:
            statement = f"UPDATE {world.name} SET {column} = {value} WHERE {where}"
            route, body = "update", {"updates": [[column, value]]}
        if number % 6 == 4:
            values = ", ".join(map(writer.literal, ("decimal", "float", "time", "zoned")))
            statement = f"INSERT INTO {world.name} (id, a, price, f, fine, zoned) VALUES ({100 + number}, 0, {values})"
        is_sql = number % 6 == 4 or writer.random() < 0.5
        reply = (
            send(world.person, statement) if is_sql else post(world.person, world.name, route, predicate=where, **body)
        )
        assert reply.status_code in (200, 400), reply.text
        if reply.status_code == 200:
            world.duck.execute(statement)
        else:
            tally.refused.append(f"{statement}: {reply.text}")
        tally.compare(statement, world.sql(everything), world.expected(everything))
        assert not tally.wrong, tally.wrong[0]
    tally.check()


def test_a_row_filter_admits_the_right_rows(server):
    world = new_world(server, f"{SEED}rules", "indexed")
    writer, tally = Writer(world.seed), Tally()
    for _ in range(10 * SCALE):
        one, other, where = writer.condition(1), writer.condition(0), writer.condition(0)
        world.person = server.person(*(grant(world.name, row_filter=each) for each in (one, other)))
        statement = f"SELECT id FROM {world.name} WHERE (({one}) OR ({other})) AND ({where})"
        tally.compare(statement, world.filtered(where), world.expected(statement))
    tally.check()
