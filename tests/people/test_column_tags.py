"""Tags and masks follow a value wherever the server takes it. Every value that must stay hidden says "secret"."""

import lance
import pyarrow as pa
import pytest

from lancegate.core.actions import Action
from lancegate.core.errors import Conflict, Forbidden, TableNotFound
from lancegate.core.names import At, TableRef
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import clones, registering
from lancegate.door.people import provenance, rule_findings, tagging
from lancegate.door.writes import columns, row_writes
from lancegate.records.iam.models import Policy
from lancegate.records.lineage import detached
from lancegate.services.people import policies
from lancegate.services.versions import versioning
from tests.support.data import customers
from tests.support.server import grant

pytestmark = pytest.mark.local

PEOPLE, MART = TableRef.parse("people"), TableRef.parse("mart")
ROWS = pa.table(
    {
        "id": [1, 2],
        "name": ["Ann", "Bo"],
        "email": ["secret1@example.org", "secret2@example.org"],
        "home": [{"street": "secret street", "town": "Ayr"}] * 2,
        "cards": [[{"number": "secret card"}]] * 2,
    }
)
HIDDEN = ["email", "home.street", "cards.number"]
EVERYTHING = grant("lance.*", "data:* table:* storage:Direct")


def run(lab, *statements, caller=None):
    """The last one's rows, once any job of each has ended."""
    for statement in statements:
        rows, report = lab.send(statement, caller)
        if report.job_id:
            job = lab.work(report.job_id)
            assert job.state == "succeeded", job.error
    return rows.to_pylist()


def restrict(lab, resource="*", **masks):
    statement = {"effect": "restrict", "actions": [Action.SELECT], "resources": [resource]}
    policies.create_policy(
        lab.admin, "pii", groups=["*"], statements=[statement | {"masks": masks or {"tag:pii": "redact"}}]
    )


def tagged(lab, ref=MART):
    return sorted(tagging.tags_in(open_table(lab.admin, ref, Action.SELECT)))


def shown(lab, user, source="mart"):
    assert "secret" in str(run(lab, f"SELECT * FROM {source}")).lower()
    return str(run(lab, f"SELECT * FROM {source}", caller=user)).lower()


@pytest.fixture
def user(lab):
    """May do everything, and is masked by the tag pii."""
    lab.put(ROWS, "people")
    run(lab, f"ALTER TABLE people ALTER COLUMN {', '.join(HIDDEN)} SET TAG pii")
    restrict(lab)
    return lab.person(EVERYTHING)


@pytest.fixture(params=["by tag", "by name", "by a tag on the source alone"])
def masked(request, lab):
    lab.put(ROWS, "people")
    if request.param == "by name":
        return lab.person(EVERYTHING, grant("people", masks=dict.fromkeys(HIDDEN, "redact")))
    run(lab, f"ALTER TABLE people ALTER COLUMN {', '.join(HIDDEN)} SET TAG pii")
    restrict(lab, "*" if request.param == "by tag" else str(PEOPLE))
    return lab.person(EVERYTHING)


