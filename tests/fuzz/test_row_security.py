"""Row filters beside PostgreSQL's row security: the same rows, rules and statements must give the same outcome."""

import random
from collections import Counter

import pyarrow as pa
import pytest

from tests.support import sql
from tests.support.clients import ipc_stream, post, rows_of
from tests.support.fuzzing import SCALE, SEED
from tests.support.lsm import KEY, post_upsert
from tests.support.server import fresh_name, grant

psycopg = pytest.importorskip("psycopg")

SCHEMA = pa.schema(
    [pa.field("id", pa.int64(), False, KEY), ("tenant", pa.string()), ("level", pa.int64()), ("code", pa.string())]
)
TENANTS, LEVELS = ["north", "o'south", None], [0, 1, 2, None]
# Only north's codes are numbers, and only north has no level of 7, so these fail on rows of other tenants.
ROWS = [
    (number, tenant, level, str(number) if tenant == "north" else f"secret{number}")
    for number, (tenant, level) in enumerate([(t, n) for t in TENANTS for n in LEVELS] + [("o'south", 7)])
]
FAILING = ["CAST(code AS BIGINT) > 1", "14 / (level - 7) < 0"]
TESTS = [
    *("tenant = 'north'", "tenant <> 'north'", "tenant IS NULL", "tenant LIKE 'o''%'", "length(tenant) > 5"),
    *("level > 0", "level IS NOT NULL", "level BETWEEN 1 AND 2", "level IN (0, 1)"),
    *("coalesce(level, 1) = 1", "(level = 1) IS NOT TRUE", "id % 2 = 0", "id > level"),
    *(
        "level NOT IN (1, 7)",
        "level IN (0, NULL)",
        "level NOT IN (1, NULL)",
        "level NOT IN (id, 7)",
        "level IN (id, 7)",
    ),
]
ATTRIBUTES = {"tenant": "o'south", "levels": [0, 2]}
IN_POSTGRES = {"${user.tenant}": "'o''south'", "${user.levels}": "(0, 2)"}
IN_RULES = [
    *TESTS,
    *("tenant = ${user.tenant}", "level IN ${user.levels}", "level NOT IN ${user.levels}"),
]
COMMANDS = ["SELECT", "INSERT", "UPDATE", "DELETE"]
REFUSED, FAILED = "refused", "failed"


class Twins:
    """One table and one user, here and in PostgreSQL. A rule is the commands that it is for, and a filter or None."""

    def __init__(self, server, connection, rules, *, indexed=False):
        self.server, self.postgres = server, connection
        self.name = name = server.put(as_arrow(ROWS), max_rows_per_file=5)
        for column, kind in [("tenant", "BITMAP"), ("level", "BTREE")] * indexed:
            server.dataset(name).create_scalar_index(column, kind)
        statements = [
            grant(name, " ".join(f"data:{each.title()}Table" for each in commands), row_filter=text)
            for commands, text in rules
        ]
        self.user = server.person(*statements, **ATTRIBUTES)
        connection.execute(f"""
            CREATE TABLE {name} (id bigint PRIMARY KEY, tenant text, level bigint, code text);
            INSERT INTO {name} VALUES {as_values(ROWS)};
            ALTER TABLE {name} ENABLE ROW LEVEL SECURITY;
            CREATE ROLE {name};
            GRANT ALL ON {name} TO {name}""")
        for commands, text in rules:
            for variable, value in IN_POSTGRES.items():
                text = (text or "true").replace(variable, value)
            for command in commands:
                clause = "WITH CHECK" if command == "INSERT" else "USING"
                connection.execute(f"CREATE POLICY {fresh_name()} ON {name} FOR {command} {clause} ({text})")

    def in_postgres(self, statement, *, keep=True):
        """The ids that it returns, or its count of rows if it returns none."""
        try:
            with self.postgres.transaction(force_rollback=not keep):
                self.postgres.execute(f"SET LOCAL ROLE {self.name}")
                cursor = self.postgres.execute(statement.replace("@", self.name))
                return sorted(row[0] for row in cursor) if cursor.description else cursor.rowcount
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.UniqueViolation):
            return REFUSED
        except psycopg.DataError as error:
            self.postgres_error = str(error)
            return FAILED

    def by_sql(self, statement):
        reply = sql.send(self.user, statement.replace("@", self.name))
        if not reply.is_success:
            return failure(reply)
        rows = pa.ipc.open_stream(reply.content).read_all()
        return sorted(rows["id"].to_pylist()) if "id" in rows.column_names else rows["rows_affected"][0].as_py()

    def by_client(self, command, given):
        if command == "SELECT":
            reply = post(self.user, self.name, "query", k=1000, filter=given)
            return sorted(row["id"] for row in rows_of(reply)) if reply.is_success else failure(reply)
        if command == "INSERT":
            reply = self.user.http.post(f"/v1/table/{self.name}/insert", content=ipc_stream(as_arrow(given)))
            return len(given) if reply.is_success else failure(reply)
        if command == "UPSERT":
            reply = post_upsert(self.user, self.name, as_arrow(given))
        else:
            reply = post(self.user, self.name, command.lower(), **given)
        if not reply.is_success:
            return failure(reply)
        counts = reply.json()
        return sum(counts.get(f"num_{kind}_rows") or 0 for kind in ("inserted", "deleted", "updated")) or (
            counts.get("updated_rows", 0)
        )

    def assert_same_rows(self):
        here = self.server.dataset(self.name).to_table().sort_by("id").to_pylist()
        there = self.postgres.execute(f"SELECT * FROM {self.name} ORDER BY id").fetchall()
        assert [tuple(row.values()) for row in here] == there


