"""Tables with a primary key, and ways to write to their MemWALs: through a server, or straight through the engine."""

import fcntl
import hashlib
from contextlib import contextmanager

import lance
import pyarrow as pa

from lancegate.core.names import LATEST
from lancegate.core.write_specs import Sharding, WriteSpec
from lancegate.engine.lsm import compaction, specs
from lancegate.engine.lsm.owner import Owner
from lancegate.engine.reads import scans
from lancegate.engine.snapshots import Snapshots
from lancegate.engine.storage.locations import Location
from tests.support.clients import ipc_stream
from tests.support.data import tenants
from tests.support.remote_paths import RemotePath

KEY = {"lance-schema:unenforced-primary-key": "true"}
SCHEMA = pa.schema(
    [
        pa.field("id", pa.int64(), nullable=False, metadata=KEY),
        ("tenant", pa.string()),
        ("note", pa.string()),
        ("photo", pa.binary()),
        ("vector", pa.list_(pa.float32(), 2)),
    ]
)
FOUR_BUCKETS = WriteSpec(Sharding.BUCKET, "id", 4)


def keyed(ids, note="old", tenant=None):
    """Unless ``tenant`` says otherwise, even ids belong to north and odd ones to south."""
    ids = list(ids)
    owners = [tenant] * len(ids) if tenant else tenants(ids)
    photos = [f"{note} {number}".encode() for number in ids]
    return pa.table([ids, owners, [note] * len(ids), photos, [[number, 1] for number in ids]], schema=SCHEMA)


def notes(rows):
    """Each id's note. No id may come twice."""
    rows = rows.to_pylist() if isinstance(rows, pa.Table) else rows
    found = {row["id"]: row["note"] for row in rows}
    assert len(found) == len(rows)
    return found


def enabled_table(server, count=10, **spec):
    name = server.put(keyed(range(count)))
    server.admin.post(f"tables/{name}/lsm", **(spec or {"sharding": "bucket", "column": "id", "num_buckets": 4}))
    return name


def upsert(table, rows):
    """Through the stock client."""
    return table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(rows)


def post_upsert(person, table, rows, **query):
    """Over plain HTTP, with no retry."""
    query = {"on": "id", "when_matched_update_all": "true", "when_not_matched_insert_all": "true"} | query
    return person.http.post(f"/v1/table/lance$public${table}/merge_insert/", params=query, content=ipc_stream(rows))


@contextmanager
def held_write_lock(server, table):
    """Keep the server from committing to the table, as a long change would."""
    name = f"table {server.admin.get(f'tables/{table}')['id']}"
    with (server.home / "locks" / hashlib.sha256(name.encode()).hexdigest()).open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class LocalTable:
    """A table, as one process of a server would see it."""

    def __init__(self, path, rows=None, spec=FOUR_BUCKETS, **options):
        self.path, self._snapshots = path if isinstance(path, RemotePath) else str(path), Snapshots(2**24, 2**24)
        self._location = path.store.location(self.path) if isinstance(path, RemotePath) else Location(self.path)
        if rows is not None:
            dataset = lance.write_dataset(rows, self.path, **options)
            if spec is not None:
                specs.enable(dataset, spec)

    @property
    def snapshot(self):
        return self._snapshots.get(self._location, LATEST)

    @property
    def memwal(self):
        return self.snapshot.memwal

    def owner(self):
        return Owner(self.memwal)

    def read(self, where=None, columns=None, **options):
        snapshot = self.snapshot
        return scans.read(snapshot, scans.Rows(where), columns or snapshot.schema.names, **options).read_all()

    def compact(self, most_bytes=2**30):
        targets = compaction.targets(self.memwal)
        while compaction.outstanding(self.memwal, targets):
            compaction.compact(self.memwal, self.snapshot.own_dataset(), targets, most_bytes=most_bytes, author="test")

    def collect(self):
        compaction.collect(self.memwal, compaction.collectable(self.memwal))
