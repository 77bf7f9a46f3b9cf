"""A backup, made while the server works, gives back the whole product."""

import shutil
import threading
import zipfile

import lance
import pytest

from lancegate.door.catalogs import backups
from lancegate.engine.format import table_files
from lancegate.engine.format.paths import version_of
from lancegate.engine.storage.locations import Location
from lancegate.records.catalog.models import Catalog
from tests.support import sql
from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.lsm import enabled_table, keyed, notes, post_upsert
from tests.support.server import Server, grant, run_command

pytestmark = pytest.mark.local
BLOB = noise(5_000_000)


def succeeds(*arguments, **settings):
    done = run_command(*arguments, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run(person, statements):
    for statement in statements.split(";"):
        sql.rows(person, statement)


def in_its_home(folder):
    server = Server(folder)
    server.root = server.home / "tables"
    server.root.mkdir(parents=True, exist_ok=True)
    return server


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with in_its_home(tmp_path_factory.mktemp("live")) as running:
        yield running


def test_a_backup_restores_the_product_in_another_home(tmp_path):
    backup = tmp_path / "backup.zip"
    with in_its_home(tmp_path / "old") as old:
        admin, events = old.admin, enabled_table(old)
        for name, rows in {"clips": clips([b"a", BLOB]), "people": customers(), "gone": customers(3)}.items():
            old.put(rows, name, data_storage_version="2.2")
        old.dataset("people").create_branch("wip").delete("id < 5")
        admin.post("tables/people/tags", name="first", version=1)
        admin.post("tables/people/clones", name="copy", shallow=True)
        run(admin, "DELETE FROM people WHERE id >= 10; ALTER TABLE people RENAME TO staff; DROP TABLE gone")
        reader = old.person(grant("staff", **NORTH_ONLY))
        assert post_upsert(admin, events, keyed(range(5, 15), "fresh")).is_success
        earlier = admin.post("audit/checkpoints")
        assert "4 tables" in succeeds("backup", backup, "--home", old.home)
        later = admin.post("audit/checkpoints")
        assert admin.get("audit", table="lance.public.staff")["results"][0]["detail"] == "back up"
    shutil.rmtree(old.folder)
    assert backup.stat().st_mode & 0o777 == 0o600

    new = in_its_home(tmp_path / "new")
    assert "Restored 4 tables" in succeeds("restore", backup, "--home", new.home)
    assert "already has a database" in run_command("restore", backup, "--home", new.home).stderr
    with new:
        for person in (admin, reader):
            person.http.base_url = new.url
        assert [admin.post("audit/verify", 200, checkpoint=each)["intact"] for each in (earlier, later)] == [
            True,
            False,
        ]
        sql.rows(admin, "UNDROP TABLE gone")
        counts = {
            "staff": 10,
            "staff VERSION AS OF 'first'": 20,
            "staff VERSION AS OF 'wip'": 15,
            "copy": 20,
            "gone": 3,
        }
        assert {name: len(sql.rows(admin, f"SELECT * FROM {name}")) for name in counts} == counts
        assert len(reader.rows("staff")) == 5
        assert admin.blob("clips", 1).content == BLOB
        assert post_upsert(admin, events, keyed([0], "after")).is_success
        assert notes(admin.rows(events)) == {n: "fresh" if n >= 5 else "old" for n in range(15)} | {0: "after"}


def test_a_folder_gets_only_what_is_new_and_gives_back_one_table(live, tmp_path):
    folder, name, other = f"{tmp_path}/backups/", live.put(clips([BLOB])), live.put(customers())
    succeeds("backup", folder, "--home", live.home)
    (first,) = (tmp_path / "backups/backups").iterdir()
    copied = {path: path.stat().st_mtime_ns for path in (tmp_path / "backups/tables").rglob("*@*")}
    run(live.admin, f"DELETE FROM {other} WHERE id > 0; ALTER TABLE {other} RENAME TO {other}_renamed")
    succeeds("backup", folder, "--home", live.home)
    assert {path: path.stat().st_mtime_ns for path in copied} == copied
    assert not any(path.stat().st_mode & 0o077 for path in (tmp_path / "backups").rglob("*"))

    sql.rows(live.admin, f"DROP TABLE {other}_renamed PURGE")
    said = succeeds("restore", folder, "--home", live.home, "--table", f"{other}_renamed", "--table", name)
    assert f"still there: lance.public.{name}" in said
    assert len(live.admin.rows(f"{other}_renamed")) == 1
    live.admin.get(f"tables/{other}", 404)

    sql.rows(live.admin, f"DROP TABLE {other}_renamed PURGE")
    succeeds("restore", folder, "--home", live.home, "--table", other, "--at", first.name)
    assert len(live.admin.rows(other)) == 20

    sql.rows(live.admin, f"DROP TABLE {name} PURGE")
    succeeds("backup", folder, "--home", live.home, "--keep", 1)
    assert not first.exists()
    assert sum(path.stat().st_size for path in (tmp_path / "backups/tables").rglob("*@*")) < len(BLOB)
    assert other in succeeds("backup", "verify", folder)


def test_keep_deletes_neither_other_files_nor_the_last_copy_of_a_lost_table(live, tmp_path):
    others = [tmp_path / "tables/public/t.lance/data/0.lance", tmp_path / "backups/photos/cat.jpg"]
    for path in others:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    name = live.put(customers())
    succeeds("backup", tmp_path, "--home", live.home)
    (first,) = tmp_path.glob("backups/2*")
    shutil.rmtree(live.location(name))
    succeeds("backup", tmp_path, "--home", live.home, "--keep", 1)
    assert [path.read_text() for path in others] == ["mine", "mine"]
    succeeds("restore", tmp_path, "--home", live.home, "--table", name, "--at", first.name)
    assert len(live.admin.rows(name)) == 20


def test_tables_are_restored_whatever_became_of_their_names_and_folders(live, tmp_path):
    names = [live.put(customers()) for _ in range(4)]
    displaced, renamed, dropped, purged = names
    live.dataset(displaced).create_branch("wip").delete("id < 5")
    reader = live.person(grant("lance.public.*"), {**grant(dropped), "effect": "deny"})
    old_id = live.admin.get(f"tables/{purged}")["id"]
    succeeds("backup", tmp_path / "b.zip", "--home", live.home)
    run(live.admin, f"DROP TABLE {purged} PURGE; DROP TABLE {displaced} PURGE; CREATE TABLE {displaced} (x INT)")
    for name in (displaced, renamed, dropped):
        run(live.admin, f"ALTER TABLE {name} RENAME TO {name}_2")
    run(live.admin, f"DROP TABLE {dropped}_2")

    said = succeeds("restore", tmp_path / "b.zip", "--home", live.home, *(f"--table={name}" for name in names))
    assert "Restored 3 tables" in said
    assert f"(now lance.public.{renamed}_2)" in said
    assert len(sql.rows(live.admin, f"SELECT * FROM {displaced} VERSION AS OF 'wip'")) == 15
    assert (len(live.admin.rows(displaced)), live.admin.rows(f"{displaced}_2")) == (20, [])
    assert live.admin.get(f"tables/{purged}")["id"] == old_id
    assert len(live.admin.rows(dropped)) == 20
    reader.get(f"tables/{dropped}/rows", 403)


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_upserts_go_on_after_their_table_is_restored_under_a_running_writer(live, tmp_path, has_checkpoint):
    name = enabled_table(live, sharding="unsharded")

    def upsert(key):
        assert post_upsert(live.admin, name, keyed([key])).is_success

    def fresh_keys():
        return sorted(key for key in notes(live.admin.rows(name)) if key >= 100)

    upsert(100)
    succeeds("backup", tmp_path / "b.zip", "--home", live.home)
    if has_checkpoint:
        run(live.admin, f"CHECKPOINT {name}")
    upsert(101)
    upsert(102)
    shutil.rmtree(live.location(name))
    succeeds("restore", tmp_path / "b.zip", "--home", live.home, "--table", name)
    upsert(103)
    assert fresh_keys() == [100, 103]
    run(live.admin, f"CHECKPOINT {name}")
    assert fresh_keys() == [100, 103]


def test_a_table_that_is_restored_alone_has_its_tags_and_inherited_masks(live, tmp_path):
    admin, backup = live.admin, tmp_path / "backup.zip"
    live.put(customers(2), "tagged")
    run(admin, "CREATE TABLE tagged_copy AS SELECT email AS a, code AS b FROM tagged")
    run(admin, "ALTER TABLE tagged_copy ALTER COLUMN a SET TAG pii")
    reader = live.person(grant("tagged_copy", masks={"tag:pii": "redact"}), grant("tagged", masks={"code": "redact"}))
    succeeds("backup", backup, "--home", live.home)
    run(admin, "DROP TABLE tagged_copy")
    live.execute("DELETE FROM labels_columntag")  # as happens once it is purged
    succeeds("restore", backup, "--home", live.home, "--table", "tagged_copy")
    assert reader.rows("tagged_copy") == [{"a": "***", "b": "***"}] * 2


def test_verify_and_restore_notice_damage(live, tmp_path):
    name, whole = live.put(customers()), tmp_path / "whole.zip"
    succeeds("backup", whole, "--home", live.home)
    (tmp_path / "cut.zip").write_bytes(whole.read_bytes()[:-100])
    assert "not a whole" in run_command("backup", "verify", tmp_path / "cut.zip").stderr
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "changed.zip", "w") as changed:
        for entry in source.namelist():
            changed.writestr(entry, source.read(entry)[::-1] if "/data/" in entry else source.read(entry))
    assert "has changed" in run_command("backup", "verify", tmp_path / "changed.zip").stderr

    shutil.rmtree(live.location(name))
    failed = run_command("restore", tmp_path / "changed.zip", "--home", live.home, "--table", name)
    assert "has changed" in failed.stderr
    live.admin.get(f"tables/{name}", 404)
    succeeds("restore", whole, "--home", live.home, "--table", name)
    assert len(live.admin.rows(name)) == 20