def failure(reply):
    assert "secret" not in reply.text
    return {403: REFUSED, 400: FAILED}.get(reply.status_code, reply.text)


def as_arrow(rows):
    return pa.table(list(zip(*rows, strict=True)), schema=SCHEMA)


def literal(value):
    return psycopg.sql.quote(value)


def as_values(rows):
    return ", ".join(f"({', '.join(map(literal, row))})" for row in rows)


def condition(chance, tests, depth=2):
    if not depth or chance.random() < 0.4:
        return chance.choice(tests)
    shape = chance.choice(["({} OR {})", "({} OR {})", "({} AND {})", "NOT ({})"])
    return shape.format(condition(chance, tests, depth - 1), condition(chance, tests, depth - 1))


def step(chance, number):
    """A command, what the client sends for it, and its text here and in PostgreSQL.

    PostgreSQL holds a write to the rules for SELECT only if it reads a column, so there each write returns one.
    """
    command, where = chance.choice([*COMMANDS, "UPDATE", "UPSERT"]), condition(chance, TESTS)
    ids = [100 + 2 * number, chance.randrange(len(ROWS)) if command == "UPSERT" else 101 + 2 * number]
    rows = [(each, chance.choice(TENANTS), chance.choice(LEVELS), "5") for each in ids[chance.randrange(2) :]]
    if command == "SELECT":
        return command, where, *[f"SELECT id FROM @ WHERE {where}"] * 2
    if command == "UPSERT":
        merge = f"""MERGE INTO @ t USING (VALUES {as_values(rows)}) AS s(id, tenant, level, code) ON t.id = s.id
            WHEN MATCHED THEN UPDATE SET tenant = s.tenant, level = s.level, code = s.code
            WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.tenant, s.level, s.code)"""
        upsert = f"""INSERT INTO @ VALUES {as_values(rows)} ON CONFLICT (id)
            DO UPDATE SET tenant = excluded.tenant, level = excluded.level, code = excluded.code"""
        return command, rows, merge, f"{upsert} RETURNING id"
    if command == "INSERT":
        given, text = rows, f"INSERT INTO @ VALUES {as_values(rows)}"
    elif command == "UPDATE":
        update = chance.choice([("level", "level + 1"), ("level", "NULL"), ("tenant", "'north'"), ("code", "'9'")])
        given, text = {"predicate": where, "updates": [update]}, f"UPDATE @ SET {' = '.join(update)} WHERE {where}"
    else:
        where += f" AND id % 3 = {chance.randrange(3)}"
        given, text = {"predicate": where}, f"DELETE FROM @ WHERE {where}"
    return command, given, text, f"{text} RETURNING id"


@pytest.fixture(scope="module")
def twins(fuzzed, services):
    with psycopg.connect(services.postgres.new_database(), autocommit=True) as connection:
        yield lambda rules, **options: Twins(fuzzed, connection, rules, **options)


