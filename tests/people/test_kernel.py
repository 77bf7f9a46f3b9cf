"""Each of the kernel's three ways to data refuses the wrong handle, and no other code has a way round them."""

import ast
import dataclasses
import re
from pathlib import Path

import pyarrow as pa
import pytest
from django.conf import settings

import lancegate
import lancegate_console
from lancegate.core.actions import Action
from lancegate.core.arrow.type_names import with_primary_key
from lancegate.core.caller import Caller, system_caller
from lancegate.core.errors import Conflict, Forbidden
from lancegate.core.names import At, TableRef
from lancegate.core.searches import Boolean, Match, Nearest
from lancegate.door.access import (
    commits,
    editing,
    governed,
    governed_blobs,
    incoming,
    metadata,
    predicates,
    whole_table,
)
from lancegate.door.access.commits import Change
from lancegate.door.access.governed import VisibleRows
from lancegate.door.access.governed_diffs import TwoVersions
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import catalogs, lifecycle
from lancegate.door.writes import row_writes
from lancegate.engine.writes import edits
from lancegate.records.iam.models import User
from lancegate.services.people import policies
from tests.support.server import grant

ADMIN, REF = Caller("admin", "test"), TableRef.parse("staff")
ROWS = pa.table(
    {
        "id": [1, 2],
        "tenant": ["north", "south"],
        "email": ["a@north", "b@south"],
        "home": [{"street": "High"}, {"street": "Low"}],
        "face": pa.array([[1, 0], [0, 1]], pa.list_(pa.float32(), 2)),
        "photo": [b"one", b"two"],
        "notes": [b"first", b"second"],
    }
)
FILTER = {"row_filter": "tenant = 'north'"}
MASKS = {"masks": {"email": "redact", "home.street": "null", "face": "null", "notes": "null"}}
EVERYTHING = [each for each in Action if each.startswith(("data:", "table:"))]
SEARCH = {"limit": 2, "with_row_id": False, "fast_search": False}

pytestmark = pytest.mark.local


@pytest.fixture
def handle(transactional_db, tmp_path):
    """Opens the table for these actions, as a new user who is allowed them and ``others`` under these rules."""
    settings.SPOOL.mkdir(exist_ok=True)
    User.objects.create(name="admin", is_admin=True)
    catalogs.prepare_default(str(tmp_path))
    lifecycle.create_table(ADMIN, REF, ROWS.to_reader())

    def opened(*actions, others=(), **rules):
        name = User.objects.create(name=f"user{User.objects.count()}").name
        statement = grant(str(REF), " ".join((*actions, *others)), **rules)
        policies.create_policy(ADMIN, name, users=[name], statements=[statement])
        return open_table(Caller(name, "test"), REF, actions[0], also=actions[1:])

    return opened


def refused(reason):
    return pytest.raises(Forbidden, match=reason)


def test_governed_rows_have_passed_the_row_filter_and_the_masks(handle):
    table = handle(Action.SELECT, **FILTER, **MASKS)
    for rows in (VisibleRows(table), VisibleRows(table, "id > 0"), VisibleRows(table).with_ids([0, 1])):
        found = rows.scan(["id", "email", "home"]).stream().read_all().to_pylist()
        assert found == [{"id": 1, "email": "***", "home": {"street": None}}]
    assert governed.count(table, "id > 0") == governed.count(table, "id + 0 > 0") == 1
    assert (metadata.summary(table).rows, metadata.summary(table).size) == (None, None)
    assert [version.rows for version in metadata.versions(table, [1])] == [None]


