import pyarrow as pa
import pytest

from tests.support.data import NORTH_ONLY, customers
from tests.support.server import fresh_name, grant
from tests.support.writes import changed, data_files, keyed, send, stored, upsert

RULES = {**NORTH_ONLY, "masks": {"email": "redact"}}
SOUTH = "tenant = 'south'"


@pytest.fixture(scope="module")
def prefix():
    return fresh_name()


@pytest.fixture(scope="module")
def clerk(server, prefix):
    """Has every right on this module's tables, under a row filter and a mask."""
    return server.person(grant(f"lance.public.{prefix}*", "*", **RULES))


@pytest.fixture
def table(server, prefix):
    name = server.put(keyed(8), fresh_name(prefix))
    yield name
    assert stored(server, name, filter=SOUTH) == keyed(8).take([1, 3, 5, 7])


def unmasked(count, first, **values):
    return changed(keyed(count, first), **values).drop_columns("email")


CHANGES = {
    "insert": keyed(1, 50),
    "merge_insert": keyed(1, 50),
    "update": {"updates": [["code", "'x'"]]},
    "delete": {"predicate": "true"},
    "multipart_write/create": None,
}
WHOLE_TABLE_CHANGES = {
    "add_columns": {"new_columns": [{"name": "copy", "expression": "email"}]},
    "alter_columns": {"alterations": [{"path": "email", "rename": "plain"}]},
    "drop_columns": {"columns": ["tenant"]},
    "update_field_metadata": {"updates": [{"path": "id", "metadata": {"a": "b"}}]},
    "schema_metadata/update": {"a": "b"},
    "drop": None,
    "deregister": None,
    "declare": {},
    "register": {"location": "anywhere.lance"},
}


def test_a_stranger_changes_nothing_and_learns_nothing(server, stranger, table):
    others = {"create": keyed(1), "rename": {"new_table_name": "x"}, "clone": {"source_location": table}}
    for route, body in (CHANGES | WHOLE_TABLE_CHANGES | others).items():
        for name in (table, "absent"):
            send(stranger, name, route, body, 403, on="id", when_not_matched_insert_all=True)
    assert server.dataset(table).version == 1


def test_what_would_get_past_a_rule_is_refused_whatever_the_actions(server, clerk, prefix, table):
    for route, body in WHOLE_TABLE_CHANGES.items():
        send(clerk, table, route, body, 403)
    for route in ("insert", "create"):
        send(clerk, table, route, keyed(1), 403, mode="overwrite")
    send(clerk, table, "rename", {"new_table_name": f"{prefix}loot"}, 403)
    for source in (table, str(server.location(table))):
        assert table not in send(clerk, f"{prefix}loot", "clone", {"source_location": source}, 403)["error"] or (
            source == table
        )
    assert server.dataset(table).version == 1


def test_one_row_outside_the_filter_fails_the_whole_write(server, clerk, table):
    files = data_files(server, table)
    send(clerk, table, "insert", keyed(2, 50), 403)
    send(clerk, table, "insert", keyed(1, 50).select(["id"]), 403)
    send(clerk, table, "update", {"updates": [["tenant", "'south'"]], "predicate": "id = 2"}, 403)
    send(clerk, table, "update", {"updates": [["tenant", "NULL"]]}, 403)
    upsert(clerk, table, unmasked(1, 0, tenant="south"), 403)
    upsert(clerk, table, pa.concat_tables([unmasked(1, 0), unmasked(1, 51)]), 403)
    assert (server.dataset(table).version, data_files(server, table)) == (1, files)


def test_a_new_table_holds_only_rows_inside_its_makers_filter(server, clerk, prefix):
    name = fresh_name(prefix)
    send(clerk, name, "create", customers(2), 403)
    assert not server.location(name).exists()
    assert "location" not in send(clerk, name, "create", customers(1))


def test_a_hidden_rows_primary_key_cannot_be_taken(clerk, table):
    takeover = unmasked(1, 1, tenant="north")
    send(clerk, table, "insert", takeover, 403)
    upsert(clerk, table, takeover, 403)
    send(clerk, table, "update", {"updates": [["id", "1"]], "predicate": "id = 0"}, 403)
    assert "primary key" in upsert(clerk, table, takeover, 403, on="code")["error"]


