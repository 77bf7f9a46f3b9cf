"""Masks and row filters while another program moves a table's columns."""

import random
from datetime import timedelta

import lance
import pyarrow as pa
import pytest
from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import clones
from lancegate.door.people import rule_findings
from lancegate.door.reads import scanning
from lancegate.door.writes import columns
from lancegate.records.catalog.models import Catalog
from lancegate.records.iam.models import Policy, User
from lancegate.services.people import policies
from tests.support.server import grant

ADMIN, READER = Caller("owner", "test"), Caller("reader", "test")
STAFF = TableRef("scratch", ("public",), "staff")
ROWS = pa.table(
    {
        "id": [1, 2],
        "tenant": ["north", "south"],
        "region": ["south", "north"],
        "email": ["secret1", "secret2"],
        "home": [{"street": "secret3", "town": "Ayr"}] * 2,
        "cards": [[{"number": "secret4"}]] * 2,
    }
)
MASKS = {"email": "redact", "home.street": "null", "cards.number": "null"}


class Staff:
    def __init__(self, root):
        self.root, self.location = root, root / "public" / "staff.lance"
        lance.write_dataset(ROWS, self.location)

    @property
    def main(self):
        return lance.dataset(self.location)

    def rule(self, resource="scratch.*", **rules):
        policies.create_policy(ADMIN, "p", users=["reader"], statements=[grant(resource, **rules)])

    def rename(self, dataset=None, **names):
        (dataset or self.main).alter_columns(*({"path": old, "name": new} for old, new in names.items()))

    def overwrite(self, rows):
        lance.write_dataset(rows, self.location, mode="overwrite")

    def vacuum(self):
        self.main.cleanup_old_versions(timedelta(0), delete_unverified=True, error_if_tagged_old_versions=False)


@pytest.fixture
def staff(db, root):
    settings.SPOOL.mkdir(exist_ok=True)
    User.objects.bulk_create([User(name="owner", is_admin=True), User(name="reader")])
    catalog = Catalog(name="scratch", stored_root=str(root))
    if catalog.is_on_s3:
        catalog.set_options(root.store.settings)
    catalog.save()
    return Staff(root)


def seen(at=LATEST, ref=STAFF):
    return scanning.scan(open_table(READER, ref, Action.SELECT, at)).read_all().to_pylist()


def findings():
    rule_findings.review(Policy.objects.get())
    return [each.kind for each in rule_findings.find(ADMIN)]


def cast_and_rename(staff):
    staff.main.alter_columns({"path": "email", "name": "contact", "data_type": pa.large_string()})


def copy_then_drop(staff):
    staff.main.add_columns({"contact": "email"})
    staff.main.drop_columns(["email"])


def drop_then_add(staff):
    staff.main.drop_columns(["email"])
    staff.main.merge(pa.table({"id": [1, 2], "contact": ["secret1", "secret2"]}), "id")


def rename_then_vacuum(staff):
    staff.rename(email="contact")
    staff.main.delete("id = 3")
    staff.vacuum()


CERTAIN = {
    "rename": lambda staff: staff.rename(email="contact"),
    "swap": lambda staff: staff.rename(email="region", region="email"),
    "cast": cast_and_rename,
    "struct": lambda staff: staff.rename(**{"home.street": "road"}) or staff.rename(home="house"),
    "list": lambda staff: staff.rename(**{"cards.item.number": "pan"}) or staff.rename(cards="wallet"),
    "reordering overwrite": lambda staff: staff.overwrite(ROWS.select(ROWS.column_names[::-1])),
}
UNCERTAIN = {
    "copy then drop": copy_then_drop,
    "drop then add": drop_then_add,
    "overwrite": lambda staff: staff.overwrite(ROWS.drop_columns("email").add_column(0, "contact", ROWS["email"])),
    "flattening overwrite": lambda staff: staff.overwrite(
        ROWS.flatten().rename_columns({"home.street": "s", "home.town": "t"})
    ),
    "vacuum": rename_then_vacuum,
}


@pytest.mark.parametrize("change", [*CERTAIN, *UNCERTAIN])
def test_a_mask_covers_whatever_its_column_may_have_become_and_no_other(staff, change):
    staff.rule(masks=MASKS)
    (CERTAIN | UNCERTAIN)[change](staff)
    rows = seen()
    assert "secret" not in str(rows)
    assert [(row["id"], row["tenant"]) for row in rows] == [(1, "north"), (2, "south")]
    assert ("uncertain_columns" in findings()) == (change in UNCERTAIN)


def test_naming_the_new_column_or_confirming_ends_a_doubt(staff):
    staff.rule(masks={"email": "null"})
    staff.overwrite(pa.table({"id": [1], "contact": ["secret"], "age": [7]}))
    assert seen() == [{"id": 1, "contact": None, "age": None}]
    policies.change_policy(ADMIN, "p", statements=[grant("scratch.*", masks={"contact": "null"})])
    assert (seen(), findings()) == ([{"id": 1, "contact": None, "age": 7}], [])
    assert seen(At(1))[0]["email"] is None
    staff.overwrite(pa.table({"id": [1], "town": ["Ayr"]}))
    assert seen() == [{"id": 1, "town": None}]
    rule_findings.confirm_columns(ADMIN, STAFF)
    assert (seen(), findings()) == ([{"id": 1, "town": "Ayr"}], ["rule_fits_nothing"])


