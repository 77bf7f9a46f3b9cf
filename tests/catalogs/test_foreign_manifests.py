"""Whoever has credentials for one table's files can write any manifest there. None may lead us to another table."""

import json
import shutil
from contextlib import closing
from urllib.parse import quote

import lance
import pyarrow as pa
import pytest
from lance.fragment import FragmentMetadata

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import TableUnreadable
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access.tables import open_table
from lancegate.door.blobs.finding import BlobColumn
from lancegate.door.catalogs import catalogs, clones
from lancegate.door.versions import history, publishing
from lancegate.records.audit import log
from lancegate.records.catalog.models import Catalog
from lancegate.records.iam.models import User

ADMIN, OWN = Caller("admin", "test"), TableRef.parse("own")

pytestmark = pytest.mark.local


def rows(blob):
    return pa.table({"id": [1], "blob": lance.blob_array([blob])})


@pytest.fixture
def other(transactional_db, tmp_path):
    User.objects.create(name="admin", is_admin=True)
    catalogs.prepare_default(str(tmp_path))
    yield lance.write_dataset(rows(b"secret"), tmp_path / "other.lance")
    log.flush()


def test_a_past_version_or_a_branch_cannot_bring_in_another_tables_files(other, tmp_path):
    catalog = Catalog.objects.get()
    catalog.options = {"s3.roleArn": "arn:aws:iam::123456789012:role/lake"}
    catalog.save()
    own = other.shallow_clone(tmp_path / "own.lance", 1)
    own.create_branch("b")
    # The newest version alone is sound.
    sound = lance.write_dataset(rows(b"public"), tmp_path / "sound")
    lance.write_dataset(rows(b"public"), sound, mode="overwrite")
    shutil.copytree(tmp_path / "sound/data", tmp_path / "own.lance/data", dirs_exist_ok=True)
    shutil.copy(min((tmp_path / "sound/_versions").glob("*.manifest")), tmp_path / "own.lance/_versions")

    table = open_table(ADMIN, OWN, Action.PUBLISH, also=[Action.SELECT], unrestricted=True)
    assert table.version == 2
    for attempt in (
        lambda: clones.clone_table(ADMIN, OWN, TableRef.parse("copy"), At(1), shallow=False),
        lambda: history.restore(table, At(1)),
        lambda: publishing.publish_branch(table, "b"),
    ):
        with pytest.raises(TableUnreadable, match="outside its own location"):
            attempt()


def test_a_data_files_name_cannot_lead_the_blob_gateway_to_another_table(other, tmp_path):
    own = lance.write_dataset(rows(b"public"), tmp_path / "own.lance")
    fragment, data = own.get_fragments()[0].metadata.to_json(), tmp_path / "own.lance/data"
    (file,) = fragment["files"]
    name = f"../../other.lance/data/{other.get_fragments()[0].metadata.files[0].path}"
    (data / file["path"]).rename(data / quote(name, safe=""))  # where Lance looks for it
    file["path"] = name
    operation = lance.LanceOperation.Overwrite(own.lance_schema, [FragmentMetadata.from_json(json.dumps(fragment))])
    lance.LanceDataset.commit(own.uri, operation, read_version=1)

    with closing(BlobColumn(ADMIN, OWN, LATEST, "blob", "id").get("1").open()) as reader:
        assert reader.read(0, 6) == b"public"