def test_a_governed_read_takes_no_column_or_expression_that_would_lift_a_mask(handle):
    table = handle(Action.SELECT, **MASKS)
    rows = VisibleRows(table)
    for columns in (["home.street"], {"alias": "email"}, {"id": "email"}, {"n": "length(email)"}):
        with refused("neither a column nor a checked expression"):
            rows.scan(columns)
    for read in (
        lambda: rows.scan(["id"], [("email", True, False)]),
        lambda: rows.scan(["id"], [("home.street", True, False)]),
        lambda: rows.search_vector(["id"], (), Nearest([[1, 0]], column="face"), [1, 0], **SEARCH),
        lambda: rows.search_text(["id"], (), Boolean(must=[Match("a", column="email")]), dict, **SEARCH),
    ):
        with refused("is masked"):
            read()
    with refused("must name its column"):
        rows.search_text(["id"], (), Match("a"), dict, **SEARCH)
    with refused("no row filter and no mask"):
        rows.scan(["id"]).plan(analyze=False, verbose=False)
    checked, _ = predicates.check_expressions(table, {"twice": "id * 2"})
    assert rows.scan(checked).stream().read_all().to_pydict() == {"twice": [2, 4]}


def test_only_a_visible_rows_unmasked_blob_is_located(handle):
    table = handle(Action.SELECT, **FILTER, **MASKS)
    key = table.field("id")
    assert list(governed_blobs.BlobsByKey(table, "photo", key, key).cells({1, 2})) == [1]
    assert governed_blobs.by_row_id(table, "notes", [0]) == [None]
    for column, key_column in (("notes", "id"), ("photo", "email")):
        with refused("is masked"):
            governed_blobs.BlobsByKey(table, column, table.field(key_column), key)


def test_governed_rows_need_a_handle_that_was_opened_to_select(handle):
    table = handle(Action.INSERT, others=[Action.SELECT])
    for read in (
        VisibleRows,
        lambda table: governed_blobs.by_row_id(table, "photo", [0]),
        lambda table: governed_blobs.BlobsByKey(table, "photo", table.field("id"), table.field("id")),
        lambda table: TwoVersions(table, table, {}),
    ):
        with refused("not opened for data:SelectTable"):
            read(table)


def test_the_whole_table_is_only_for_one_who_may_read_all_of_it(handle):
    for table in (handle(Action.SELECT, **FILTER), handle(Action.SELECT, **MASKS), handle(Action.INSERT)):
        for way in (whole_table.snapshot, whole_table.for_upkeep, whole_table.as_reader):
            with refused("no row filter and no mask"):
                way(table)
    assert whole_table.snapshot(handle(Action.SELECT)).dataset.count_rows() == 2
    assert governed.count(whole_table.as_reader(handle(Action.PUBLISH, others=[Action.SELECT]))) == 2


def test_a_maintainer_who_cannot_read_every_row_has_the_whole_table_for_upkeep_alone(handle):
    system = open_table(system_caller("test"), REF, Action.MAINTAIN)
    for table in (system, handle(Action.MAINTAIN, others=[Action.SELECT], **FILTER)):
        assert whole_table.for_upkeep(table).version == 1
        with refused("no row filter and no mask"):
            whole_table.snapshot(table)


def test_a_change_needs_a_handle_that_was_opened_for_its_action(handle):
    reader, writer = handle(Action.SELECT, others=EVERYTHING), handle(Action.INSERT, others=EVERYTHING)
    for table, allowed in ((reader, Change.CLONE), (writer, Change.ROWS)):
        for change in set(Change) - {allowed, Change.UPSERT}:
            with refused("not opened for"), commits.write_lock(table, change):
                pass


def test_a_restricted_caller_cannot_make_a_change_that_would_destroy_or_copy_hidden_rows(handle):
    for table in (handle(*EVERYTHING, **FILTER), handle(*EVERYTHING, **MASKS)):
        for change in (Change.REPLACE, Change.PUBLISH, Change.CLONE, Change.RENAME, Change.REMOVE):
            with refused("no row filter and no mask"), commits.write_lock(table, change):
                pass
        with refused("no row filter and no mask"):
            editing.write_to_replace(table, ROWS.to_reader())


