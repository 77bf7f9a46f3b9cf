"""What a release stored opens whole with today's code. The release itself, taken from git, does the storing."""

import io
import shutil
import subprocess
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import sql
from tests.support.console import session
from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.jobs import ended, run_job, submit_job
from tests.support.lsm import enabled_table, keyed, notes, post_upsert
from tests.support.server import PASSWORD, Server, grant, run_command, title

pytestmark = pytest.mark.local

RELEASES = {"format 1": "420d012"}
BLOB = noise(300_000)
LISTS = ("users", "groups", "policies", "catalogs", "tables", "schedules", "triggers", "webhooks", "retrievers")


def check_out(commit, folder):
    command = ["git", "archive", commit, "gateway", "console", "templates", "static"]
    if not shutil.which("git"):
        pytest.skip("git is not on PATH")
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the released commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return f"{folder}/gateway:{folder}/console"


def names(admin):
    return {route: sorted(each["name"] for each in admin.list_all(route)) for route in LISTS}


def fill(server):
    admin, job = server.admin, {"kind": "optimize", "table": "staff"}
    admin.connect().create_table("people", customers())
    admin.connect().create_table("clips", clips([b"a", BLOB]))
    run_job(admin, "index", "people", column="id", type="btree")
    admin.post("tables/people/tags", name="first", version=1)
    admin.post("tables/people/branches", name="wip")
    admin.post("tables/people/clones", name="copy", shallow=True)
    reader = server.person(grant("people", **NORTH_ONLY, masks={"email": "redact"}), password=PASSWORD)
    admin.post("groups", name="team", users=[reader.name])
    for statement in (
        "DELETE FROM people WHERE id >= 10",
        "ALTER TABLE people RENAME COLUMN email TO contact",
        "ALTER TABLE people RENAME TO staff",
        "CREATE TABLE repeats (id BIGINT PRIMARY KEY)",
        "INSERT INTO repeats VALUES (1), (1)",
    ):
        sql.rows(admin, statement)
    admin.post("schedules", name="yearly", cron="0 0 1 1 *", job=job)
    admin.post("triggers", name="on-call", job=job)
    admin.post("webhooks", name="off", url=server.url, events=["job.failed"], tables=["lance.*"], enabled=False)
    admin.post("retrievers", name="everyone", kind="text", sql="SELECT id FROM staff")
    link = admin.post("blob-links", table="clips", column="media", key_column="id", key_value="1", expires_in=3600)
    events = enabled_table(server)
    assert post_upsert(admin, events, keyed(range(5, 15), "fresh")).is_success
    return SimpleNamespace(reader=reader, browser=session(server, reader.name), link=link["url"], events=events)


@pytest.fixture(scope="module", params=RELEASES.values(), ids=RELEASES)
def stored(request, tmp_path_factory):
    """A server that the release ran and that was then killed, with a job in its queue, and a backup of it."""
    folder = tmp_path_factory.mktemp("release")
    server = Server(folder / "server", WEBHOOK_ALLOW_PRIVATE=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", check_out(request.param, folder / "code"))
        try:
            made = fill(server.start())
            made.server, made.backup, made.names = server, folder / "backup.zip", names(server.admin)
            made.audit = server.admin.list_all("audit")
            assert "Tables are not in it" in run_command("backup", made.backup, "--home", server.home).stdout
            next(each for each in server.processes() if "celery" in title(each)).suspend()
            made.job = submit_job(server.admin, "index", "staff", column="tenant", type="bitmap")
        finally:
            server.crash()
    return made


def check_everything(stored):
    admin, reader = stored.server.admin, stored.reader
    assert names(admin) == stored.names
    counts = {"staff": 10, "staff VERSION AS OF 'first'": 20, "staff VERSION AS OF 'wip'": 20, "copy": 20, "repeats": 2}
    assert {name: len(sql.rows(admin, f"SELECT * FROM {name}")) for name in counts} == counts
    assert sql.values(reader, "SELECT contact FROM staff") == ["***"] * 5
    assert sql.values(reader, "SELECT DISTINCT email FROM staff VERSION AS OF 'first'") == ["***"]
    assert stored.browser.http.get("/tables/lance.public.staff").status_code == 200
    assert admin.blob("clips", 1).content == stored.server.nobody.http.get(stored.link).content == BLOB
    assert notes(admin.rows(stored.events)) == {number: "fresh" if number >= 5 else "old" for number in range(15)}
    kept = {record["id"]: record for record in admin.list_all("audit")}
    fields = ("time", "user", "action", "table", "outcome")
    assert all(kept[record["id"]][name] == record[name] for record in stored.audit for name in fields)
    verdict = admin.post("audit/verify", 200, checkpoint=admin.post("audit/checkpoints"))
    assert (verdict["problem"], verdict["checked"] > len(stored.audit)) == (None, True)


def test_a_home_of_a_release_is_backed_up_and_opens_whole(stored, tmp_path):
    assert "with 5 tables" in run_command("backup", tmp_path / "before.zip", "--home", stored.server.home).stdout
    with stored.server as server:
        check_everything(stored)
        assert ended(server.admin, stored.job)["state"] == "succeeded"


def test_a_backup_of_a_release_restores(stored):
    shutil.rmtree(stored.server.home)
    assert "is whole" in run_command("backup", "verify", stored.backup).stdout
    assert run_command("restore", stored.backup, "--home", stored.server.home).returncode == 0
    with stored.server:
        check_everything(stored)