QUERIES = {
    "SELECT * FROM people": "cards email home.street",
    "SELECT id, upper(email) AS contact, name FROM people WHERE email <> '' ORDER BY email": "contact",
    "SELECT email AS name, name AS email FROM people": "name",
    "SELECT home.town AS a, p.home['street'] AS b, home AS c, cards[1]['number'] AS d FROM people p": "b c.street d",
    "SELECT EMAIL AS a, lance.public.people.name AS b, _rowid AS c FROM people": "a",
    "SELECT * EXCLUDE (home, cards) FROM people": "email",
    "SELECT * REPLACE (email AS name) FROM (SELECT name, email, id FROM people)": "email name",
    "WITH people(x, y) AS (SELECT email, name FROM people) SELECT y AS a, x AS b FROM people": "b",
    "SELECT name, id FROM people UNION ALL SELECT email, id FROM people": "name",
    "SELECT name AS a, name AS b FROM people UNION ALL BY NAME SELECT email AS b, name AS a FROM people": "a b",
    "SELECT a.name, b.email AS c FROM people a JOIN people b ON a.email = b.email": "c",
    "SELECT * FROM (SELECT id, email FROM people) z JOIN (SELECT name, id FROM people) a USING (id)": "email",
    "SELECT name, (SELECT max(email) FROM people) AS top, (SELECT count(*) FROM people) AS n FROM people": "top",
    "SELECT name, count(*) AS n, string_agg(email, ',') AS every FROM people GROUP BY name": "every",
    "SELECT id, lag(email) OVER (ORDER BY id) AS a, CASE WHEN id = 1 THEN email END AS b FROM people": "a b",
    "SELECT substring(email FROM 1) AS a, trim(BOTH 'x' FROM email) AS b, email::text AS c, id FROM people": "a b c",
    "SELECT named_struct('x', email) AS a, [email] AS b, unnest([email, name]) AS c, name FROM people": "a b c",
    "SELECT x AS a, y AS b FROM (SELECT unnest(home), name FROM people) AS u(x, y, z)": "a b",
    "SELECT p.id, c.position, c.text FROM people p, chunks(p.email, size => 50) AS c": "text",
    "FROM people SELECT email AS a, name": "a",
    "WITH RECURSIVE r(a, n) AS (SELECT email, 1 FROM people UNION ALL SELECT a, 2 FROM r WHERE n < 2) FROM r": "a n",
    "SELECT b AS a, n FROM v": "a",
    "SELECT ARRAY[email] AS a, ARRAY[name, 'x'] AS b, ARRAY['x'] AS c, cardinality(ARRAY[]) AS d FROM people": "a",
    'SELECT list[1] a, "array"[1] b, id FROM (SELECT [email] AS list, [email] AS "array", id FROM people)': "a b",
    "SELECT s.array[1] AS a, id FROM (SELECT named_struct('array', [email]) AS s, id FROM people)": "a",
    "SELECT current_user AS a, session_user AS b FROM w": "a",
    "SELECT * FROM (SELECT id FROM people) a RIGHT SEMI JOIN (SELECT name FROM people) b ON true UNION ALL "
    "SELECT * FROM (SELECT email FROM people) c LEFT SEMI JOIN (SELECT id FROM people) d ON true": "name",
}


def test_an_output_has_the_tags_of_the_columns_that_its_values_come_from(lab, user):
    run(lab, "CREATE VIEW v (n, b) AS SELECT name, email FROM people")
    run(lab, 'CREATE VIEW w AS SELECT email AS "current_user" FROM people')
    found = {}
    for number, query in enumerate(QUERIES):
        run(lab, f"CREATE TABLE t{number} AS {query}")
        assert "secret" not in shown(lab, user, f"t{number}"), query
        found[query] = " ".join(tagged(lab, TableRef.parse(f"t{number}")))
    assert found == QUERIES


def test_masks_follow_every_kind_of_copy(lab, masked):
    run(lab, "CREATE TABLE mart AS SELECT id, name, name AS a, name AS b, name AS c, name AS d, name AS e FROM people")
    run(lab, "DROP TABLE mart", "UNDROP TABLE mart", caller=masked)
    merge = "MERGE INTO mart m USING people p ON m.id = p.id WHEN MATCHED AND p.email > '' THEN UPDATE SET"
    for statement in (
        "INSERT INTO mart (a, name) SELECT email, name FROM people",
        "UPDATE mart SET b = p.email FROM people p WHERE mart.id = p.id",
        f"{merge} c = lower(p.email), name = p.name || ''",
        "UPDATE mart SET d = c",
        "ALTER TABLE mart ADD COLUMN f AS upper(d)",
        "ALTER TABLE mart ADD COLUMN g GENERATED ALWAYS AS (upper(b))",
    ):
        run(lab, statement)
        assert "secret" not in shown(lab, masked), statement
    row_writes.update(open_table(lab.admin, MART, Action.UPDATE, also=[Action.SELECT]), {"e": "c"})
    for shallow in (True, False):
        clones.clone_table(lab.admin, PEOPLE, TableRef.parse(f"clone_{shallow}".lower()), shallow=shallow)
    run(
        lab, "CREATE TABLE further AS SELECT g AS x, name FROM mart", "CREATE TABLE replaced AS SELECT name FROM people"
    )
    run(lab, "CREATE OR REPLACE TABLE replaced AS SELECT email AS name, name AS n FROM people")
    run(lab, "CREATE VIEW v AS SELECT email AS x, name FROM people", "CREATE MATERIALIZED VIEW m AS SELECT * FROM v")
    for source in ("mart", "clone_true", "clone_false", "further", "replaced", "v", "m"):
        assert ("secret" in (text := shown(lab, masked, source)), "ann" in text) == (False, True), source
    run(lab, "CREATE OR REPLACE VIEW v AS SELECT name AS x, email AS name FROM people", "REFRESH MATERIALIZED VIEW m")
    assert "secret" not in shown(lab, masked, "m")