def test_the_snapshot_of_a_change_is_given_only_while_its_write_lock_is_held(handle):
    table = handle(Action.INSERT)
    with commits.write_lock(table, Change.ROWS) as current:
        earlier = current.moved_to(At(1))
        assert commits.snapshot(current).version == commits.snapshot(earlier).version == 1
        with refused("under its write lock"):
            commits.snapshot(table)
    for way in (commits.snapshot, editing.Editor, lambda table: editing.places(table, None)):
        for outlived in (current, earlier, current.latest()):
            with commits.lock(table), refused("under its write lock"):
                way(outlived)


def test_an_editor_checks_each_row_whatever_the_feature_has_checked(handle):
    table = handle(Action.INSERT, Action.UPDATE, Action.SELECT, **FILTER, **MASKS)
    with commits.write_lock(table, Change.ROWS) as current:
        (place,) = editing.places(current, None)
        for values, reason in (({"tenant": ["south"]}, "outside the row filter"), ({"email": ["x"]}, "is masked")):
            batch = pa.record_batch(values)
            with refused(reason), editing.Editor(current) as editor:
                editor.change(batch.schema, [edits.with_place(batch, place)])
        with refused("outside the row filter"), editing.Editor(current) as editor:
            editor.append(incoming.for_table(current, ROWS.to_reader()))
        with refused("not opened for data:DeleteTable"), editing.Editor(current) as editor:
            editor.delete(place["_rowaddr"])
    assert table.latest().version == 1


def test_a_repeated_key_is_not_quoted_to_a_masked_caller(handle):
    rows = pa.table({"id": [1, 2], "email": ["secret", "secret"]})
    keyed = rows.cast(with_primary_key(list(rows.schema), ["id", "email"]))
    lifecycle.create_table(ADMIN, REF, keyed.to_reader(), lifecycle.CreateMode.OVERWRITE)
    for rules, is_quoted in (({}, True), ({"masks": {"email": "redact"}}, False)):
        with pytest.raises(Conflict, match="primary key") as raised:
            row_writes.update(handle(Action.UPDATE, Action.SELECT, **rules), {"id": "1"}, "id = 2")
        assert ("secret" in raised.value.message) == is_quoted


def test_a_handle_cannot_be_built_or_given_other_rights(handle):
    table = handle(Action.INSERT)
    with pytest.raises((TypeError, ValueError), match="_maker"):
        dataclasses.replace(table, actions=(Action.SELECT,))
    with pytest.raises(TypeError, match="Only open_table"):
        dataclasses.replace(table, actions=(Action.SELECT,), _maker=object())
    with pytest.raises(dataclasses.FrozenInstanceError):
        table.actions = (Action.SELECT,)


def ways_round(source):
    """What the linters do not see: a silenced rule, a private import or string, and a snapshot made by hand."""
    found = re.findall(r"\._[a-z]\w*(?=.*noqa.*SLF)", re.sub(r"self\._", "", source))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("lancegate.door.access"):
            found += [each.name for each in node.names if each.name.startswith("_")]
        elif isinstance(node, ast.Constant) and node.value in ("_snapshot", "_rules", "_decision", "_write_lock"):
            found.append(node.value)
        elif isinstance(node, ast.Call):
            found += re.findall(r"(?:^|\.)(Snapshots?|OpenTable)$", ast.unparse(node.func))
    return found


def test_no_code_outside_the_kernel_goes_round_the_linters():
    sample = "from lancegate.door.access.tables import _KERNEL\nvars(t)['_snapshot']\nsnapshots.Snapshots(1, 1)"
    assert sorted(ways_round(sample)) == ["Snapshots", "_KERNEL", "_snapshot"]
    gateway, console = (Path(package.__file__).parent for package in (lancegate, lancegate_console))
    folders = [*(gateway / name for name in ("door", "services", "entrances")), console]
    files = [path for folder in folders for path in folder.rglob("*.py") if path.parent != gateway / "door" / "access"]
    assert {str(path): found for path in files if (found := ways_round(path.read_text()))} == {}