def test_a_column_added_here_is_doubted_only_if_it_was_computed_from_the_masked_one(staff):
    staff.rule(masks={"email": "null"})
    columns.add_from_expressions(columns.open_to_alter(ADMIN, STAFF), {"copy": "upper(email)", "side": "upper(tenant)"})
    columns.drop(columns.open_to_alter(ADMIN, STAFF), ["email"])
    assert [(row["copy"], row["side"]) for row in seen()] == [(None, "NORTH"), (None, "SOUTH")]


def test_a_mask_on_the_new_name_reaches_old_versions_branches_and_clones(staff):
    branch = staff.main.create_branch("old")
    staff.rename(branch, email="mail")
    staff.rename(email="contact")
    staff.rule(masks={"contact": "redact"})
    clone = TableRef("scratch", ("public",), "clone")
    clones.clone_table(ADMIN, STAFF, clone, At(branch="old"))
    staff.main.shallow_clone(str(staff.root / "public" / "foreign.lance"), 1)
    assert seen(At(1))[0]["email"] == seen(At(branch="old"))[0]["mail"] == seen(ref=clone)[0]["mail"] == "***"
    assert seen(ref=TableRef("scratch", ("public",), "foreign"))[0]["email"] == "***"


def test_a_mask_whose_column_vanished_with_all_history_covers_every_column(staff):
    staff.rule("scratch.public.later", masks={"email": "null"})
    staff.location = staff.root / "public" / "later.lance"
    lance.write_dataset(ROWS, staff.location)
    staff.overwrite(ROWS.rename_columns({"email": "contact"}))
    staff.vacuum()
    assert "secret" not in str(seen(ref=TableRef("scratch", ("public",), "later")))
    assert "uncertain_columns" in findings()


@pytest.mark.parametrize("storage", ["2.0", "2.1"])
@pytest.mark.parametrize("change", ["rename", "swap", "cast", "struct", "list"])
def test_data_files_tell_of_a_rename_whose_versions_went_before_the_server_looked(staff, change, storage):
    staff.rule("scratch.public.l*", masks=MASKS)
    staff.location = staff.root / "public" / "later.lance"
    lance.write_dataset(ROWS, staff.location, data_storage_version=storage)
    CERTAIN[change](staff)
    staff.vacuum()
    rows = seen(ref=TableRef("scratch", ("public",), "later"))
    assert ("secret" in str(rows), rows[0]["tenant"]) == (False, "north")


@pytest.mark.parametrize("way", ["swap", "reuse"])
def test_a_row_filter_never_tests_another_column_that_took_its_name(staff, way):
    staff.rule(row_filter="tenant = 'north'")
    if way == "swap":
        staff.rename(tenant="region", region="tenant")
    else:
        staff.rename(tenant="owner")
        staff.main.add_columns({"tenant": "region"})
    assert (seen(), findings()) == ([], ["uncertain_columns"])
    assert [row["id"] for row in seen(At(1))] == [1]
    policies.change_policy(ADMIN, "p", statements=[grant("scratch.*", row_filter="tenant = 'south'")])
    assert ([row["id"] for row in seen()], seen(At(1)), findings()) == ([1], [], [])


def test_a_row_filter_holds_on_a_branch_that_swaps_names_and_returns_with_its_name(staff):
    staff.rule(row_filter="tenant = 'north'")
    staff.rename(staff.main.create_branch("b"), tenant="region", region="tenant")
    assert (seen(At(branch="b")), len(seen())) == ([], 1)
    staff.rename(tenant="owner")
    assert (seen(), findings()) == ([], ["rule_fits_nothing"])
    staff.rename(owner="tenant")
    assert (len(seen()), findings()) == (1, [])


@pytest.mark.parametrize("seed", range(12))
def test_no_run_of_changes_shows_a_masked_value_in_any_version(staff, seed):
    chance = random.Random(seed)
    staff.overwrite(ROWS.select(["id", "tenant", "region", "email"]))
    staff.rule(masks={"email": "null"})
    for number in range(8):
        one, other = chance.sample([name for name in staff.main.schema.names if name != "id"], 2)
        fresh, rows = f"c{number}", staff.main.to_table()
        match chance.choice(["rename", "swap", "cast", "overwrite", "restore", "vacuum", "read"]):
            case "rename":
                staff.rename(**{one: fresh})
            case "swap":
                staff.rename(**{one: other, other: one})
            case "cast":
                staff.main.alter_columns({"path": one, "name": fresh, "data_type": pa.large_string()})
            case "overwrite":
                staff.overwrite(rows.drop_columns(one).add_column(0, fresh, rows[one]))
            case "restore":
                staff.main.checkout_version(max(chance.choice(staff.main.versions())["version"], 2)).restore()
            case "vacuum":
                seen()
                staff.vacuum()
            case "read":
                seen()
    for version in staff.main.versions():
        shown = str(seen(At(version["version"])))
        assert "secret1" not in shown, version