def test_values_that_go_back_into_their_own_column_stay_masked(lab, masked):
    swap = {"home": "named_struct('street', 'none', 'town', home.street)"}
    row_writes.update(open_table(lab.admin, PEOPLE, Action.UPDATE, also=[Action.SELECT]), swap)
    assert "secret" not in shown(lab, masked, "people")
    run(lab, "ALTER TABLE people ADD COLUMN loud GENERATED ALWAYS AS (upper(email))")
    run(lab, "CREATE OR REPLACE TABLE people AS SELECT name, email, loud, cards[1]['number'] AS cards FROM people")
    assert "SECRET" in str(run(lab, "SELECT loud FROM people"))
    assert ("secret" in (text := shown(lab, masked, "people")), "ann" in text) == (False, True)


def test_a_stored_score_shifts_no_tag_in_a_copy_of_a_search(lab, user):
    vectors = pa.array([[1.0, 0.0]], pa.list_(pa.float32(), 2))
    lab.put(pa.table({"_distance": pa.array([0.5], pa.float32()), "email": ["secret"], "v": vectors}), "hits")
    run(lab, "ALTER TABLE hits ALTER COLUMN email SET TAG pii")
    run(lab, "CREATE TABLE mart AS SELECT * FROM vector_search('hits', 'v', [1.0, 0.0])")
    assert tagged(lab) == ["email"]


def test_a_copy_stays_masked_when_either_side_is_renamed_and_its_source_is_gone(lab, masked):
    run(lab, "CREATE TABLE step AS SELECT email AS a FROM people", "ALTER TABLE step RENAME COLUMN a TO b")
    run(lab, "CREATE TABLE mart AS SELECT b AS c FROM step", "ALTER TABLE mart RENAME COLUMN c TO d")
    run(lab, "ALTER TABLE people RENAME TO folk", "DROP TABLE folk PURGE", "DROP TABLE step PURGE")
    for _ in range(3):
        detached.remove_leftovers()
    assert "secret" not in shown(lab, masked)


def test_a_copy_that_is_split_into_partitions_has_its_tags_too(lab):
    lab.put(customers(600), "people")
    run(lab, "ALTER TABLE people ALTER COLUMN email SET TAG pii")
    assert lab.partitions(lab.sql("CREATE TABLE mart AS SELECT email AS a, tenant AS b, tenant AS c FROM people")) > 1
    assert lab.partitions(lab.sql("INSERT INTO mart (b) SELECT email FROM people")) > 1
    assert tagged(lab) == ["a", "b"]


def test_a_tag_or_a_mask_that_is_set_later_reaches_earlier_copies(lab):
    lab.put(ROWS, "people")
    run(lab, "CREATE TABLE step AS SELECT email AS a, name FROM people", "CREATE TABLE mart AS SELECT a AS b FROM step")
    run(lab, "ALTER TABLE people RENAME COLUMN email TO mail", "ALTER TABLE people ALTER COLUMN mail SET TAG pii")
    assert tagged(lab) == ["b"]
    assert "secret" not in shown(lab, lab.person(grant("mart"), grant("people", masks={"mail": "hash"})))
    assert "secret" in shown(lab, lab.person(grant("mart")))
    run(lab, "ALTER TABLE people ALTER COLUMN mail UNSET TAG pii")
    assert (tagged(lab, PEOPLE), tagged(lab)) == ([], ["b"])