def test_tables_on_s3_are_taken_in_on_request_and_s3_can_hold_the_backup(live, s3):
    root, target = s3.new_root(), s3.new_root()
    lance.write_dataset(customers(), f"{root}/public/far.lance", storage_options=s3.storage_options)
    live.admin.post("catalogs", name="cloud", impl="dir", root=root, **s3.settings)
    assert len(live.admin.rows("cloud.public.far")) == 20
    keys = {"S3_ENDPOINT": s3.endpoint, "S3_REGION": s3.region}
    keys |= {"S3_ACCESS_KEY": s3.access_key, "S3_SECRET_KEY": s3.secret_key}
    assert "1 tables on S3 are not in it" in succeeds("backup", target, "--home", live.home, **keys)
    succeeds("backup", target, "--home", live.home, "--include-s3", **keys)
    s3.location(root).files.delete_folder("public")
    succeeds("restore", target, "--home", live.home, "--table", "cloud.*", **keys)
    assert lance.dataset(f"{root}/public/far.lance", storage_options=s3.storage_options).to_table() == customers()
    live.admin.delete("catalogs/cloud")


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("vacuums", [1, 3])
def test_a_table_that_is_vacuumed_while_it_is_copied_is_copied_whole(tmp_path, vacuums):
    place, copy = tmp_path / "root/t.lance", Location(str(tmp_path / "copy.lance")).files
    lance.write_dataset(customers(), place)
    record = Catalog.objects.create(name="c", stored_root=str(place.parent)).tables.create(path=place.name)
    left = [vacuums]

    def keep(file, content, _):
        if file.path.startswith("data/") and left[0]:
            left[0] -= 1
            dataset = lance.write_dataset(customers(left[0] + 1), place, mode="overwrite")
            dataset.cleanup_old_versions(retain_versions=1, delete_unverified=True)
        return file.path, b"".join(content)

    for path, content in backups.copy_out(backups.Source(str(record.id), "c", place.name), keep):
        backups.write(copy, path, [content])
    assert lance.dataset(copy.uri("")).to_table() == customers(1)
    assert len(lance.dataset(copy.uri("")).versions()) == 1