def test_random_rules_and_statements_have_the_outcome_that_they_have_in_postgresql(twins, tally):
    outcomes = Counter()
    for story in range(4 * SCALE):
        chance = random.Random(f"{SEED} {story}")
        rules = [(COMMANDS, condition(chance, IN_RULES)) for _ in range(chance.randint(1, 2))]
        if by_command := story % 2:
            rules += [(chance.sample(COMMANDS, 2), text) for text in (None, condition(chance, IN_RULES))]
        pair = twins(rules, indexed=story % 4 > 1)
        for number in range(15):
            command, given, ours, theirs = step(chance, number)
            outcome = pair.by_sql(ours) if chance.random() < 0.5 else pair.by_client(command, given)
            # A merge holds every row to the filters of all its actions, so it may refuse more.
            if not (by_command and command == "UPSERT" and outcome == REFUSED):
                expected = pair.in_postgres(theirs)
                is_counted = command != "SELECT" and expected != REFUSED
                assert outcome == (len(expected) if is_counted else expected), (story, rules, ours)
            pair.assert_same_rows()
            outcomes["refused" if outcome == REFUSED else "done" if outcome else "empty"] += 1
    assert len(outcomes) == 3
    tally.update({f"statements beside PostgreSQL, {name}": count for name, count in outcomes.items()})


@pytest.mark.parametrize("failing", FAILING)
def test_as_in_postgresql_a_condition_never_fails_on_a_hidden_row(twins, failing):
    pair = twins([(COMMANDS, "tenant = 'north'")], indexed=True)
    select = f"SELECT id FROM @ WHERE {failing}"
    assert pair.by_sql(select) == pair.by_client("SELECT", failing) == pair.in_postgres(select) != FAILED
    update, delete = f"UPDATE @ SET level = 1 WHERE {failing}", f"DELETE FROM @ WHERE {failing}"
    given = {"predicate": failing, "updates": [("level", "1")]}
    assert pair.by_sql(update) == pair.by_client("UPDATE", given) == pair.in_postgres(update) > 0
    assert pair.by_sql(delete) == pair.in_postgres(delete) > 0
    assert pair.by_client("DELETE", {"predicate": failing}) == pair.in_postgres(delete) == 0
    pair.assert_same_rows()


def test_unlike_in_postgresql_a_filter_that_fails_quotes_no_value(twins):
    pair = twins([(COMMANDS, FAILING[0])])
    for statement in ("SELECT id FROM @", "UPDATE @ SET level = 1", "DELETE FROM @"):
        assert pair.by_sql(statement) == pair.in_postgres(statement) == FAILED
        assert "secret" in pair.postgres_error
    assert pair.by_client("SELECT", "true") == pair.by_client("DELETE", {"predicate": "true"}) == FAILED
    pair.assert_same_rows()


NORTH, UPSERT = "tenant = 'north'", "MERGE INTO @ t USING (VALUES (99, 'west')) AS s(id, tenant) ON t.id = s.id"
UPSERT += " WHEN MATCHED THEN UPDATE SET tenant = s.tenant WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.tenant, 1, '')"
READS_LESS = [(["SELECT"], NORTH), (COMMANDS[1:], None)]


@pytest.mark.parametrize(
    ("rules", "statement", "here", "there"),
    [
        (READS_LESS, "DELETE FROM @", 4, len(ROWS)),
        (READS_LESS, "INSERT INTO @ (id, tenant) VALUES (99, 'west')", REFUSED, 1),
        ([(["DELETE"], None)], "DELETE FROM @", REFUSED, len(ROWS)),
        ([(["INSERT"], None)], "SELECT id FROM @", REFUSED, []),
        ([(["UPDATE"], NORTH), (["SELECT", "INSERT"], None)], UPSERT, REFUSED, 1),
    ],
)
def test_each_other_difference_is_as_documented(twins, rules, statement, here, there):
    pair = twins(rules)
    assert (pair.by_sql(statement), pair.in_postgres(statement)) == (here, there)


def test_unlike_in_postgresql_truncate_leaves_hidden_rows(twins):
    pair = twins([(COMMANDS, NORTH)])
    assert pair.by_sql("TRUNCATE TABLE @") == 4
    pair.in_postgres("TRUNCATE TABLE @")
    assert pair.postgres.execute(f"SELECT count(*) FROM {pair.name}").fetchone() == (0,)