def test_a_tag_covers_every_version_and_branch_whatever_becomes_of_the_column(lab):
    lab.put(ROWS.select(["id", "email"]), "people")
    run(
        lab, "CREATE TAG old ON people", "CREATE BRANCH dev ON people", "ALTER TABLE people RENAME COLUMN email TO mail"
    )
    lab.dataset("people").checkout_version(("dev", None)).alter_columns({"path": "email", "name": "contact"})
    run(lab, "ALTER TABLE people ALTER COLUMN mail SET TAG pii")
    restrict(lab)
    user = lab.person(EVERYTHING)
    for at in ("1", "'old'", "'dev'", "'main'"):
        assert "secret" not in shown(lab, user, f"people VERSION AS OF {at}")
    for change in (
        lambda: versioning.restore(lab.admin, PEOPLE, None, At(1)),
        lambda: registering.register_table(lab.admin, PEOPLE, registering.deregister_table(lab.admin, PEOPLE)),
        lambda: lance.write_dataset(pa.table({"id": [1], "other": ["secret"]}), lab.folder("people"), mode="overwrite"),
    ):
        change()
        assert "secret" not in shown(lab, user, "people")
    assert "also covers other" in rule_findings.find(lab.admin)[-1].message


def test_what_a_branch_copies_is_masked_there_and_once_it_is_published(lab, user):
    run(lab, "CREATE BRANCH dev ON people")
    columns.add_from_expressions(columns.open_to_alter(lab.admin, PEOPLE, At(branch="dev")), {"copy": "email"})
    assert "secret" not in shown(lab, user, "people VERSION AS OF 'dev'")
    run(lab, "PUBLISH WAP people BRANCH dev")
    assert run(lab, "SELECT copy FROM people", caller=user) == [{"copy": "***"}] * 2


def test_a_masked_user_has_no_way_to_unmask_themselves(lab, masked):
    run(
        lab,
        "CREATE TABLE mart AS SELECT email, id FROM people",
        "CREATE TABLE gone AS SELECT * FROM mart",
        "DROP TABLE gone",
    )
    for statement in (
        "ALTER TABLE mart ALTER COLUMN email UNSET TAG pii",
        "ALTER TABLE people ALTER COLUMN email UNSET TAG pii",
        "ALTER TABLE mart ALTER COLUMN email DROP INHERITED MASKS",
        "ALTER TABLE mart RENAME COLUMN email TO mine",
        "ALTER TABLE mart ADD COLUMN mine AS email",
        "ALTER TABLE mart RENAME TO mine",
        "CREATE OR REPLACE TABLE mart AS SELECT 1 AS id",
        "CREATE MATERIALIZED VIEW mine AS SELECT * FROM mart",
        "DROP TABLE mart",
    ):
        with pytest.raises(Forbidden):
            run(lab, statement, caller=masked)
    with pytest.raises(Forbidden):
        clones.clone_table(masked, MART, TableRef.parse("mine"))
    for statement in ("UNDROP TABLE gone AS mine", "PURGE TABLE gone"):
        with pytest.raises(TableNotFound):
            run(lab, statement, caller=masked)
    assert registering.location(masked, MART) is None
    columns.set_field_metadata(columns.open_to_alter(lab.admin, MART), [columns.MetadataUpdate("email", {}, True)])
    assert "secret" not in shown(lab, masked)
    assert run(lab, "CREATE TABLE mine AS SELECT email FROM mart", "SELECT * FROM mine", caller=masked)[0] == {
        "email": "***"
    }
    run(lab, "DROP TABLE mine", caller=masked)


def test_a_mask_on_a_tag_restricts_nobody_where_no_column_has_it(lab, user):
    run(lab, "CREATE TABLE mart (a text, b text)", "ALTER TABLE mart ADD COLUMN c text", caller=user)
    run(lab, "ALTER TABLE mart ALTER COLUMN a SET TAG pii", "ALTER TABLE mart ALTER b SET TAG 'Pii'", caller=user)
    assert [row["column_name"] for row in run(lab, "SHOW COLUMN TAGS FROM mart", caller=user)] == ["a", "b"]
    for other in (grant("mart"), EVERYTHING | {"row_filter": "a = 'x'"}, EVERYTHING | {"masks": {"c": "null"}}):
        with pytest.raises(Forbidden):
            run(lab, "ALTER TABLE mart ALTER COLUMN c SET TAG pii", caller=lab.person(other))


