import pyarrow as pa
import pytest

from lancegate.door.writes import multipart
from lancegate.records.catalog.models import Catalog, Table, Upload
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import grant
from tests.support.writes import send, stored


def begin(person, table):
    return send(person, table, "multipart_write/create")["upload_id"]


@pytest.mark.sample
def test_parts_make_one_commit_and_a_repeated_part_replaces_itself(server, admin):
    table = server.put(customers(1))
    upload = begin(admin, table)
    for part, first in (("a", 90), ("b", 3), ("a", 1)):
        send(admin, table, "insert", customers(2, first), upload_id=upload, upload_part_id=part)
    assert server.dataset(table).version == 1
    for _ in range(2):
        assert send(admin, table, "multipart_write/complete", upload_id=upload) == {"version": 2}
    assert server.dataset(table).to_table() == customers(5)
    assert not (server.home / "uploads" / upload).exists()
    assert "committed" in send(admin, table, "insert", customers(1), 400, upload_id=upload)["error"]


def test_the_stock_client_writes_in_parallel_as_one_commit(server, admin):
    name = server.put(customers(1))
    table = admin.connect().open_table(name)
    table.add(pa.Table.from_batches(customers(3000, 1).to_batches(100)), write_parallelism=3)
    assert (stored(server, name), server.dataset(name).version) == (customers(3001), 2)


def test_an_upload_belongs_to_one_user_and_one_table_until_it_is_aborted(server, admin, stranger):
    table, other = server.put(customers(1)), server.put(customers(1))
    upload = begin(admin, table)
    send(admin, table, "insert", customers(1), upload_id=upload)
    send(admin, table, "insert", customers(1).select(["id"]), 400, upload_id=upload)
    send(stranger, table, "multipart_write/create", status=403)
    for person, name in ((server.person(grant(table, "data:*")), table), (admin, other)):
        send(person, name, "multipart_write/complete", status=400, upload_id=upload)
    send(admin, table, "multipart_write/abort", upload_id=upload)
    send(admin, table, "multipart_write/complete", status=400, upload_id=upload)
    send(admin, table, "multipart_write/complete", status=400, upload_id="../..")
    assert server.dataset(table).version == 1


def test_parts_obey_the_row_filter(server):
    table = server.put(customers(2))
    writer = server.person(grant(table, "data:*", **NORTH_ONLY))
    upload = begin(writer, table)
    send(writer, table, "insert", customers(1), 403, upload_id=upload, mode="overwrite")
    for first in (2, 3):
        send(writer, table, "insert", customers(1, first), upload_id=upload)
    send(writer, table, "multipart_write/complete", status=403, upload_id=upload)
    assert server.dataset(table).version == 1


@pytest.mark.django_db
def test_abandoned_parts_expire(settings):
    table = Table.objects.create(catalog=Catalog.objects.create(name="expiring"), path="t.lance")
    folder = settings.HOME / "uploads" / str(Upload.objects.create(table=table, user="admin").id)
    folder.mkdir(parents=True)
    (for_an_import := folder.with_name(folder.name.replace("-", ""))).mkdir()
    multipart.remove_expired()
    assert (folder.exists(), Upload.objects.count()) == (True, 1)
    settings.UPLOAD_EXPIRY_SECONDS = 0
    multipart.remove_expired()
    assert (folder.exists(), Upload.objects.count(), for_an_import.exists()) == (False, 0, True)