def test_a_listing_beside_upserts_has_a_log_with_no_gap(live):
    name, stop = enabled_table(live, sharding="unsharded"), threading.Event()

    def upsert():
        while not stop.is_set():
            post_upsert(live.admin, name, keyed([1]))

    (writer := threading.Thread(target=upsert)).start()
    try:
        entries = []
        while len(entries) < 20:
            listed = table_files.heads(Location(str(live.location(name))).files)
            entries = sorted(int(each.path[-70:-6][::-1], 2) for each in listed if "/wal/" in each.path)
            assert entries == list(range(1, len(entries) + 1))
    finally:
        stop.set()
        writer.join()


@pytest.mark.django_db(transaction=True)
def test_a_restore_that_was_cut_short_is_finished_by_the_next(tmp_path):
    for _ in range(3):
        lance.write_dataset(customers(2), tmp_path / "kept", mode="append")
    contents = {
        path: [(tmp_path / "kept" / path).read_bytes()] for path, _ in Location(f"{tmp_path}/kept").files.walk()
    }
    files = {path: content.copy for path, content in contents.items()}
    oldest = next(path for path in files if version_of(path) == 1)
    catalog = Catalog.objects.create(name="c", stored_root=str(tmp_path / "root"))
    source = backups.Source(
        str(catalog.tables.create(path="t.lance", full_name="c.public.t").id), "c", "t.lance", "c.public.t"
    )

    with pytest.raises(ZeroDivisionError):
        backups.copy_in(source, files | {oldest: lambda: 1 / 0}, "", {})
    assert [backups.copy_in(source, files, "", {}) for _ in range(2)] == [None, "c.public.t"]
    assert [each["version"] for each in lance.dataset(tmp_path / "root/t.lance").versions()] == [1, 2, 3]