def test_what_is_taken_off_a_materialized_view_stays_off(lab, masked):
    run(lab, "CREATE MATERIALIZED VIEW mart AS SELECT count(email) AS n FROM people")
    assert run(lab, "SELECT n FROM mart", caller=masked) == [{"n": None}]
    run(lab, "ALTER TABLE mart ALTER COLUMN n UNSET TAG pii", "ALTER TABLE mart ALTER COLUMN n DROP INHERITED MASKS")
    run(lab, "DELETE FROM people WHERE id = 1", "REFRESH MATERIALIZED VIEW mart")
    assert run(lab, "SELECT n FROM mart", caller=masked) == [{"n": 1}]


def test_removing_a_tag_never_unmasks_a_column_that_was_not_named(lab, user):
    run(lab, "ALTER TABLE people RENAME COLUMN email TO old", "ALTER TABLE people ADD COLUMN email text")
    run(lab, "ALTER TABLE people ADD COLUMN town GENERATED ALWAYS AS (home.street)")
    for column, other in (("email", "old"), ("town", "home.street")):
        with pytest.raises(Conflict, match=other):
            run(lab, f"ALTER TABLE people ALTER COLUMN {column} UNSET TAG pii")
    run(lab, "ALTER TABLE people ALTER COLUMN email, old, home UNSET TAG pii")
    assert tagged(lab, PEOPLE) == ["cards"]


def test_values_that_were_copied_through_a_mask_are_masked_again_only_by_a_stricter_one(lab):
    lab.put(ROWS, "people")
    hashed, blind = (lab.person(EVERYTHING, grant("people", masks={"email": mask})) for mask in ("hash", "null"))
    run(lab, "CREATE TABLE mart AS SELECT email FROM people", caller=hashed)
    assert run(lab, "SELECT count(*) AS n FROM mart JOIN people USING (email)", caller=hashed) == [{"n": 2}]
    assert run(lab, "SELECT email FROM mart", caller=blind) == [{"email": None}] * 2


def test_a_plain_view_cannot_show_a_tag_that_is_masked_on_its_own_name(lab):
    lab.put(ROWS, "people")
    run(lab, "CREATE VIEW mart AS SELECT email FROM people")
    restrict(lab, "lance.public.m*")
    user = lab.person(EVERYTHING)
    assert "secret" in shown(lab, user)
    assert "No column has the tag 'pii'" in Policy.objects.get(name="pii").misfits[0][1]
    run(lab, "ALTER TABLE people ALTER COLUMN email SET TAG pii")
    with pytest.raises(Forbidden, match="plain view"):
        shown(lab, user)


def test_a_handle_that_moves_on_meets_the_labels_of_the_rows_that_it_finds(lab, user):
    run(lab, "CREATE TABLE mart (a text)")
    opened = open_table(user, MART, Action.SELECT)
    run(lab, "INSERT INTO mart SELECT email FROM people")
    assert (opened.masks, opened.latest().masks) == ({}, {"a": "redact"})


def test_lineage_names_only_what_the_viewer_may_use(lab, user):
    run(lab, "CREATE TABLE mart AS SELECT email AS contact FROM people", "CREATE VIEW v AS SELECT * FROM mart")
    clones.clone_table(lab.admin, MART, TableRef.parse("twin"))
    found = provenance.of(open_table(user, MART, Action.SELECT))
    assert [(each.table.name, each.how) for each in (*found.made_from, *found.made_into)] == [
        ("people", "query"),
        ("twin", "shallow clone"),
        ("v", "view"),
    ]
    assert found.columns == [("contact", PEOPLE, "email", True)]
    assert provenance.of(open_table(lab.person(grant("mart")), MART, Action.SELECT)) == provenance.Provenance(
        [], [], []
    )


def test_the_last_four_of_a_part_of_a_value_show_nothing_more(lab):
    lab.put(ROWS, "people")
    user = lab.person(grant("people", masks={"email": "last4"}), grant("mart"))
    run(lab, "CREATE TABLE mart AS SELECT email AS whole, substr(email, 1, 8) AS part FROM people WHERE id = 1")
    (row,) = run(lab, "SELECT * FROM mart", caller=user)
    assert row["whole"] == "***.org"
    assert "et1@" not in row["part"]
