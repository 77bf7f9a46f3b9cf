import shutil

import lance
import pytest

from lancegate.core.errors import Conflict
from lancegate.door.catalogs import catalogs
from lancegate.records.catalog.models import Table
from tests.support.data import customers

pytestmark = pytest.mark.django_db


@pytest.fixture
def first(tmp_path):
    lance.write_dataset(customers(3), tmp_path / "first" / "public" / "t.lance")
    catalogs.prepare_default(str(tmp_path / "first"))
    return tmp_path / "first"


@pytest.mark.parametrize("make", [lambda _, other: other.mkdir(), shutil.copytree], ids=["empty", "a copy"])
def test_another_root_is_taken_only_when_asked_for(first, make):
    make(first, other := first.with_name("other"))
    with pytest.raises(Conflict, match="--move-root"):
        catalogs.prepare_default(str(other))
    assert catalogs.prepare_default(None).root == str(first)
    assert catalogs.prepare_default(str(other), move_root=True).root == str(other)


def test_a_catalog_follows_its_folder(first):
    before = Table.objects.get().id
    assert (
        catalogs.prepare_default(str(first.rename(first.with_name("moved")))).tables.get(state="present").id == before
    )


def test_a_catalog_with_no_table_takes_any_root(tmp_path):
    catalogs.prepare_default(None)
    assert catalogs.prepare_default(str(tmp_path)).root == str(tmp_path)