def test_updates_and_deletes_skip_hidden_rows_and_never_fail_on_them(server, clerk, table):
    number = "CAST(code AS int)"
    assert send(clerk, table, "update", {"updates": [["code", f"{number} + 1"]]})["updated_rows"] == 4
    assert send(clerk, table, "delete", {"predicate": f"{number} = 1"})["num_deleted_rows"] == 1
    reply = upsert(
        clerk,
        table,
        unmasked(1, 2, code="merged"),
        when_matched_update_all_filt="CAST(target.code AS int) = 3",
        when_not_matched_by_source_delete=True,
        when_not_matched_by_source_delete_filt=f"{number} > 5",
    )
    assert (reply["num_updated_rows"], reply["num_deleted_rows"]) == (1, 1)
    assert stored(server, table, filter="tenant = 'north'")["code"].to_pylist() == ["merged", "5"]


def test_an_unbalanced_filter_is_refused(clerk, table):
    escape = "1=1) OR (1=1"
    send(clerk, table, "delete", {"predicate": escape}, 400)
    send(clerk, table, "update", {"updates": [["code", "'x'"]], "predicate": escape}, 400)
    upsert(clerk, table, unmasked(1, 0), 400, when_matched_update_all_filt=escape)
    deleting = {"when_not_matched_by_source_delete": True, "when_not_matched_by_source_delete_filt": escape}
    upsert(clerk, table, unmasked(1, 0), 400, **deleting)


def test_a_masked_column_can_be_inserted_but_not_updated_copied_or_probed(server, clerk, table):
    send(clerk, table, "insert", keyed(1, 50))
    upsert(clerk, table, keyed(1, 52))
    upsert(clerk, table, keyed(1, 0), 403)
    for update in ({"updates": [["email", "'x'"]]}, {"updates": [["EMAIL", "'x'"]]}, {"updates": [["code", "email"]]}):
        send(clerk, table, "update", update, 403)
    send(clerk, table, "delete", {"predicate": "email LIKE 's%'"}, 403)
    for probe in ("target.email LIKE 's%'", "`target`.EMAIL LIKE 's%'"):
        upsert(clerk, table, unmasked(1, 0), 403, when_matched_update_all_filt=probe)
    upsert(clerk, table, unmasked(1, 0), 400, when_matched_update_all_filt="`target email` LIKE 's%'")
    send(clerk, table, "merge_insert", keyed(1), 403, on="email", when_not_matched_by_source_delete=True)
    upsert(clerk, table, unmasked(1, 0, code="new"))
    send(clerk, table, "update", {"updates": [["code", "'newer'"]], "predicate": "id = 2"})
    assert stored(server, table)["email"].to_pylist() == [f"secret{n}@example.org" for n in (*range(8), 50, 52)]


def test_each_clause_needs_its_own_action_and_any_predicate_needs_select(server, table):
    inserter = server.person(grant(table, "data:InsertTable data:UpdateTable data:DeleteTable"))
    inserter.connect().open_table(table).add(keyed(1, 50))
    for route in ("update", "delete", "merge_insert"):
        send(inserter, table, route, CHANGES[route], 403, on="id", when_not_matched_insert_all=True)
    adder = server.person(grant(table, "data:SelectTable data:InsertTable"))
    upsert(adder, table, keyed(1, 52), 403)
    upsert(adder, table, keyed(1, 52), when_matched_update_all=False)
    send(adder, table, "insert", keyed(1), 403, mode="overwrite")
    editor = server.person(grant(table, "data:*"))
    assert "table:Alter" in send(editor, table, "insert", pa.table({"x": [1]}), 403, mode="overwrite")["error"]


def test_a_mask_follows_its_column_through_renames(server, admin, table):
    reader = server.person(grant(table, masks={"email": "redact"}))
    admin.patch(f"tables/{table}/columns/email", name="contact")
    admin.patch(f"tables/{table}/columns/contact", 400, name="code")
    assert reader.rows(table, filter="id = 0") == [{"id": 0, "tenant": "north", "contact": "***", "code": "0"}]
    admin.patch(f"tables/{table}/columns/contact", name="email")
